"""Ingress and public addresses"""

import ipaddress
from collections.abc import Iterator
from dataclasses import dataclass

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import Option, Subjects, parts, resources, rule
from gpuyard.policy.views import firewalls
from gpuyard.policy.views.containers import ECS_CONTAINERS, Container
from gpuyard.policy.views.firewalls import LAST_PORT

WEB_PORTS = (80, 443)
# No organisation owns a public range this wide, and two halves of the internet are still all of it.
WIDEST_OWNED = {4: 8, 6: 16}
PRIVATE_IPV6 = ipaddress.IPv6Network("fc00::/7")
GOOGLE_FIREWALL = "gcp.compute.Firewall"


@dataclass(frozen=True)
class Opening:
    """Ports that the whole internet can reach."""

    source: str
    protocol: str
    first: int
    last: int

    def __str__(self) -> str:
        ports = f"port {self.first}" if self.first == self.last else f"ports {self.first}-{self.last}"
        return f"{'Every port' if self.protocol == 'all' else f'{self.protocol} {ports}'} is open to {self.source}"


def is_the_internet(cidr: Value) -> bool:
    try:
        network = ipaddress.ip_network(cidr.text().strip(), strict=False)
    except ValueError:
        return False
    return network.prefixlen < WIDEST_OWNED[network.version] and not (
        isinstance(network, ipaddress.IPv6Network) and network.subnet_of(PRIVATE_IPV6)
    )


def _aws_openings(resource: Resource) -> Iterator[Opening]:
    for permission in firewalls.permissions_in(resource, "ingress"):
        for cidr in filter(is_the_internet, permission.ranges):
            yield Opening(f"{cidr} ({cidr.path})", permission.protocol, *permission.ports)


def _google_openings(firewall: Resource) -> Iterator[Opening]:
    if firewall["direction"].word() == "egress" or firewall["disabled"].flag():
        return
    sources = [f"{cidr} ({cidr.path})" for cidr in firewall["sourceRanges"].each() if is_the_internet(cidr)]
    if not any(firewall[key].given for key in ("sourceRanges", "sourceTags", "sourceServiceAccounts")):
        sources = ["every address, since the rule names no source"]
    for allowed in firewall["allows"].each() if sources else ():
        for ports in [each.text() or str(each.whole()) for each in allowed["ports"].items()] or [f"0-{LAST_PORT}"]:
            first, _, last = ports.partition("-")
            protocol = firewalls.protocol_name(allowed["protocol"])
            yield Opening(sources[0], protocol, Value(first).whole(), Value(last or first).whole(LAST_PORT))


def _openings(resource: Resource) -> Iterator[Opening]:
    found = _google_openings(resource) if resource.kind == GOOGLE_FIREWALL else _aws_openings(resource)
    return (opening for opening in found if not opening.protocol.startswith("icmp"))


OPENINGS = Subjects(
    "security groups, their separate rules and Google firewalls",
    (*firewalls.GROUPS, firewalls.OLD_RULE, firewalls.RULES["ingress"], GOOGLE_FIREWALL),
    _openings,
)
PUBLIC_ADDRESS_SWITCHES = parts(
    "hosts, launch templates, subnets and ECS services",
    {
        "aws.ec2.Instance": ["associatePublicIpAddress"],
        "aws.ec2.SpotInstanceRequest": ["associatePublicIpAddress"],
        "aws.ec2.LaunchConfiguration": ["associatePublicIpAddress"],
        "aws.ec2.LaunchTemplate": ["networkInterfaces.associatePublicIpAddress"],
        "aws.ec2.Subnet": ["mapPublicIpOnLaunch"],
        "aws.ecs.Service": ["networkConfiguration.assignPublicIp"],
    },
)


@rule(
    OPENINGS,
    public_ports=Option(
        {"type": "array", "items": {"type": "integer"}}, "Ports that may face the internet. Default: 80 and 443."
    ),
)
def ingress_is_not_open_to_the_internet(opening: Opening, public_ports: tuple[int, ...] = WEB_PORTS) -> Iterator[str]:
    """SSH, Jupyter, Ray and torchrun's rendezvous all run code for whoever reaches them."""
    if opening.protocol == "all" or not all(port in public_ports for port in range(opening.first, opening.last + 1)):
        yield f"{opening}. Name your own address ranges, or reach the host through Session Manager or IAP."


@rule(OPENINGS, advisory=True)
def plain_http_is_not_public(opening: Opening) -> Iterator[str]:
    """Anything served on port 80 crosses the internet in the clear."""
    if (opening.first, opening.last) == (80, 80):
        yield f"{opening}. Serve on port 443, or name your own address ranges."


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


@rule(ECS_CONTAINERS, advisory=True)
def fargate_jobs_have_no_public_address(container: Container) -> Iterator[str]:
    """A job needs to reach out, never to be reached."""
    switch = container.task["networkConfiguration"]["assignPublicIp"]
    if switch.word() == "enabled":
        yield f"{switch.path} gives the job a public address. Disable it, and go out through NAT or VPC endpoints."


@rule(resources("gcp.compute.Network"), advisory=True)
def networks_name_their_subnetworks(network: Resource) -> Iterator[str]:
    """An automatic network has a subnetwork in every region, none of them with flow logs."""
    if network["autoCreateSubnetworks"].flag(True):
        yield "The network makes a subnetwork in every region. Set autoCreateSubnetworks to false."


@rule(resources("gcp.compute.Subnetwork"), advisory=True)
def subnetworks_reach_google_privately(subnetwork: Resource) -> Iterator[str]:
    """Without Private Google Access, nodes need a public address or NAT to read a bucket."""
    if subnetwork["purpose"].text("PRIVATE") == "PRIVATE" and not subnetwork["privateIpGoogleAccess"].flag():
        yield "Private Google Access is off. Set privateIpGoogleAccess to true."


@rule(resources("kubernetes.Service"), advisory=True)
def services_are_not_public(service: Resource) -> Iterator[str]:
    """A LoadBalancer Service faces the internet unless it says otherwise, and dashboards seldom ask for a password."""
    spec = service["spec"]
    if spec["type"].text() != "LoadBalancer":
        return
    annotations = service["metadata"]["annotations"].entries()
    if any(key.endswith("-internal") or value.word() == "internal" for key, value in annotations.items()):
        return
    sources = spec["loadBalancerSourceRanges"].items()
    if not sources or any(map(is_the_internet, sources)):
        yield "The Service is open to the internet. Make it internal, or set spec.loadBalancerSourceRanges."
