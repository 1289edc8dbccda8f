from support.policies import Cases, Each, Ref, declare, nest
from support.rule_cases.parts import GROUP, INSTANCE, TEMPLATE, VOLUME, document, encoded, fleet, mixed, pool, template

cases = Cases()
add, of = cases.add, cases.of
ATTACHMENT = "aws.ec2.VolumeAttachment"
A, B = "us-west-2a", "us-west-2b"


def link(name="link", **change):
    return declare(ATTACHMENT, name, **{"volumeId": Ref("volume"), "instanceId": Ref("instance")} | change)


def attached(host, zone=A):
    subnets = [declare("aws.ec2.Subnet", each, availabilityZone=each) for each in (A, B)]
    return [*subnets, declare(INSTANCE, **host), declare(VOLUME, availabilityZone=zone), link()]


def script(text, **more):
    return template(userData=encoded(text), **more)


OFFERED = "volume-performance-is-offered"
of(OFFERED, VOLUME, "iops", [16000, None], {"60,000 IOPS are too many": 60000}, type="gp3", size=100)
of(OFFERED, VOLUME, "iops", [None], {"can't be set on gp2": 3000}, size=100)
of(
    OFFERED,
    INSTANCE,
    "rootBlockDevice",
    [{"iops": 4000}],
    {"too many for 4 GiB of io2": {"volumeType": "io2", "volumeSize": 4, "iops": 5000}},
)
of(
    OFFERED,
    TEMPLATE,
    "blockDeviceMappings.ebs",
    [{"volumeType": "gp3"}],
    {"1,000 MiB/s is too much": {"volumeType": "gp3", "throughput": 1000}},
)
ZONE = "volumes-attach-within-their-zone"
add(
    ZONE,
    attached,
    [{"availabilityZone": A}, {"subnetId": Ref(A)}],
    {'host "instance" in us-west-2b': Each({"availabilityZone": B}, {"subnetId": Ref(B)})},
)
add(ZONE, lambda zone: attached({"subnetId": Ref(B)}, zone), [Ref("instance"), Ref(B)], {})
add(
    "volumes-attach-to-one-host",
    lambda many: [declare(VOLUME, multiAttachEnabled=many), link(), link("second")],
    [True],
    {"attached 2 times": None},
)
add(
    "attachments-use-distinct-devices",
    lambda device: [declare(INSTANCE), link(deviceName="/dev/sdf"), link("second", deviceName=device)],
    ["/dev/sdg"],
    {"attach as /dev/sdf": "/dev/sdf"},
)
add(
    "attachments-are-deleted-first",
    lambda first: link().having(delete_before_replace=first),
    [True],
    {"deleteBeforeReplace": False},
)
of("volumes-leave-a-snapshot", VOLUME, "finalSnapshot", [True], {"loses its data": None})
add(
    "volumes-leave-a-snapshot",
    lambda protect: declare(VOLUME).having(protect=protect),
    [True],
    {"loses its data": False},
)

CAREFUL = 'blkid -p "$disk"\nif [ $? = 2 ]; then mkfs.xfs "$disk"; fi'
add(
    "boot-scripts-look-before-formatting",
    script,
    [CAREFUL, "# mkfs it"],
    {"without looking": "# blkid\nmkfs -t xfs /dev/sdh"},
)
add(
    "boot-scripts-tell-empty-from-unreadable",
    script,
    [CAREFUL],
    {"whenever blkid fails": Each("blkid $d || mkfs.xfs $d", "if ! blkid $d; then\n mkfs $d\nfi")},
)
add("boot-scripts-find-disks-by-id", script, [CAREFUL], {"uses /dev/xvdh": "mount /dev/xvdh /data"})
add("user-data-fits", lambda size: script("#" * size), [16384], {"16,385 bytes": 16385})
of("template-user-data-is-base64", TEMPLATE, "userData", [encoded("#!/bin/sh")], {"isn't in base64": "#!/bin/sh"})
AGENT = '"nvidia_gpu" AutoScalingGroupName'
add("gpu-metrics-are-aggregated", script, [f"{AGENT} aggregation_dimensions"], {"doesn't sum": AGENT})
add(
    "containers-reach-their-credentials",
    lambda hops: script("docker run train", metadataOptions={"httpPutResponseHopLimit": hops}),
    [2],
    {"can't use the host's role": 1},
)

ARCHITECTURE = "hosts-share-one-architecture"
add(
    ARCHITECTURE,
    lambda name: pool(instanceTypes=["g5", name]),
    ["g6.xlarge", "optimal"],
    {"g5g is Arm": "g5g", "c7g.large is Arm": "c7g.large"},
)
OWN_IMAGE = {"instanceType": "g5g.xlarge", "launchTemplateSpecification": {"launchTemplateId": "lt-arm"}}
add(
    ARCHITECTURE,
    lambda other: [template(), fleet(**mixed("g5.xlarge", other))],
    ["g6.xlarge", OWN_IMAGE],
    {"g5g.xlarge is Arm": "g5g.xlarge"},
)
add(
    "instance-types-are-offered",
    lambda region: pool(instanceTypes=["p4d.24xlarge"]).having(provider={"region": region}),
    ["us-west-2", "xx-nowhere-1"],
    {"not offered in af-south-1": "af-south-1"},
)
of(
    "instance-types-are-in-their-zones",
    INSTANCE,
    "availabilityZone",
    [A],
    {"offered in us-west-2z": "us-west-2z"},
    instanceType="g5.xlarge",
)
of(
    "machine-images-do-not-move",
    TEMPLATE,
    "imageId",
    ["ami-1", "resolve:ssm:/images/gpu:7"],
    {"parameter's newest value": "resolve:ssm:/images/gpu"},
)


def efa(cards=1, groups=("sg-1",), **more):
    interfaces = [{"interfaceType": "efa", "networkCardIndex": card, "securityGroups": groups} for card in range(cards)]
    return template(networkInterfaces=interfaces, **more)


def efa_group(inline, *others):
    return [declare(GROUP, "group", **inline), *others, efa(groups=[Ref("group")])]


HAS_EFA = "efa-is-offered-by-the-type"
add(HAS_EFA, lambda cards: efa(cards, instanceType="p4d.24xlarge"), [1, 4], {"interfaces, not 5": 5})
add(HAS_EFA, lambda name: [efa(), fleet(**mixed(name))], ["g5.12xlarge"], {"g5.xlarge has no EFA": "g5.xlarge"})
add(
    HAS_EFA,
    lambda name: [efa(), pool(instanceTypes=[name], launchTemplate={"launchTemplateId": Ref("template")})],
    ["p4d"],
    {"g5.2xlarge has no EFA": "g5"},
)
add(
    HAS_EFA,
    lambda name: [
        declare("aws.ec2.NetworkInterface", "card", interfaceType="efa"),
        declare(INSTANCE, instanceType=name, primaryNetworkInterface={"networkInterfaceId": Ref("card")}),
    ],
    ["g5.12xlarge"],
    {"g5.xlarge has no EFA": "g5.xlarge"},
)
ITSELF = [{"protocol": "-1", "self": True}]
OUTWARD = [{"protocol": "-1", "cidrBlocks": ["0.0.0.0/0"]}]
add(
    "efa-groups-are-open-to-themselves",
    efa_group,
    [{"ingress": ITSELF, "egress": ITSELF}],
    {
        "an egress rule": {"ingress": ITSELF, "egress": OUTWARD},
        "an ingress rule": {"ingress": [{"protocol": "tcp", "self": True}], "egress": ITSELF},
    },
)
add(
    "efa-groups-are-open-to-themselves",
    lambda peer: efa_group(
        {},
        declare("aws.ec2.SecurityGroupRule", type="ingress", securityGroupId=Ref("group"), **ITSELF[0]),
        declare(
            "aws.vpc.SecurityGroupEgressRule",
            securityGroupId=Ref("group"),
            ipProtocol="-1",
            referencedSecurityGroupId=peer,
        ),
    ),
    [Ref("group")],
    {"an egress rule": "sg-other"},
)
add(
    "efa-groups-are-open-to-themselves",
    lambda egress: [
        declare(GROUP, "group", ingress=ITSELF, egress=egress),
        efa(groups=None),
        pool(launchTemplate={"launchTemplateId": Ref("template")}, securityGroupIds=[Ref("group")]),
    ],
    [ITSELF],
    {"an egress rule": None},
)
add(
    "efa-hosts-share-a-zone",
    lambda subnets: [efa(), fleet(vpcZoneIdentifiers=subnets)],
    [["a"]],
    {"over 2 places": ["a", "b"]},
)
add(
    "efa-hosts-are-placed-together",
    lambda strategy: [
        efa(),
        declare("aws.ec2.PlacementGroup", "near", strategy=strategy),
        fleet(placementGroup=strategy and Ref("near")),
    ],
    ["cluster"],
    {"keeps the hosts apart": "spread", "no placement group": None},
)


def gpu_fleet(*others, **change):
    return [template(instanceType="g5.xlarge"), fleet(**change), *others]


def scaling(**more):
    return declare("aws.autoscaling.Policy", autoscalingGroupName=Ref("fleet"), **more)


def alarm(namespace):
    return declare("aws.cloudwatch.MetricAlarm", namespace=namespace, alarmActions=[Ref("policy")])


def disk_key(principal):
    key = declare("aws.kms.Key", policy=document(Principal={"AWS": principal}, Action="kms:*"))
    return [key, template(**nest("blockDeviceMappings.ebs.kmsKeyId", Ref("key"))), fleet()]


add("fleet-sizes-are-in-order", lambda least: fleet(minSize=least), [2], {"3 to 2 hosts": 3})
add(
    "fleets-leave-their-size-to-the-scaler",
    lambda size: fleet(desiredCapacity=size),
    [None],
    {"resets the fleet": Each(0, 1)},
)
add(
    "gpu-fleets-do-not-rebalance",
    lambda suspended: gpu_fleet(vpcZoneIdentifiers=["a", "b"], suspendedProcesses=suspended),
    [["AZRebalance"]],
    {"Add AZRebalance": None},
)
add(
    "busy-gpu-hosts-are-not-scaled-in",
    lambda action: gpu_fleet(scaling(), declare("aws.iam.RolePolicy", policy=document(Action=action))),
    ["autoscaling:SetInstanceProtection"],
    {"can be scaled in": "s3:GetObject"},
)
ON_CPU = nest(
    "targetTrackingConfiguration.predefinedMetricSpecification.predefinedMetricType", "ASGAverageCPUUtilization"
)
add("empty-fleets-can-wake", lambda least: gpu_fleet(scaling(**ON_CPU), minSize=least), [1], {"own hosts' metrics": 0})
add(
    "empty-fleets-can-wake",
    lambda namespace: gpu_fleet(scaling(), alarm(namespace)),
    ["AWS/SQS"],
    {"own hosts' metrics": "CWAgent"},
)
add(
    "fleets-may-use-their-disk-key",
    disk_key,
    ["arn:aws:iam::1:role/x/AWSServiceRoleForAutoScaling"],
    {"may not use key": "arn:aws:iam::1:root"},
)
