"""GKE clusters"""

import re
from collections import defaultdict
from collections.abc import Iterator

from gpuyard.limits import gke
from gpuyard.policy.resources import NOTHING, Resource, StackView
from gpuyard.policy.resources.unknowns import Unjudged, remembered
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import resources, rule
from gpuyard.policy.views.node_pools import CLUSTER, NODE_POOL, NodePool, pools_in, pools_of

CLUSTERS = resources(CLUSTER)
PROVIDERS = resources("pulumi.providers.kubernetes")
SUBNETWORK = "gcp.compute.Subnetwork"
DEFAULT_POD_RANGE = "/14"
GOOGLE_TOKEN = re.compile(r"\bya29\.|\baccess-token\b")


def _subnetwork(cluster: Resource | None) -> Resource | None:
    return next(iter(cluster.targets(cluster["subnetwork"], SUBNETWORK)), None) if cluster else None


def _pod_range(pool: NodePool, cluster: Resource | None) -> Value:
    """Nothing, if the range is declared in another stack."""
    own, policy = pool.spec["networkConfig"], cluster["ipAllocationPolicy"] if cluster else NOTHING
    if own["podIpv4CidrBlock"].given:
        return own["podIpv4CidrBlock"]
    name = own["podRange"] if own["podRange"].given else policy["clusterSecondaryRangeName"]
    if name.given:
        ranges = subnetwork["secondaryIpRanges"].items() if (subnetwork := _subnetwork(cluster)) else []
        return next((each["ipCidrRange"] for each in ranges if each["rangeName"].text() == name.text()), NOTHING)
    if cluster is None:
        return NOTHING
    return next(
        each
        for each in (policy["clusterIpv4CidrBlock"], cluster["clusterIpv4Cidr"], Value(DEFAULT_POD_RANGE))
        if each.given
    )


def _cidr(value: Value) -> str:
    try:
        gke.addresses_in(value.text())
    except ValueError:
        raise Unjudged(value.path, "it isn't an IPv4 range") from None
    return value.text()


@rule(resources(CLUSTER, NODE_POOL), whole_stack=True)
def pod_ranges_hold_every_node(resource: Resource) -> Iterator[str]:
    """Each node takes a /24 of the pod range by default, and when that runs out the pools stop growing."""
    cluster = resource if resource.kind == CLUSTER else None
    if cluster is None and resource.targets(resource["cluster"], CLUSTER):
        return  # It is counted with its cluster's other pools.
    default = resource["defaultMaxPodsPerNode"].whole(gke.DEFAULT_PODS_PER_NODE)
    by_range = defaultdict(list)
    for pool in pools_of(cluster) if cluster else pools_in(resource):
        if (pod_range := _pod_range(pool, cluster)).given:
            pods = min(max(pool.spec["maxPodsPerNode"].whole(default), 1), gke.PODS_PER_NODE[-1])
            by_range[_cidr(pod_range)].append((pool.most_nodes, pods))
    for cidr, pools in by_range.items():
        yield from gke.pod_range_problems(cidr, pools)


@rule(CLUSTERS, whole_stack=True)
def node_ranges_hold_every_node(cluster: Resource) -> Iterator[str]:
    """Each node takes an address of the cluster's subnetwork."""
    if subnetwork := _subnetwork(cluster):
        nodes = sum(pool.most_nodes for pool in pools_of(cluster))
        yield from gke.node_range_problems(_cidr(subnetwork["ipCidrRange"]), nodes)


@rule(CLUSTERS, advisory=True)
def node_pools_are_separate(cluster: Resource) -> Iterator[str]:
    """A change to nodes that are declared on the cluster replaces the whole cluster."""
    for key in ("nodeConfig", "nodePools"):
        if cluster[key].given and not cluster.ignores(key):
            yield f"A change to {key} would replace the cluster. Use NodePool resources, or ignore changes to it."


@rule(CLUSTERS, advisory=True, whole_stack=True)
def clusters_have_a_system_pool(cluster: Resource) -> Iterator[str]:
    """With no other pool, DNS and metrics run on GPU nodes, which then never scale to zero."""
    pools = pools_of(cluster)
    if pools and all(pool.gpus or pool.config["taints"].given for pool in pools):
        yield "Every pool has GPUs or taints. Add a small pool with neither."


@rule(CLUSTERS, advisory=True, whole_stack=True)
def private_nodes_have_nat(cluster: Resource) -> Iterator[str]:
    """Private nodes can pull images only from Google's registries unless their network has Cloud NAT."""
    own_network = cluster.targets(cluster["network"], "gcp.compute.Network")
    private = cluster["privateClusterConfig"]["enablePrivateNodes"].flag()
    if own_network and private and not cluster.stack.of("gcp.compute.RouterNat"):
        yield f'Network "{own_network[0].name}" has no Cloud NAT, so public images won\'t pull. Add a RouterNat.'


@rule(CLUSTERS, advisory=True)
def control_planes_admit_ci(cluster: Resource) -> Iterator[str]:
    """Hosted CI runners have no fixed address, so authorised networks lock them out."""
    dns = cluster["controlPlaneEndpointsConfig"]["dnsEndpointConfig"]["allowExternalTraffic"]
    if cluster["masterAuthorizedNetworksConfig"].given and not dns.flag():
        yield f"Only the authorised networks reach the cluster. For hosted CI, set {dns.path} to true."


@rule(resources("gcp.serviceaccount.IAMMember", "gcp.serviceaccount.IAMBinding"), advisory=True, whole_stack=True)
def workload_identity_waits_for_the_cluster(grant: Resource) -> Iterator[str]:
    """A project's identity pool exists only once its first cluster does, and a grant to it fails until then."""
    if grant.stack.of(CLUSTER) and grant.urn not in _after_a_cluster(grant.stack):
        members = grant.inputs.first("member", "members").texts()
        if any(".svc.id.goog" in member for member in members):
            yield "The grant may be made before the cluster exists. Make it depend on the cluster."


@remembered
def _after_a_cluster(stack: StackView) -> set[str]:
    after = {cluster.urn for cluster in stack.of(CLUSTER)}
    for resource in stack.resources.values():  # A resource is registered after all that it waits for.
        if after.intersection(resource.waits_for):
            after.add(resource.urn)
    return after


@rule(PROVIDERS)
def kubeconfigs_hold_no_google_token(provider: Resource) -> Iterator[str]:
    """A Google access token lasts an hour, and a later refresh or destroy uses the one in the state."""
    if GOOGLE_TOKEN.search(provider["kubeconfig"].text()):
        yield "The kubeconfig holds a token that expires. Have it run gke-gcloud-auth-plugin instead."


@rule(PROVIDERS, advisory=True)
def providers_identify_their_cluster(provider: Resource) -> Iterator[str]:
    """Without an identifier, a changed kubeconfig can replace everything in the cluster, running Jobs included."""
    if not provider["clusterIdentifier"].given and "clusters" in provider["kubeconfig"].text():
        yield "A change to the kubeconfig could replace every resource. Set clusterIdentifier."
