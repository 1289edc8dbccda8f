from support.policies import Cases, Each, Ref, declare
from support.rule_cases.parts import cluster, gpu, node_pool

cases = Cases()
add, changes = cases.add, cases.changes
RESERVATION = {"consumeReservationType": "SPECIFIC_RESERVATION", "key": "name", "values": ["mine"]}
TERMINATE = {"onHostMaintenance": "TERMINATE"}


def nodes(machine="g2-standard-8", top=None, **config):
    return node_pool(machine, config, **top or {})


def host(**change):
    usual = {"machineType": "g2-standard-8", "zone": "us-central1-a", "scheduling": TERMINATE}
    return declare("gcp.compute.Instance", **usual | change)


changes(
    "node-hardware-suits-the-machine",
    nodes,
    {
        "no pd-standard disk": {"diskType": "pd-standard"},
        "can't boot from Hyperdisk": {"machine": "n1-standard-8", "diskType": "hyperdisk-balanced"},
        "only Hyperdisk": {"machine": "a4-highgpu-8g", "diskType": "pd-ssd"},
        "diskSizeGb is 10": {"diskSizeGb": 10},
        "only gVNIC": {"machine": "a3-highgpu-8g", "gvnic": {"enabled": False}},
        "Fast Socket needs": {"fastSocket": {"enabled": True}},
        "always has 16": {"machine": "a3-highgpu-8g", "ephemeralStorageLocalSsdConfig": {"localSsdCount": 8}},
        "no local SSD": {"machine": "e2-standard-4", "localSsdCount": 1},
        "placed compactly": {"machine": "n1-standard-8", "top": {"placementPolicy": {"type": "COMPACT"}}},
    },
    right=[{"machine": "a3-highgpu-8g", "ephemeralStorageLocalSsdConfig": {"localSsdCount": 16}}],
)
changes(
    "gpu-options-are-accepted",
    lambda image=None, **change: nodes(imageType=image, guestAccelerators=[{"type": "nvidia-l4", "count": 1} | change]),
    {
        "can't be partitioned": {"gpuPartitionSize": "1g.5gb"},
        "is time-sharing": {"gpuSharingConfig": {"gpuSharingStrategy": "time-sharing", "maxSharedClientsPerGpu": 2}},
        "maxSharedClientsPerGpu is 1": {"gpuSharingConfig": {"gpuSharingStrategy": "MPS", "maxSharedClientsPerGpu": 1}},
        "gpuDriverVersion is 535": {"gpuDriverInstallationConfig": {"gpuDriverVersion": "535"}},
        "only on Linux": {"image": "WINDOWS_LTSC_CONTAINERD"},
    },
    right=[{"type": "nvidia-tesla-a100", "gpuPartitionSize": "1g.5gb"}],
)
changes(
    "pool-capacity-is-of-one-kind",
    nodes,
    {
        "both spot and preemptible": {"spot": True, "preemptible": True},
        "can't use a reservation": {"spot": True, "reservationAffinity": RESERVATION},
        "A key and values": {"reservationAffinity": RESERVATION | {"key": None}},
        "A queued pool": {"top": {"queuedProvisioning": {"enabled": True}}},
        "Raise maxSurge": {"top": {"upgradeSettings": {"maxSurge": 0, "maxUnavailable": 0}}},
    },
    right=[{"reservationAffinity": RESERVATION}],
)
changes(
    "node-labels-and-taints-are-accepted",
    nodes,
    {
        "effect is NoSchedule": {"taints": [{"effect": "NoSchedule"}]},
        "keeps the label": {"labels": {"node-role.kubernetes.io/gpu": "true"}},
        "labels.owner": {"labels": {"owner": "a@b"}},
        "COS runs Docker": {"imageType": "COS"},
        "maxPodsPerNode is 4": {"top": {"maxPodsPerNode": 4}},
    },
    right=[{"taints": [{"effect": "NO_SCHEDULE"}], "labels": {"pool": "gpu"}}],
)
changes(
    "pools-suit-their-cluster",
    lambda own=None, top=None, **config: [
        nodes(top={"cluster": Ref("cluster")} | (top or {}), **config),
        cluster(**own or {}),
    ],
    {
        "not us-central1-a": {"top": {"location": "us-central1-a"}},
        "us-east4-a is no zone": {"top": {"nodeLocations": ["us-east4-a"]}},
        "on Autopilot": {"own": {"enableAutopilot": True}},
        "needs Workload Identity": {"workloadMetadataConfig": {"mode": "GKE_METADATA"}},
        "must upgrade itself": {
            "own": {"releaseChannel": {"channel": "REGULAR"}},
            "top": {"management": {"autoUpgrade": False}},
        },
    },
    right=[{"top": {"nodeLocations": ["us-central1-a"]}}],
)
changes(
    "cluster-settings-go-together",
    lambda **change: cluster(**{"initialNodeCount": 1} | change),
    {
        "Set initialNodeCount": {"initialNodeCount": None},
        "Autopilot takes no": {"enableAutopilot": True},
        "is a /24": {"privateClusterConfig": {"masterIpv4CidrBlock": "172.16.0.0/24"}},
        "needs authorised networks": {"privateClusterConfig": {"enablePrivateEndpoint": True}},
        "Remove networkPolicy": {"datapathProvider": "ADVANCED_DATAPATH", "networkPolicy": {"enabled": True}},
        "workloadPool is acme-ml": {"workloadIdentityConfig": {"workloadPool": "acme-ml"}},
        "range for pods and gives one": {
            "ipAllocationPolicy": {"clusterSecondaryRangeName": "pods", "clusterIpv4CidrBlock": "/14"}
        },
        "VPC-native": {"networkingMode": "ROUTES", "privateClusterConfig": {"enablePrivateNodes": True}},
        "auto-provisioning needs limits": {"clusterAutoscaling": {"enabled": True}},
    },
)
changes(
    "clusters-suit-their-subnetwork",
    lambda region="us-central1", name="pods", cidr="10.4.0.0/14": [
        cluster(subnetwork=Ref("subnetwork"), ipAllocationPolicy={"clusterSecondaryRangeName": "pods"}),
        declare(
            "gcp.compute.Subnetwork",
            region=region,
            ipCidrRange="10.0.0.0/20",
            secondaryIpRanges=[{"rangeName": name, "ipCidrRange": cidr}],
        ),
    ],
    {
        "is in us-east4": {"region": "us-east4"},
        "no range pods": {"name": "pod"},
        "10.0.0.0/14 overlap": {"cidr": "10.0.0.0/14"},
    },
)
changes(
    "nodes-may-pull-images",
    lambda role="roles/artifactregistry.reader", **config: [
        nodes(serviceAccount=Ref("account"), **config),
        declare("gcp.serviceaccount.Account"),
        declare("gcp.projects.IAMMember", member=Ref("account"), role=role),
    ],
    {
        "may read no registry": {"role": "roles/logging.logWriter"},
        "Add the scope": {"oauthScopes": ["https://www.googleapis.com/auth/monitoring"]},
    },
)
changes(
    "gpu-machines-stop-for-maintenance",
    host,
    {
        "can't be migrated": Each(
            {"scheduling": None}, {"scheduling": None, "machineType": "n1-standard-8", **gpu("nvidia-tesla-t4")}
        )
    },
    right=[{"scheduling": None, "machineType": "n2-standard-8"}, {"scheduling": {"preemptible": True}}],
)
SPOT = {"provisioningModel": "SPOT", "preemptible": True, "automaticRestart": False}
changes(
    "spot-machines-are-accepted",
    lambda machine="a4-highgpu-8g", **change: host(machineType=machine, scheduling=SPOT | change),
    {
        "also preemptible": {"preemptible": None},
        "can't restart": {"automaticRestart": None},
        "no action at its end": {"maxRunDuration": {"seconds": 3600}},
        "on demand": {"provisioningModel": None, "preemptible": None},
    },
)
changes(
    "google-machines-are-offered-as-asked",
    host,
    {
        "not offered in us-central1-f": {"zone": "us-central1-f"},
        "not 1 x nvidia-tesla-t4": gpu("nvidia-tesla-t4"),
        "only to n1 machines": {"machineType": "e2-standard-4", **gpu("nvidia-tesla-t4")},
        "no pd-standard disk": {"bootDisk": {"initializeParams": {"type": "pd-standard"}}},
        "size is 8": {"bootDisk": {"initializeParams": {"size": 8, "image": "mine"}}},
        "debian-12-arm64 isn't": {"bootDisk": {"initializeParams": {"image": "debian-cloud/debian-12-arm64"}}},
        "only gVNIC": {"machineType": "a3-highgpu-8g", "networkInterfaces": [{"nicType": "VIRTIO_NET"}]},
    },
    right=[gpu("projects/p/zones/us-central1-a/acceleratorTypes/nvidia-l4")],
)
changes(
    "google-machines-share-a-place-with-their-parts",
    lambda zone="us-central1-a", region="us-central1", **change: [
        host(attachedDisks=[{"source": Ref("disk")}], networkInterfaces=[{"subnetwork": Ref("subnetwork")}], **change),
        declare("gcp.compute.Disk", zone=zone),
        declare("gcp.compute.Subnetwork", region=region),
    ],
    {"is in us-central1-b": {"zone": "us-central1-b"}, "is in us-east4": {"region": "us-east4"}},
)
add(
    "google-machines-are-offered-as-asked",
    lambda pair: host(machineType=pair[0], zone="us-central1-c", **gpu(f"nvidia-tesla-{pair[1]}")),
    [("n1-standard-16", "p100")],
    {"16 vCPUs, not 32": ("n1-standard-32", "p100"), "retired nvidia-tesla-k80": ("n1-standard-8", "k80")},
)
add(
    "gpu-options-are-accepted",
    lambda image: nodes(
        imageType=image, guestAccelerators=[{"gpuDriverInstallationConfig": {"gpuDriverVersion": "LATEST"}}]
    ),
    ["COS_CONTAINERD"],
    {"only on its own image": "UBUNTU_CONTAINERD"},
)
add(
    "pools-suit-their-cluster",
    lambda on: [
        nodes(top={"cluster": Ref("cluster"), "networkConfig": {"additionalNodeNetworkConfigs": [{"network": "a"}]}}),
        cluster(enableMultiNetworking=on),
    ],
    [True],
    {"more networks than one": None},
)
changes(
    "cluster-settings-go-together",
    lambda **change: cluster(initialNodeCount=1, **change),
    {
        "Multi-networking needs": {"enableMultiNetworking": True},
        "driver for buckets needs": {"addonsConfig": {"gcsFuseCsiDriverConfig": {"enabled": True}}},
    },
)
