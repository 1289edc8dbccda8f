from support.policies import Cases, Each, Ref, declare, nest
from support.rule_cases.parts import CLUSTER, NODE_POOL, cluster, gpu, node_pool, same

cases = Cases()
add, of = cases.add, cases.of
PROVIDER = "pulumi.providers.kubernetes"
ONE_ZONE = {"nodeLocations": ["us-central1-a"]}

of(
    "clusters-use-workload-identity",
    CLUSTER,
    "workloadIdentityConfig.workloadPool",
    ["p.svc.id.goog", Ref("p")],
    {"Identity is off": None},
)
of(
    "nodes-hide-their-metadata",
    NODE_POOL,
    "nodeConfig.workloadMetadataConfig.mode",
    ["GKE_METADATA", None],
    {"node's credentials": "GCE_METADATA"},
)
of(
    "nodes-hide-their-metadata",
    CLUSTER,
    "nodeConfig.metadata.disable-legacy-endpoints",
    ["true"],
    {"old metadata endpoints": "false"},
)
of("clusters-use-no-legacy-authentication", CLUSTER, "enableLegacyAbac", [None], {"Legacy ABAC": True})
of(
    "clusters-use-no-legacy-authentication",
    CLUSTER,
    "masterAuth.clientCertificateConfig.issueClientCertificate",
    [False],
    {"client certificate": True},
)
of(
    "authorised-networks-are-not-the-internet",
    CLUSTER,
    "masterAuthorizedNetworksConfig.cidrBlocks.cidrBlock",
    ["203.0.113.0/24"],
    {"admits 0.0.0.0/0": "0.0.0.0/0"},
)
of(
    "control-planes-are-restricted",
    CLUSTER,
    "controlPlaneEndpointsConfig.ipEndpointsConfig.enabled",
    [False],
    {"Any address": None},
)
of("nodes-are-private", CLUSTER, "privateClusterConfig.enablePrivateNodes", [True], {"Set privateClusterConfig": None})
of("nodes-are-private", NODE_POOL, "networkConfig.enablePrivateNodes", [None], {"Set networkConfig": False})
of("nodes-are-shielded", CLUSTER, "enableShieldedNodes", [None], {"shielding is turned off": False})
of(
    "nodes-boot-securely",
    NODE_POOL,
    "nodeConfig.shieldedInstanceConfig.enableSecureBoot",
    [True],
    {"unsigned": Each(False, None)},
)
of("nodes-boot-securely", NODE_POOL, "nodeConfig.imageType", ["UBUNTU_CONTAINERD"], {"unsigned": "COS_CONTAINERD"})
of(
    "nodes-have-their-own-account",
    NODE_POOL,
    "nodeConfig.serviceAccount",
    ["nodes@p.iam.gserviceaccount.com"],
    {"default service account": None},
)
of(
    "clusters-enforce-network-policy",
    CLUSTER,
    "datapathProvider",
    ["ADVANCED_DATAPATH"],
    {"ignores NetworkPolicies": None},
)
of(
    "clusters-get-security-updates",
    CLUSTER,
    "releaseChannel.channel",
    ["REGULAR"],
    {"no release channel": "UNSPECIFIED"},
)
of("clusters-get-security-updates", NODE_POOL, "management.autoUpgrade", [None], {"nodes are never upgraded": False})
of("gke-clusters-keep-their-logs", CLUSTER, "loggingService", [None], {"is turned off": "none"})
of(
    "basic-roles-are-not-granted",
    "gcp.projects.IAMMember",
    "role",
    ["roles/logging.logWriter"],
    {"roles/editor": "roles/editor"},
)
of(
    "impersonation-names-its-accounts",
    "gcp.projects.IAMBinding",
    "role",
    ["roles/viewer"],
    {"every service account": "roles/iam.serviceAccountUser"},
)
ADMIN = "service-admin-roles-are-not-granted"
of(
    ADMIN,
    "gcp.projects.IAMMember",
    "role",
    ["roles/storage.objectViewer"],
    {"roles/storage.admin": "roles/storage.admin", "roles/storage.objectAdmin": "roles/storage.objectAdmin"},
)
of(ADMIN, "gcp.projects.IAMMember", "role", ["roles/storage.admin"], {}, condition={"expression": "x"})
of(
    "default-accounts-get-no-grants",
    "gcp.projects.IAMBinding",
    "members",
    [["serviceAccount:jobs@p.iam.gserviceaccount.com"]],
    {"members[1] is a default": ["user:a@example.com", "serviceAccount:1-compute@developer.gserviceaccount.com"]},
)
of(
    "identity-providers-have-a-condition",
    "gcp.iam.WorkloadIdentityPoolProvider",
    "attributeCondition",
    ["assertion.repository == 'acme/infra'"],
    {"admits every token": None},
    oidc={"issuerUri": "https://token.actions.githubusercontent.com"},
)

add(
    "accelerators-match-their-machine",
    lambda pair: node_pool(*pair),
    [("g2-standard-24", gpu("nvidia-l4", 2)), ("n1-standard-8", gpu("nvidia-tesla-t4")), ("a2-highgpu-1g", None)],
    {
        "not 1 x nvidia-tesla-a100": ("g2-standard-8", gpu("nvidia-tesla-a100")),
        "not 2 x nvidia-l4": ("g2-standard-8", gpu("nvidia-l4", 2)),
        "only to n1 machines": ("n2-standard-8", gpu("nvidia-tesla-t4")),
        "3 at a time": ("n1-standard-8", gpu("nvidia-tesla-t4", 3)),
        "can't be attached to n1-standard-8": ("n1-standard-8", gpu("nvidia-l4")),
    },
)
ZONES = "gpu-pools-are-offered-in-their-zones"
add(
    ZONES,
    lambda zone: node_pool(nodeLocations=[zone]),
    ["us-central1-a"],
    {"not offered in us-central1-f": "us-central1-f"},
)
add(
    ZONES,
    lambda zone: [cluster(location=zone), node_pool(cluster=Ref("cluster"), location=None)],
    ["us-central1-a"],
    {"not offered in us-central1-f": "us-central1-f"},
)
add("gpu-pools-name-their-zones", lambda more: node_pool(**more), [ONE_ZONE], {"Set nodeLocations": {}})
FLEX = {"flexStart": True, "reservationAffinity": {"consumeReservationType": "NO_RESERVATION"}}
NO_REPAIR = {"management": {"autoRepair": False}}
add(
    "flex-start-pools-are-accepted",
    lambda pair: node_pool("g2-standard-8", pair[0], **pair[1]),
    [(FLEX, NO_REPAIR)],
    {
        "both flex-start and spot": (FLEX | {"spot": True}, NO_REPAIR),
        "both flex-start and preemptible": (FLEX | {"preemptible": True}, NO_REPAIR),
        "can't use a reservation": ({"flexStart": True}, NO_REPAIR),
        "auto-repair": (FLEX, {}),
        "Turn autoscaling on": (FLEX, NO_REPAIR | {"autoscaling": None}),
    },
)
add(
    "on-demand-pools-are-offered",
    lambda node: node_pool("a3-highgpu-1g", node),
    [{"spot": True}, FLEX],
    {"on demand": None},
)
add(
    "compact-pools-have-one-zone",
    lambda more: node_pool(placementPolicy={"type": "COMPACT"}, **more),
    [ONE_ZONE],
    {"names none": {}},
)
of(
    "autoscaling-limits-are-accepted",
    NODE_POOL,
    "autoscaling",
    [{"minNodeCount": 0, "totalMaxNodeCount": 4}],
    {
        "each zone and in total": {"maxNodeCount": 4, "totalMaxNodeCount": 4},
        "more than its most": {"minNodeCount": 2, "maxNodeCount": 1},
    },
)
add(
    "node-pools-leave-their-size-to-the-scaler",
    lambda count: node_pool(nodeCount=count),
    [None],
    {"nodeCount fights": 1},
)
of("replaced-node-pools-take-a-new-name", NODE_POOL, "name", [None], {"Use namePrefix": "gpus"})


def with_pool(*resources, **change):
    return [*resources, node_pool(cluster=Ref("cluster"), **change)]


def on_subnetwork(nodes="10.0.0.0/20", pods="10.32.0.0/14"):
    ranges = [{"rangeName": "pods", "ipCidrRange": pods}]
    subnetwork = declare("gcp.compute.Subnetwork", ipCidrRange=nodes, secondaryIpRanges=ranges)
    return with_pool(
        subnetwork, cluster(subnetwork=Ref("subnetwork"), ipAllocationPolicy={"clusterSecondaryRangeName": "pods"})
    )


POD_RANGE = "pod-ranges-hold-every-node"
SMALL = cluster(ipAllocationPolicy={"clusterIpv4CidrBlock": "/22"})
add(
    POD_RANGE,
    lambda change: with_pool(SMALL, **change),
    [
        {},
        {"autoscaling": {"maxNodeCount": 4}} | ONE_ZONE,
        {"autoscaling": {"totalMaxNodeCount": 16}, "maxPodsPerNode": 32},
    ],
    {
        "grow to 5 nodes": {"autoscaling": {"totalMaxNodeCount": 5}},
        "grow to 6 nodes": {"autoscaling": {"maxNodeCount": 2}},
    },
)
add(POD_RANGE, lambda pods: on_subnetwork(pods=pods), ["10.32.0.0/22"], {"10.32.0.0/23 has 512": "10.32.0.0/23"})
add(POD_RANGE, lambda pods: node_pool(networkConfig={"podIpv4CidrBlock": pods}), ["/22"], {"and /23 has 512": "/23"})
add("node-ranges-hold-every-node", on_subnetwork, ["10.0.0.0/29"], {"10.0.0.0/30 holds 0": "10.0.0.0/30"})
INLINE = cluster(nodeConfig={"machineType": "e2-medium"})
add(
    "node-pools-are-separate",
    same,
    [cluster(), INLINE.having(ignore_changes=("nodeConfig",))],
    {"replace the cluster": INLINE},
)
add(
    "clusters-have-a-system-pool",
    lambda removed: with_pool(cluster(removeDefaultNodePool=removed)),
    [False],
    {"GPUs or taints": True},
)
PRIVATE = [
    declare("gcp.compute.Network"),
    cluster(network=Ref("network"), privateClusterConfig={"enablePrivateNodes": True}),
]
add("private-nodes-have-nat", same, [[*PRIVATE, declare("gcp.compute.RouterNat")]], {"no Cloud NAT": PRIVATE})
add(
    "control-planes-admit-ci",
    lambda dns: cluster(
        masterAuthorizedNetworksConfig={},
        **nest("controlPlaneEndpointsConfig.dnsEndpointConfig.allowExternalTraffic", dns),
    ),
    [True],
    {"Only the authorised networks": None},
)
GRANT = declare("gcp.serviceaccount.IAMMember", member="serviceAccount:p.svc.id.goog[ml/trainer]")
add(
    "workload-identity-waits-for-the-cluster",
    lambda after: [cluster(), node_pool().having(waits_for=("cluster",)), GRANT.having(waits_for=after)],
    [("cluster",), ("nodes",)],
    {"before the cluster exists": ()},
)
of(
    "kubeconfigs-hold-no-google-token",
    PROVIDER,
    "kubeconfig",
    ["command: gke-gcloud-auth-plugin"],
    {"token that expires": "token: ya29.abc"},
)
of(
    "providers-identify-their-cluster",
    PROVIDER,
    "clusterIdentifier",
    ["training"],
    {"Set clusterIdentifier": None},
    kubeconfig="clusters: []",
)
