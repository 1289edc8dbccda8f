"""Security group rules, whether inline or in any of the three resources that hold one."""

from dataclasses import dataclass

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.values import Value

GROUPS = ("aws.ec2.SecurityGroup", "aws.ec2.DefaultSecurityGroup")
OLD_RULE = "aws.ec2.SecurityGroupRule"
RULES = {"ingress": "aws.vpc.SecurityGroupIngressRule", "egress": "aws.vpc.SecurityGroupEgressRule"}
PROTOCOLS = {"-1": "all", "1": "icmp", "6": "tcp", "17": "udp", "58": "icmpv6"}
LAST_PORT = 65535


@dataclass(frozen=True)
class Permission:
    resource: Resource
    spec: Value

    @property
    def protocol(self) -> str:
        return protocol_name(self.spec.first("protocol", "ipProtocol"))

    @property
    def ports(self) -> tuple[int, int]:
        if self.protocol not in ("tcp", "udp"):
            return 0, LAST_PORT
        return self.spec["fromPort"].whole(), self.spec["toPort"].whole(LAST_PORT)

    @property
    def ranges(self) -> list[Value]:
        return [
            each for key in ("cidrBlocks", "ipv6CidrBlocks", "cidrIpv4", "cidrIpv6") for each in self.spec.walk(key)
        ]


def protocol_name(value: Value) -> str:
    spelt = value.word() or str(value.whole(-1))
    return PROTOCOLS.get(spelt, spelt)


def permissions_in(resource: Resource, direction: str) -> list[Permission]:
    """What one resource declares for "ingress" or "egress"."""
    if resource.kind in GROUPS:
        return [Permission(resource, spec) for spec in resource[direction].each()]
    if resource.kind == RULES[direction] or (resource.kind == OLD_RULE and resource["type"].word() == direction):
        return [Permission(resource, resource.inputs)]
    return []


def permissions_of(group: Resource, direction: str) -> list[Permission]:
    """A group's own rules, and those that other resources add to it."""
    added = [each for kind in (OLD_RULE, RULES[direction]) for each in group.referrers(kind, "securityGroupId")]
    return [permission for resource in (group, *added) for permission in permissions_in(resource, direction)]
