"""VPC: security groups"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.rules import Subjects, resources, rule
from gpuyard.policy.views import firewalls
from gpuyard.policy.views.firewalls import Permission, permissions_of
from gpuyard.policy.views.networks import GROUP, PEERS, Site, allows, network_in, vpc_of
from gpuyard.policy.views.references import known_at, set_among
from gpuyard_training_rules.aws.vpc.routes import HTTPS, SITES, services_needed

PERMISSIONS = Subjects(
    "security groups and their separate rules",
    (*firewalls.GROUPS, firewalls.OLD_RULE, *firewalls.RULES.values()),
    lambda resource: [each for way in firewalls.RULES for each in firewalls.permissions_in(resource, way)],
)


@rule(SITES, whole_stack=True)
def security_groups_let_hosts_out(site: Site) -> Iterator[str]:
    """The provider removes the rule that lets everything out of a new security group."""
    if site.groups and not allows(site.groups, "egress", HTTPS) and services_needed(site):
        yield f'Security group "{site.groups[0].name}" lets no HTTPS out, so no work starts. Add an egress rule.'


@rule(SITES, advisory=True, whole_stack=True)
def hosts_can_call_out(site: Site) -> Iterator[str]:
    """With no egress rule, a host gets no packages, no data and no Session Manager."""
    if site.groups and not any(permissions_of(group, "egress") for group in site.groups) and not services_needed(site):
        yield f'Security group "{site.groups[0].name}" lets nothing out. Add an egress rule, unless that is meant.'


@rule(SITES, whole_stack=True)
def groups_and_subnets_share_a_vpc(site: Site) -> Iterator[str]:
    """A security group that names no VPC is made in the default one."""
    homes = {vpc_of(subnet) for subnet in site.subnets} - {""}
    if len(homes) > 1 and len({type(home) for home in homes}) == 1:
        yield "The subnets are in different VPCs. Name those of one."
    for group in site.groups if len(homes) == 1 else ():
        home, own = next(iter(homes)), vpc_of(group)
        in_default = isinstance(home, Resource) and not group["vpcId"].given
        if in_default or (own and type(own) is type(home) and own != home):
            yield f'Security group "{group.name}" is in another VPC than the subnets. Give it their vpcId.'


@rule(PERMISSIONS)
def group_rules_are_accepted(permission: Permission) -> Iterator[str]:
    """A rule needs a peer and ports that go with its protocol."""
    spec, where = permission.spec, permission.spec.path or "The rule"
    first, last = spec["fromPort"].whole(), spec["toPort"].whole()
    peers = (*PEERS, "self", "cidrBlocks", "ipv6CidrBlocks", "prefixListIds", "cidrIpv4", "cidrIpv6", "prefixListId")
    if permission.protocol == "all" and permission.resource.kind != firewalls.OLD_RULE and max(first, last) > 0:
        yield f"{where} is for every protocol, which takes no ports. Remove them, or name tcp."
    elif permission.protocol in ("tcp", "udp") and not 0 <= first <= last <= firewalls.LAST_PORT:
        yield f"{where} has the ports {first} to {last}. Give the lower first, from 0 to {firewalls.LAST_PORT}."
    if not set_among(spec, *peers):
        yield f"{where} names no peer, so it lets nothing through. Give it an address range or a group."
    for cidr in known_at(spec, "cidrBlocks") + known_at(spec, "cidrIpv4"):
        if "/" not in cidr.text() or not network_in(cidr):
            yield f"{cidr.path} is {cidr}. It takes an IPv4 range, such as 10.0.0.0/16."


@rule(resources(GROUP), whole_stack=True)
def group_rules_are_declared_once(group: Resource) -> Iterator[str]:
    """EC2 refuses a rule that the group already has."""
    for direction in firewalls.RULES:
        seen: dict[tuple[object, ...], Resource] = {}
        for each in firewalls.permissions_of(group, direction):
            ranges = each.spec.first("cidrBlocks", "cidrIpv4")
            for cidr in filter(None, map(network_in, [] if ranges.unknown else ranges.items())):
                if seen.setdefault((each.protocol, each.ports, cidr), each.resource) is not each.resource:
                    yield f'"{each.resource.name}" repeats an {direction} rule for {cidr}. Remove one of them.'
