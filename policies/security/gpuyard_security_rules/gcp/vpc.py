"""Google VPC"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.rules import resources, rule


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
