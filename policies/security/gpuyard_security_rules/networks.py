"""Ingress and flow logs, on AWS and Google"""

import ipaddress
from collections.abc import Iterator
from dataclasses import dataclass

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import Option, Subjects, resources, rule
from gpuyard.policy.views import firewalls
from gpuyard.policy.views.firewalls import LAST_PORT

WEB_PORTS = (80, 443)
# No organisation owns a public range this wide, and two halves of the internet are still all of it.
WIDEST_OWNED = {4: 8, 6: 16}
PRIVATE_IPV6 = ipaddress.IPv6Network("fc00::/7")
GOOGLE_FIREWALL = "gcp.compute.Firewall"


@rule(resources("aws.ec2.Vpc", "gcp.compute.Subnetwork"), advisory=True, whole_stack=True)
def networks_keep_flow_logs(network: Resource) -> Iterator[str]:
    """Flow logs are the only record of where data went."""
    if network.kind == "aws.ec2.Vpc":
        if not network.referrers("aws.ec2.FlowLog", "vpcId"):
            yield "The VPC has no flow log. Add an aws.ec2.FlowLog for it."
    elif network["purpose"].text("PRIVATE") == "PRIVATE" and not network["logConfig"].given:
        yield "The subnetwork has no flow logs. Give it a logConfig."


@dataclass(frozen=True)
class Opening:
    """Ports that the whole internet can reach."""

    source: str
    protocol: str
    first: int
    last: int

    def __str__(self) -> str:
        if self.protocol == "all":
            return f"Every port is open to {self.source}"
        ports = f"port {self.first} is" if self.first == self.last else f"ports {self.first}-{self.last} are"
        return f"{self.protocol} {ports} open to {self.source}"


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
