from support.policies import Cases, Each, Ref, declare
from support.rule_cases.parts import (
    EVERYTHING,
    batch_job,
    box,
    cluster,
    distributed,
    document,
    fleet,
    group,
    job,
    k8s,
    pod,
    pool,
    same,
    service,
    subnet,
    task,
    tcp,
    template,
)

cases = Cases()
add, of, changes = cases.add, cases.of, cases.changes
EFS, LUSTRE, FILESTORE = "aws.efs.FileSystem", "aws.fsx.LustreFileSystem", "gcp.filestore.Instance"
FILES = declare(EFS, "files").having(outputs={"id": "fs-0123abcd"})
ITSELF = {"protocol": "-1", "self": True}
LUSTRE_PORTS = [tcp(988), tcp(1018, 1023)]
BUCKETS = "gcsfuse.csi.storage.gke.io"


def lustre(**change):
    usual = {"deploymentType": "PERSISTENT_2", "storageCapacity": 2400, "perUnitStorageThroughput": 125}
    return declare(LUSTRE, "files", **usual | change)


def link(name="link", path="/data"):
    return declare("aws.fsx.DataRepositoryAssociation", name, fileSystemId=Ref("files"), fileSystemPath=path)


def filestore(size=1024, share="data", **change):
    usual = {"tier": "ZONAL", "location": "us-central1-a", "fileShares": {"name": share, "capacityGb": size}}
    return declare(FILESTORE, **usual | change)


def target(**change):
    return declare("aws.efs.MountTarget", **{"fileSystemId": Ref("files"), "securityGroups": [Ref("group")]} | change)


def mounting(role="arn:aws:iam::123456789012:role/job", **volume):
    efs = {"fileSystemId": "fs-0123abcd", "transitEncryption": "ENABLED"} | volume
    return batch_job(box(jobRoleArn=role, volumes=[{"name": "home", "efsVolumeConfiguration": efs}]))


add(
    "file-system-sizes-are-offered",
    same,
    [lustre(), lustre(storageCapacity=None, backupId="backup-0a"), filestore(), filestore(2560, tier="BASIC_SSD")],
    {
        "no size of 3600 GiB": lustre(storageCapacity=3600),
        "not 200": lustre(perUnitStorageThroughput=200),
        "takes no throughput": lustre(deploymentType="SCRATCH_2"),
        "no size of 1100 GiB": filestore(1100),
        "BASIC_SSD tier has no size": filestore(tier="BASIC_SSD"),
    },
)
changes(
    "lustre-settings-suit-its-type",
    lambda links=(), **change: [lustre(**change), *links],
    {
        "one subnet": {"subnetIds": ["subnet-0a", "subnet-0b"]},
        "takes no importPath": {"importPath": "s3://data"},
        "needs an importPath": {"deploymentType": "SCRATCH_2", "exportPath": "s3://data"},
        "takes no kmsKeyId": {"deploymentType": "SCRATCH_2", "kmsKeyId": Ref("key")},
        "take no DataRepositoryAssociation": {"deploymentType": None, "links": [link()]},
        "makes no backups": {"automaticBackupRetentionDays": 7, "links": [link()]},
        "Only PERSISTENT_2 takes": {"deploymentType": "PERSISTENT_1", "metadataConfiguration": {"mode": "AUTOMATIC"}},
        "with EFA needs": {"efaEnabled": True},
        "Set driveCacheType": {"deploymentType": "PERSISTENT_1", "storageType": "HDD"},
        "overlapping paths": {"links": [link(), link("inner", "/data/more")]},
    },
    right=[{"links": [link(), link("other", "/data2")]}, {"automaticBackupRetentionDays": 7}],
)
changes(
    "efs-modes-go-together",
    lambda **change: declare(EFS, **change),
    {
        "provisioned go together": {"throughputMode": "provisioned"},
        "maxIO goes with neither": {"throughputMode": "elastic", "performanceMode": "maxIO"},
        "several transitions": {
            "lifecyclePolicies": [
                {"transitionToIa": "AFTER_30_DAYS", "transitionToPrimaryStorageClass": "AFTER_1_ACCESS"}
            ]
        },
        "can archive": {"lifecyclePolicies": [{"transitionToArchive": "AFTER_90_DAYS"}]},
    },
)
changes(
    "filestore-settings-suit-its-tier",
    filestore,
    {
        "no tier SSD": {"tier": "SSD"},
        "lies in a zone": {"location": "us-central1"},
        "lies in a region": {"tier": "REGIONAL"},
        "neither a key": {"tier": "BASIC_HDD", "kmsKeyName": "key"},
        "name, my-share": {"share": "my-share"},
        "is a /29": {"networks": [{"reservedIpRange": "10.1.0.0/29"}]},
        "takes a range's name": {
            "networks": [{"reservedIpRange": "10.1.0.0/24", "connectMode": "PRIVATE_SERVICE_ACCESS"}]
        },
    },
    right=[{"networks": [{"reservedIpRange": "10.1.0.0/26"}]}],
)
OPEN = "file-system-ports-are-open"
add(OPEN, lambda ingress: [target(), group(ingress=ingress)], [[tcp(2049)]], {"keeps NFS out": Each([], [tcp(443)])})
changes(
    OPEN,
    lambda **change: [
        lustre(securityGroupIds=[Ref("group")]),
        group(**{"ingress": LUSTRE_PORTS} | change),
        group("hosts"),
    ],
    {
        "keeps Lustre out": Each(
            {"ingress": LUSTRE_PORTS[:1]}, {"ingress": [tcp(988, 1023, securityGroups=[Ref("hosts")])]}
        ),
        "servers apart": {"egress": []},
    },
)
add(
    "file-systems-have-a-mount-target",
    lambda more: [FILES, *more],
    [[target()]],
    {"Nothing can mount": [], "default group": [target(securityGroups=None)]},
)
of(
    "access-points-create-their-folder",
    "aws.efs.AccessPoint",
    "rootDirectory",
    [None, {"path": "/a", "creationInfo": {"ownerUid": 1000}}],
    {"unless /a exists": {"path": "/a"}},
)
BACKUPS = declare("aws.efs.BackupPolicy", fileSystemId=Ref("files"), backupPolicy={"status": "ENABLED"})
add(
    "file-systems-are-backed-up",
    same,
    [[FILES, BACKUPS], [lustre(), link()], lustre(automaticBackupRetentionDays=7, skipFinalBackup=False)],
    {
        "Add an aws.efs.BackupPolicy": FILES,
        "Set automaticBackupRetentionDays": lustre(skipFinalBackup=False),
        "Set skipFinalBackup": lustre(automaticBackupRetentionDays=7),
    },
)
of("filestores-outlive-a-mistake", FILESTORE, "deletionProtectionEnabled", [True], {"loses its data": None})
of(
    "cold-files-move-to-cheaper-storage",
    EFS,
    "lifecyclePolicies",
    [[{"transitionToIa": "AFTER_30_DAYS"}]],
    {"standard storage": None},
)


def policy(**statement):
    return declare("aws.efs.FileSystemPolicy", fileSystemId=Ref("files"), policy=document(**statement))


add("file-systems-have-a-policy", lambda more: [FILES, *more], [[policy()]], {"Add an aws.efs.FileSystemPolicy": []})
add(
    "file-system-traffic-is-encrypted",
    lambda tls: mounting(transitEncryption=tls),
    ["ENABLED"],
    {"containerProperties.volumes[0]": None},
)
for build, dear in ((lambda size: lustre(storageCapacity=size), 7200), (filestore, 3072)):
    add("cost-stays-under-the-ceiling", build, [2400], {"ceiling of $1.00": dear}, {"maxUsdPerHour": 1})

SITE = {"subnets": [Ref("subnet")], "securityGroupIds": [Ref("hosts")]}
SERVING = target(subnetId=Ref("served"))
BOOTING = [
    fleet(vpcZoneIdentifiers=[Ref("subnet")]),
    template(userData=Ref("files"), vpcSecurityGroupIds=[Ref("hosts")]),
]
CLIENTS = (
    [mounting(), pool(**SITE)],
    [batch_job(containerProperties=Ref("files")), pool(**SITE)],
    BOOTING,
    [
        service(networkConfiguration={"subnets": [Ref("subnet")], "securityGroups": [Ref("hosts")]}),
        task(volumes=[{"efsVolumeConfiguration": {"fileSystemId": Ref("files")}}]),
    ],
)
for client in CLIENTS:
    changes(
        "mount-targets-cover-every-zone",
        lambda zone="a", targets=(SERVING,), client=client: [
            *client,
            FILES,
            subnet(),
            subnet("served", zone),
            *targets,
        ],
        {"no mount target in us-west-2a": {"zone": "b"}, "no mount target.": {"targets": ()}},
    )
    changes(
        "hosts-reach-the-file-systems-they-mount",
        lambda peer=None, egress=(EVERYTHING,), client=client: [
            *(*client, FILES, target(), subnet(cidrBlock="10.0.0.0/24"), group("hosts", egress=egress)),
            group(ingress=[tcp(2049, **peer or {"securityGroups": [Ref("hosts")]})]),
        ],
        {
            "2049 in from them": Each({"peer": {"self": True}}, {"peer": {"cidrBlocks": ["10.1.0.0/16"]}}),
            "2049 out": {"egress": [tcp(443, cidrBlocks=["0.0.0.0/0"])]},
        },
        right=[{"peer": {"cidrBlocks": ["10.0.0.0/16"]}}],
    )
add(
    "lustre-is-in-its-hosts-zone",
    lambda zone: [*BOOTING, lustre(subnetIds=Ref("home")), subnet(), subnet("home", zone)],
    ["a"],
    {"is in us-west-2b": "b"},
)
add(
    "lustre-is-mounted-by-hosts",
    lambda platform: [batch_job(containerProperties=Ref("files"), platformCapabilities=[platform]), lustre()],
    ["EC2"],
    {"Fargate can't mount": "FARGATE"},
)
POINT = {"authorizationConfig": {"accessPointId": "fsap-0a", "iam": "ENABLED"}}
changes(
    "efs-volumes-are-accepted",
    lambda **change: mounting(**POINT | change),
    {
        "decides the folder": {"rootDirectory": "/data"},
        "needs TLS": {"transitEncryption": "DISABLED"},
        "role, and it has none": {"role": None},
    },
    right=[{"rootDirectory": "/"}],
)
changes(
    "efs-volumes-meet-the-policy",
    lambda principal="*", **change: [
        mounting(**change),
        FILES,
        policy(Principal=principal, Condition={"Bool": {"aws:SecureTransport": "true"}}),
    ],
    {"only named roles": {"principal": {"AWS": "arn:aws:iam::1:role/job"}}, "demands TLS": {"transitEncryption": None}},
    right=[POINT | {"principal": {"AWS": "arn:aws:iam::1:role/job"}}],
)


def with_bucket(annotation="true", mount=None, **attributes):
    volume = {"name": "data", "csi": {"driver": BUCKETS, "volumeAttributes": {"bucketName": "data"} | attributes}}
    spec = pod({"volumeMounts": [{"name": "data"} | (mount or {})]}, volumes=[volume])
    return declare("kubernetes.Pod", metadata={"annotations": {"gke-gcsfuse/volumes": annotation}}, spec=spec)


def claim(**spec):
    usual = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Ti"}}}
    return k8s("PersistentVolumeClaim", "data", spec=usual | spec)


def volume(driver="filestore.csi.storage.gke.io", handle="modeInstance/z/a/b", **attributes):
    csi = {"driver": driver, "volumeHandle": handle, "volumeAttributes": {"ip": "10.0.0.2", "volume": "b"} | attributes}
    return k8s(
        "PersistentVolume",
        "shared",
        spec={"accessModes": ["ReadWriteMany"], "capacity": {"storage": "1Ti"}, "csi": csi},
    )


CLAIMING = pod(volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
changes(
    "bucket-mounts-have-their-sidecar",
    with_bucket,
    {"Annotate the pod": {"annotation": None}, "names no bucket": {"bucketName": "gs://data"}},
)
add(
    "bucket-mounts-have-their-sidecar",
    same,
    [],
    {"Annotate the pod": [job(CLAIMING), claim(volumeName="shared"), volume(BUCKETS, "data")]},
)
add(
    "written-buckets-are-not-cached",
    lambda change: with_bucket(**change),
    [{"metadataCacheTTLSeconds": "0"}, {"mount": {"readOnly": True}}, {"mountOptions": "a,metadata-cache:ttl-secs:0"}],
    {"stale files": Each({}, {"metadataCacheTTLSeconds": "-1"})},
)
for user, add_on in (
    (with_bucket(), "gcsFuse"),
    (volume(), "gcpFilestore"),
    (claim(storageClassName="standard-rwx"), "gcpFilestore"),
):
    add(
        "volume-drivers-are-turned-on",
        lambda change, user=user: [user, cluster(**change)],
        [{"addonsConfig": {f"{add_on}CsiDriverConfig": {"enabled": True}}}, {"enableAutopilot": True}],
        {f"{add_on}CsiDriverConfig": {}},
    )
changes(
    "claims-can-be-bound",
    lambda **change: [claim(**{"volumeName": "shared", "storageClassName": ""} | change), volume()],
    {
        "differ in storageClassName": Each({"storageClassName": None}, {"storageClassName": "fast"}),
        "lacks the size or the access mode": Each(
            {"accessModes": ["ReadOnlyMany"]}, {"resources": {"requests": {"storage": "2Ti"}}}
        ),
        "lacks accessModes or a size": Each({"resources": None}, {"accessModes": None}),
        "is 100GB, which": {"resources": {"requests": {"storage": "100GB"}}},
        "from several nodes": {"volumeName": None, "storageClassName": "standard-rwo"},
    },
)
add(
    "workers-can-share-their-claims",
    lambda mode: [distributed(CLAIMING), claim(accessModes=[mode])],
    ["ReadWriteMany"],
    {"serves one node": "ReadWriteOnce"},
)
of(
    "disks-are-made-in-their-pods-zone",
    "kubernetes.StorageClass",
    "volumeBindingMode",
    ["WaitForFirstConsumer"],
    {"Set volumeBindingMode": None},
    provisioner="ebs.csi.aws.com",
)
changes(
    "volume-handles-have-their-drivers-form",
    volume,
    {
        "Write modeInstance/": {"handle": "projects/p/locations/z/instances/a"},
        "needs ip": {"ip": None},
        "handle is fs-0a:fsap-0b": {"driver": "efs.csi.aws.com", "handle": "fs-0a:fsap-0b"},
    },
    right=[{"driver": "efs.csi.aws.com", "handle": "fs-0a::fsap-0b"}],
)
add(
    "efa-groups-are-open-to-themselves",
    lambda out: [lustre(efaEnabled=True, securityGroupIds=[Ref("group")]), group(ingress=[ITSELF], egress=[out])],
    [ITSELF],
    {"an egress rule": EVERYTHING},
)
add(
    "filestores-share-their-clusters-network",
    lambda network: [
        filestore(networks=[{"network": network}]),
        cluster(network=Ref("network")),
        declare("gcp.compute.Network"),
    ],
    [Ref("network")],
    {"in another network": "default"},
)
