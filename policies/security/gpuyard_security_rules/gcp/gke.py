"""GKE"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import parts, resources, rule
from gpuyard.policy.views.node_pools import CLUSTER, NODE_POOL, NODE_POOLS, NodePool, pools_in
from gpuyard_security_rules.gcp.iam import DEFAULT_COMPUTE_ACCOUNT
from gpuyard_security_rules.networks import is_the_internet

CLUSTERS = resources(CLUSTER)
AUTHORIZED = parts("GKE's authorised networks", {CLUSTER: ["masterAuthorizedNetworksConfig.cidrBlocks.cidrBlock"]})


@rule(CLUSTERS)
def clusters_use_workload_identity(cluster: Resource) -> Iterator[str]:
    """Without Workload Identity every pod holds its node's credentials, and so every other team's access."""
    if not cluster["enableAutopilot"].flag() and not cluster["workloadIdentityConfig"]["workloadPool"].given:
        yield "Workload Identity is off. Set workloadIdentityConfig.workloadPool to <project>.svc.id.goog."


@rule(NODE_POOLS)
def nodes_hide_their_metadata(pool: NodePool) -> Iterator[str]:
    """A pool that exposes Compute Engine's metadata undoes Workload Identity for its pods."""
    mode = pool.config["workloadMetadataConfig"]["mode"]
    if mode.text() == "GCE_METADATA":
        yield f"Pods can take the node's credentials. Set {mode.path} to GKE_METADATA."
    legacy = pool.config["metadata"]["disable-legacy-endpoints"]
    if not legacy.flag(True):
        yield f"The old metadata endpoints are on. Set {legacy.path} to true."


@rule(CLUSTERS)
def clusters_use_no_legacy_authentication(cluster: Resource) -> Iterator[str]:
    """ABAC overrides RBAC with broad grants, and a client certificate can't be revoked."""
    if cluster["enableLegacyAbac"].flag():
        yield "Legacy ABAC is on. Set enableLegacyAbac to false."
    certificate = cluster["masterAuth"]["clientCertificateConfig"]["issueClientCertificate"]
    if certificate.flag():
        yield f"The cluster issues a client certificate. Set {certificate.path} to false."


@rule(AUTHORIZED)
def authorised_networks_are_not_the_internet(cidr: Value) -> Iterator[str]:
    """An authorised network of `0.0.0.0/0` restricts nothing."""
    if is_the_internet(cidr):
        yield f"{cidr.path} admits {cidr} to the control plane. Name your own ranges, or use the DNS endpoint."


@rule(CLUSTERS, advisory=True)
def control_planes_are_restricted(cluster: Resource) -> Iterator[str]:
    """The control plane's IP endpoint answers the whole internet unless it is limited. The DNS endpoint asks IAM."""
    restricted = (
        cluster["masterAuthorizedNetworksConfig"].given
        or cluster["privateClusterConfig"]["enablePrivateEndpoint"].flag()
        or not cluster["controlPlaneEndpointsConfig"]["ipEndpointsConfig"]["enabled"].flag(True)
    )
    if not restricted:
        yield "Any address can reach the control plane. Turn its IP endpoints off, or set authorised networks."


@rule(resources(CLUSTER, NODE_POOL), advisory=True)
def nodes_are_private(resource: Resource) -> Iterator[str]:
    """A node with a public address is one firewall rule away from the internet."""
    is_pool = resource.kind == NODE_POOL
    private = resource["networkConfig" if is_pool else "privateClusterConfig"]["enablePrivateNodes"]
    if not private.flag(is_pool):
        yield f"The nodes have public addresses. Set {private.path} to true, and add Cloud NAT."


@rule(resources(CLUSTER, NODE_POOL), advisory=True)
def nodes_are_shielded(resource: Resource) -> Iterator[str]:
    """Shielding proves to the control plane that a node is the machine it claims to be."""
    monitoring = [pool.config["shieldedInstanceConfig"]["enableIntegrityMonitoring"] for pool in pools_in(resource)]
    for switch in (resource["enableShieldedNodes"], *monitoring):
        if not switch.flag(True):
            yield f"Node shielding is turned off. Set {switch.path} to true."


@rule(NODE_POOLS, advisory=True)
def nodes_boot_securely(pool: NodePool) -> Iterator[str]:
    """Secure Boot is off by default. Ubuntu nodes are spared, since their GPU drivers are often unsigned."""
    switch = pool.config["shieldedInstanceConfig"]["enableSecureBoot"]
    if not switch.flag() and pool.config["imageType"].word("cos").startswith("cos"):
        yield f"The nodes load unsigned kernel modules. Set {switch.path} to true."


@rule(NODE_POOLS, advisory=True)
def nodes_have_their_own_account(pool: NodePool) -> Iterator[str]:
    """Compute Engine's default service account is often an Editor of the whole project."""
    account = pool.config["serviceAccount"]
    if account.text("default") == "default" or account.text().endswith(DEFAULT_COMPUTE_ACCOUNT):
        yield f"The nodes run as the default service account. Set {account.path} to one of their own."


@rule(CLUSTERS, advisory=True)
def clusters_enforce_network_policy(cluster: Resource) -> Iterator[str]:
    """Without Dataplane V2 or Calico, NetworkPolicies are accepted and then ignored."""
    dataplane_v2 = cluster["datapathProvider"].text() == "ADVANCED_DATAPATH" or cluster["enableAutopilot"].flag()
    if not dataplane_v2 and not cluster["networkPolicy"]["enabled"].flag():
        yield "The cluster ignores NetworkPolicies. Set datapathProvider to ADVANCED_DATAPATH."


@rule(resources(CLUSTER, NODE_POOL), advisory=True)
def clusters_get_security_updates(resource: Resource) -> Iterator[str]:
    """Release channels and automatic upgrades are how patches reach the nodes."""
    if resource["releaseChannel"]["channel"].text() == "UNSPECIFIED":
        yield "The cluster follows no release channel. Set releaseChannel.channel to REGULAR or STABLE."
    if resource["enableKubernetesAlpha"].flag():
        yield "An alpha cluster is never upgraded, and is deleted after 30 days. Set enableKubernetesAlpha to false."
    for upgrade in (pool.spec["management"]["autoUpgrade"] for pool in pools_in(resource)):
        if not upgrade.flag(True):
            yield f"The nodes are never upgraded. Set {upgrade.path} to true, with a maintenance window."


@rule(resources("gcp.container.Cluster"), advisory=True)
def gke_clusters_keep_their_logs(cluster: Resource) -> Iterator[str]:
    """A pod's output goes with its node, and spot nodes go without warning."""
    emptied = cluster["loggingConfig"].given and not cluster["loggingConfig"]["enableComponents"].items()
    if emptied or "none" in (cluster["loggingService"].word(), cluster["monitoringService"].word()):
        yield "The cluster's logging or monitoring is turned off. Leave both at their defaults."
