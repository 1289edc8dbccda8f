"""AWS VPC"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import parts, resources, rule
from gpuyard.policy.views import firewalls
from gpuyard.policy.views.hosts import LAUNCHERS

PUBLIC_ADDRESS_SWITCHES = parts(
    "hosts, launch templates, subnets and ECS services",
    {
        **{kind: ["associatePublicIpAddress"] for kind in LAUNCHERS},
        "aws.ec2.LaunchTemplate": ["networkInterfaces.associatePublicIpAddress"],
        "aws.ec2.Subnet": ["mapPublicIpOnLaunch"],
        "aws.ecs.Service": ["networkConfiguration.assignPublicIp"],
    },
)


@rule(resources("aws.ec2.DefaultSecurityGroup"), advisory=True)
def default_security_groups_are_closed(group: Resource) -> Iterator[str]:
    """Whatever is launched without a group lands in the default one."""
    if group["ingress"].items() or group["egress"].items():
        yield "The default security group lets traffic through. Remove its rules, and give each host its own group."


@rule(resources(*firewalls.GROUPS), advisory=True, whole_stack=True)
def group_rules_are_declared_one_way(group: Resource) -> Iterator[str]:
    """A security group that lists its rules drops the others at its next update, which cuts workers apart."""
    for direction in ("ingress", "egress"):
        if group[direction].given:
            added = [each.resource for each in firewalls.permissions_of(group, direction) if each.resource is not group]
            if added:
                yield f"{direction} and the rule {added[0].name} undo each other. Declare all rules in one of them."


@rule(resources("aws.ec2.DefaultVpc", "aws.ec2.DefaultSubnet"), advisory=True)
def default_vpcs_are_not_used(_: Resource) -> Iterator[str]:
    """Every subnet of a default VPC is public, and whatever names no network lands in it."""
    yield "This creates or adopts the default VPC's network. Declare a VPC with private subnets."


@rule(PUBLIC_ADDRESS_SWITCHES, advisory=True)
def hosts_have_no_public_address(switch: Value) -> Iterator[str]:
    """With a public address, one wrong ingress rule is all that stands between a host and the internet."""
    if switch.flag():
        yield f"{switch.path} hands out public addresses. Turn it off, and go out through NAT or VPC endpoints."
