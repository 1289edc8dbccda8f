import json

from support.policies import Cases, Each, Ref, declare
from support.rule_cases.parts import (
    IMAGE,
    INSTANCE,
    TEMPLATE,
    VOLUME,
    batch_job,
    box,
    document,
    encoded,
    fargate_pool,
    fleet,
    group,
    mixed,
    multi_node,
    node_group,
    pool,
    queue,
    same,
    service,
    subnet,
    task,
    tcp,
    template,
)

cases = Cases()
add, of, changes = cases.add, cases.of, cases.changes
FARGATE = {"platformCapabilities": ["FARGATE"]}
IN_POOL, IN_GROUP = (
    {"launchTemplate": {"launchTemplateId": Ref("template")}},
    {"launchTemplate": {"id": Ref("template")}},
)
SPOT = {"marketType": "spot"}


def job_of(**change):
    return batch_job(box(**change))


def task_of(*others, top=None, **change):
    first = {"name": "main", "image": IMAGE} | change
    given = task(**top or {})
    return declare(given.kind, **given.inputs | {"containerDefinitions": json.dumps([first, *others])})


def waits(name, condition):
    return {"dependsOn": [{"containerName": name, "condition": condition}]}


def need(kind, value):
    return {"resourceRequirements": [{"type": kind, "value": value}]}


TAKES = "values-are-ones-that-aws-takes"
of(
    TAKES,
    "aws.eks.NodeGroup",
    "amiType",
    ["AL2023_x86_64_NVIDIA"],
    {"AL2023_x86_64_NEURON, AL2023_x86_64_NVIDIA.": "AL2023_x86_64_GPU", "one such as AL2_x86_64,": "ubuntu"},
)
of(TAKES, "aws.eks.NodeGroup", "taints.effect", ["NO_SCHEDULE"], {"is NoSchedule": "NoSchedule"})
of(TAKES, "aws.iam.Role", "maxSessionDuration", [43200], {"3600 or more": 900, "43200 at most": 86400})
changes(
    "definitions-have-the-form-that-aws-reads",
    job_of,
    {
        "environment must be a list": {"environment": {"A": "b"}},
        "environment[0].value has the wrong type": {"environment": [{"name": "A", "value": 1}]},
        "command must be a list": {"command": "python train.py"},
        "sharedMemorySize has the wrong type": {"linuxParameters": {"sharedMemorySize": "4g"}},
        "has no valueFrom": {"secrets": [{"name": "A"}]},
        "resourceRequirements[0].value has the wrong type": need("GPU", 1),
        "type is CPU": need("CPU", "1"),
    },
    right=[{"Command": ["python"]}, {"zzQuux": 1}],
)
changes(
    "definitions-have-no-key-that-is-dropped",
    job_of,
    {
        "Move it into linuxParameters": {"sharedMemorySize": 4096},
        'Write "environment"': {"enviroment": [{"name": "A", "value": "b"}]},
        "entryPoint, so it would be dropped. It belongs to another": {"entryPoint": ["python"]},
    },
    right=[{"Command": ["python"]}, {"zzQuux": 1}],
)
add(
    "pools-take-types-that-batch-runs",
    lambda name: pool(instanceTypes=[name]),
    ["m6i", "trn1"],
    {"t3.xlarge is one": "t3.xlarge", "t4g is one": "t4g"},
)
PLACED = {"subnets": ["subnet-0a"], "securityGroupIds": ["sg-0a"]}
changes(
    "pools-say-where-their-hosts-go",
    lambda build=pool, **change: build(**PLACED | change),
    {
        "no subnets": {"subnets": None},
        "no security group": {"securityGroupIds": None},
        "no types": {"instanceTypes": None},
        "5 securityGroupIds at most": {"build": fargate_pool, "securityGroupIds": ["sg-0a"] * 6},
    },
    right=[{"securityGroupIds": None, "launchTemplate": {"launchTemplateId": "lt-0a"}}],
)
changes(
    "pool-settings-suit-their-capacity",
    lambda build=pool, **change: build(**change),
    {
        "no computeResources.tags": {"build": fargate_pool, "tags": {"a": "b"}},
        "bidPercentage is 120": {"bidPercentage": 120},
        "sizes contradict": {"desiredVcpus": 200},
        "an id and a name": {"launchTemplate": {"launchTemplateId": "lt-0a", "launchTemplateName": "a"}},
        "another orchestrator": {"ec2Configurations": [{"imageType": "EKS_AL2023"}]},
        "EKS can't allocate by BEST_FIT": {
            "allocationStrategy": None,
            "top": {"eksConfiguration": {"kubernetesNamespace": "a"}},
        },
    },
    right=[{"build": fargate_pool, "minVcpus": 0}],
)
of("pools-and-queues-are-enabled", "aws.batch.JobQueue", "state", ["ENABLED"], {"is disabled": "DISABLED"})
add(
    "queues-order-pools-of-one-architecture",
    lambda name: [queue("pool", "other"), pool(), pool("other", instanceTypes=[name])],
    ["m6i.large"],
    {"both Arm and x86": "m7g.large"},
)
of(
    "queues-order-pools-of-one-architecture",
    "aws.batch.JobQueue",
    "computeEnvironmentOrders",
    [],
    {"the same order": [{"order": 1}] * 2},
)
add("jobs-fit-under-their-pools-ceiling", lambda most: [batch_job(), pool(maxVcpus=most)], [4], {"pools stop at 2": 2})
changes(
    "job-requirements-are-accepted",
    lambda top=None, **change: batch_job(box() | change, **top or {}),
    {
        "GPU twice": {"resourceRequirements": [{"type": "GPU", "value": "1"}] * 2},
        "is 0.5.": need("VCPU", "0.5"),
        "is 16GB": need("MEMORY", "16GB"),
        "is 0. Give": need("GPU", "0"),
        "Only a job on Fargate": {"networkConfiguration": {"assignPublicIp": "ENABLED"}},
        "Only a multi-node job": {"instanceType": "g5.xlarge"},
        "has no image": {"image": None},
        "variable AWS_BATCH_X": {"environment": [{"name": "AWS_BATCH_X"}]},
    },
    right=[need("VCPU", "0.5") | {"top": FARGATE}],
)
add(
    "job-types-match-their-properties",
    same,
    [batch_job(), multi_node()],
    {
        "takes just nodeProperties": batch_job(type="multinode"),
        "has no containers": batch_job(containerProperties=None),
    },
)
add(
    "exit-rules-are-accepted",
    lambda condition: batch_job(retryStrategy={"evaluateOnExits": [{"action": "RETRY"} | condition]}),
    [{"onStatusReason": "Host EC2*"}, {"onExitCode": "137"}],
    {"has no condition": {}, "is *Timeout*": {"onReason": "*Timeout*"}, "is 1,2": {"onExitCode": "1,2"}},
)

changes(
    "tasks-name-their-containers",
    lambda other=None, **change: task_of(other or {"name": "side", "essential": False}, **change),
    {
        "no name, or another's": {"other": {"name": "main"}},
        "No container is essential": {"essential": False},
        "waits for x,": waits("x", "START"),
        "no health check": waits("side", "HEALTHY"),
        "essential container to end": waits("side", "SUCCESS") | {"other": {"name": "side"}},
    },
    right=[waits("side", "SUCCESS")],
)
changes(
    "tasks-say-how-much-memory-they-need",
    task_of,
    {
        "has no memory": {"top": {"memory": None}},
        "reserves more memory": {"memory": 128, "memoryReservation": 256},
        "more memory than its task": {"memory": 1024},
        "more CPU than the task": {"cpu": 1024},
    },
    right=[{"top": {"memory": "2 GB", "cpu": "1 vCPU"}, "memory": 1024}],
)
changes(
    "containers-suit-their-network-mode",
    task_of,
    {
        "no containerDefinitions[0].hostname": {"hostname": "a"},
        "one port to another": {"portMappings": [{"containerPort": 80, "hostPort": 8080}]},
        "80 is mapped twice": {"portMappings": [{"containerPort": 80}] * 2},
    },
    right=[{"hostname": "a", "top": {"networkMode": "bridge"}}],
)
add(
    "mount-points-name-their-volumes",
    lambda mount: job_of(
        volumes=[{"name": "data"}], mountPoints=[{"sourceVolume": "data", "containerPath": "/data"} | mount]
    ),
    [{}],
    {"efs, which is no volume": {"sourceVolume": "efs"}, "containerPath is data": {"containerPath": "data"}},
)
changes(
    "container-options-are-accepted",
    task_of,
    {
        "lacks awslogs-stream-prefix": {
            "logConfiguration": {"logDriver": "awslogs", "options": {"awslogs-group": "a", "awslogs-region": "b"}}
        },
        "sends to FireLens": {"logConfiguration": {"logDriver": "awsfirelens"}},
        "both a secret and a plain": {"environment": [{"name": "A"}], "secrets": [{"name": "A"}]},
        "Start it with CMD": {"healthCheck": {"command": ["curl", "localhost"]}},
        "startPeriod is 600": {"healthCheck": {"command": ["CMD", "true"], "startPeriod": 600}},
    },
    right=[{"healthCheck": {"command": ["CMD", "true"]}}],
)
changes(
    "fargate-containers-need-no-host",
    lambda top=FARGATE, **change: batch_job(box(**change), **top),
    {
        "host.sourcePath": {"volumes": [{"host": {"sourcePath": "/fsx"}}]},
        "containerProperties.privileged": {"privileged": True},
        "no log driver json-file": {"logConfiguration": {"logDriver": "json-file"}},
        "stopTimeout is 300": {"stopTimeout": 300},
    },
    right=[{"top": {}, "volumes": [{"host": {"sourcePath": "/fsx"}}]}],
)
add(
    "log-groups-exist",
    lambda name: [
        job_of(logConfiguration={"options": {"awslogs-group": name}}),
        declare("aws.cloudwatch.LogGroup", name="/ml/jobs"),
    ],
    ["/ml/jobs", "/aws/batch/job"],
    {"no log group /ml/job.": "/ml/job"},
)
changes(
    "service-settings-go-together",
    service,
    {
        "a launchType and": {"capacityProviderStrategies": [{"capacityProvider": "FARGATE", "weight": 1}]},
        "the weight 0": {
            "capacityProviderStrategies": [{"capacityProvider": "FARGATE"}, {"capacityProvider": "FARGATE_SPOT"}],
            "launchType": None,
        },
        "no orderedPlacementStrategies": {"orderedPlacementStrategies": [{"type": "spread"}]},
        "run a DAEMON": {"schedulingStrategy": "DAEMON"},
        "needs subnets": {"networkConfiguration": None},
        "public address": {"launchType": "EC2", "networkConfiguration": {"assignPublicIp": True}},
    },
)
changes(
    "services-suit-their-task",
    lambda top=None, port=80, target="ip", **change: [
        service(
            loadBalancers=[{"targetGroupArn": Ref("targetgroup"), "containerName": "main", "containerPort": port}],
            **change,
        ),
        task_of(top=top, portMappings=[{"containerPort": 80}]),
        declare("aws.lb.TargetGroup", targetType=target),
    ],
    {
        "networkConfiguration exactly when": {"networkConfiguration": None},
        "can't run on Fargate": {"top": {"cpu": None}},
        "takes no iamRole": {"iamRole": "mine"},
        "maps port 8080": {"port": 8080},
        "targetType to ip": {"target": None},
    },
)


def provider(**settings):
    return declare(
        "aws.ecs.CapacityProvider", autoScalingGroupProvider={"autoScalingGroupArn": Ref("fleet")} | settings
    )


add(
    "capacity-providers-can-protect-hosts",
    lambda protects: [provider(managedTerminationProtection="ENABLED"), fleet(protectFromScaleIn=protects)],
    [True],
    {"doesn't protect its new hosts": None},
)
add(
    "ecs-hosts-are-told-their-cluster",
    lambda script: [provider(), fleet(), template(userData=script)],
    [encoded("ECS_CLUSTER=a")],
    {"names no cluster": None},
)
changes(
    "service-tasks-fit-a-host",
    lambda **change: [
        service(capacityProviderStrategies=[{"capacityProvider": Ref("capacityprovider")}]),
        *(task_of(**change), provider(), fleet(), template(instanceType="g5.xlarge")),
    ],
    {"16384 MiB": {"top": {"memory": "16384"}}, "2 GPUs": need("GPU", "2")},
)

changes(
    "template-networks-are-accepted",
    lambda first=None, second=None, **change: template(
        networkInterfaces=[first or {"interfaceType": "efa"}, second or {"deviceIndex": 1}], **change
    ),
    {
        "groups go on each interface": {"vpcSecurityGroupIds": ["sg-0a"]},
        "no public address": {"first": {"associatePublicIpAddress": "true"}},
        "same card and device": {"second": {"deviceIndex": 0}},
        "efa-only has none": {"first": {"interfaceType": "efa-only"}},
    },
)
RESERVED = {"capacityReservationSpecification": {"capacityReservationTarget": {"capacityReservationId": "cr-0a"}}}
changes(
    "markets-and-reservations-agree",
    lambda market=SPOT, **change: template(instanceMarketOptions=market, **change),
    {
        "can't use a reservation": RESERVED,
        "names no Capacity Block": {"market": {"marketType": "capacity-block"}},
        "persistent spot request": {"market": SPOT | {"spotOptions": {"instanceInterruptionBehavior": "stop"}}},
    },
    right=[RESERVED | {"market": {"marketType": "capacity-block"}}],
)
changes(
    "instance-settings-are-accepted",
    lambda **change: declare(
        INSTANCE, **{"ami": "ami-0a", "instanceType": "g5.xlarge", "subnetId": "subnet-0a"} | change
    ),
    {
        "has no ami": {"ami": None},
        "securityGroups takes names": {"securityGroups": ["trainers"]},
        "decides subnetId": {"primaryNetworkInterface": {"networkInterfaceId": "eni-0a"}},
    },
)
MIX = mixed("g5.xlarge")
SHARES = {"onDemandPercentageAboveBaseCapacity": 0, "spotAllocationStrategy": "capacity-optimized"}


def shared(**shares):
    return MIX | {"mixedInstancesPolicy": MIX["mixedInstancesPolicy"] | {"instancesDistribution": SHARES | shares}}


changes(
    "fleet-settings-are-accepted",
    lambda **change: fleet(**{"vpcZoneIdentifiers": ["subnet-0a"]} | change),
    {
        "one of launchTemplate": {"launchTemplate": None},
        "one of vpcZoneIdentifiers": {"vpcZoneIdentifiers": None},
        "maxInstanceLifetime is 3600": {"maxInstanceLifetime": 3600},
        "listed twice": mixed("g5.xlarge", "g5.xlarge"),
        "Only some types": mixed("g5.xlarge", {"instanceType": "g5.12xlarge", "weightedCapacity": "4"}),
        "spotInstancePools goes only": shared(spotInstancePools=2),
        "warm pool": shared() | {"warmPool": {"minSize": 1}},
    },
    right=[shared()],
)
changes(
    "templates-suit-the-group-that-uses-them",
    lambda user=None, **change: [
        user or fleet(vpcZoneIdentifiers=["subnet-0a"]),
        template(**{"imageId": "ami-0a", "instanceType": "g5.xlarge"} | change),
    ],
    {
        "which the group decides": Each(
            {"user": fleet(**MIX), "instanceMarketOptions": SPOT},
            {"user": node_group(**IN_GROUP), "instanceMarketOptions": SPOT},
        ),
        "spot hosts that stop": {"instanceMarketOptions": SPOT | {"spotOptions": {"spotInstanceType": "persistent"}}},
        "names its groups": {"securityGroupNames": ["trainers"]},
    },
    right=[{"instanceMarketOptions": SPOT}],
)
add(
    "templates-say-what-their-group-does-not",
    same,
    [[fleet(), template(imageId="ami-0a", instanceType="g5.xlarge")], [pool(**IN_POOL | PLACED), template()]],
    {
        "no instanceType": [fleet(), template(imageId="ami-0a")],
        "no imageId": [fleet(), template(instanceType="g5.xlarge")],
        "has interfaces": [pool(**IN_POOL | PLACED), template(networkInterfaces=[{"interfaceType": "efa"}])],
    },
)
changes(
    "cluster-placement-has-one-zone",
    lambda zone="a", name="g5.xlarge": [
        fleet(placementGroup=Ref("placementgroup"), vpcZoneIdentifiers=[Ref("subnet"), Ref("second")]),
        *(template(instanceType=name), subnet(), subnet("second", zone)),
        declare("aws.ec2.PlacementGroup", strategy="cluster"),
    ],
    {"the hosts in 2": {"zone": "b"}, "t3.large can't": {"name": "t3.large"}},
)


def with_disk(size=30, device="/dev/xvda", **change):
    return [
        pool(**IN_POOL),
        template(blockDeviceMappings=[{"deviceName": device, "ebs": {"volumeSize": size}}], **change),
    ]


changes(
    "root-disks-hold-their-image",
    with_disk,
    {"has 22 GiB": {"size": 22}},
    right=[{"size": 22, "imageId": "ami-0a"}, {"size": 22, "device": "/dev/sdf"}],
)
changes(
    "root-disks-are-named-as-the-image-does",
    with_disk,
    {"maps /dev/sda1": {"device": "/dev/sda1"}, "maps /dev/xvdcz": {"device": "/dev/xvdcz"}},
)
add(
    "public-images-suit-their-hosts",
    lambda path: [
        fleet(),
        template(instanceType="g5.xlarge", imageId=f"resolve:ssm:/aws/service/ecs/optimized-ami/{path}"),
    ],
    ["amazon-linux-2023/gpu/recommended/image_id"],
    {
        "has no driver": "amazon-linux-2023/recommended/image_id",
        "is x86_64, and its image isn't": "amazon-linux-2023/arm64/recommended/image_id",
    },
)
of(
    "user-data-says-what-it-is",
    TEMPLATE,
    "userData",
    list(map(encoded, ("#!/bin/sh\nls", "#cloud-config\n", "MIME-Version: 1.0\n", "[settings.ecs]\n"))),
    {
        "starts with white space": encoded("\n  #!/bin/sh\nls"),
        "would not be run": encoded("echo ECS_CLUSTER=a"),
        "encoded twice": encoded(encoded("#!/bin/sh\nls")),
    },
)
changes(
    "volume-settings-go-together",
    lambda **change: declare(VOLUME, **{"size": 10} | change),
    {
        "has no size": {"size": None},
        "a key and isn't encrypted": {"kmsKeyId": Ref("key")},
        "Multi-Attach": {"multiAttachEnabled": True},
    },
)
of(
    "device-names-are-accepted",
    "aws.ec2.VolumeAttachment",
    "deviceName",
    ["/dev/sdf", "xvdh"],
    {"is /dev/nvme1n1": "/dev/nvme1n1", "is /data": "/data"},
)
add(
    "disks-are-declared-one-way",
    lambda disks: [
        declare(INSTANCE, ebsBlockDevices=disks),
        declare("aws.ec2.VolumeAttachment", instanceId=Ref("instance")),
    ],
    [None],
    {"undo each other": [{"deviceName": "/dev/sdf"}]},
)
of(
    "scaling-settings-are-accepted",
    "aws.autoscaling.Schedule",
    "recurrence",
    ["0 8 * * 1-5"],
    {"five fields": "cron(0 8 * * ? *)"},
)
changes(
    "scaling-settings-are-accepted",
    lambda **change: declare(
        "aws.autoscaling.Policy",
        **{"policyType": "StepScaling", "stepAdjustments": [{"scalingAdjustment": 1}]} | change,
    ),
    {"stepAdjustments and the policyType": {"policyType": None}, "takes cooldown": {"cooldown": 60}},
)
add(
    "managed-groups-may-use-their-disk-key",
    lambda caller: [
        pool(**IN_POOL),
        template(blockDeviceMappings=[{"ebs": {"kmsKeyId": Ref("key")}}]),
        declare("aws.kms.Key", policy=document(Principal={"AWS": caller}, Action="kms:*")),
    ],
    ["arn:aws:iam::1:role/AWSServiceRoleForAutoScaling"],
    {"may not use key": "arn:aws:iam::1:root"},
)

changes(
    "node-images-suit-their-hosts",
    node_group,
    {
        "GPUs of g6.xlarge": Each({"amiType": "AL2023_x86_64_STANDARD"}, {"amiType": None}),
        "g5g.xlarge is arm64": {"instanceTypes": ["g5g.xlarge"]},
        "chips of trn1.2xlarge": {"instanceTypes": ["trn1.2xlarge"]},
        "after Kubernetes 1.32": {"amiType": "AL2_x86_64_GPU", "version": "1.33"},
    },
    right=[{"amiType": "AL2_x86_64_GPU", "version": "1.32"}, {"amiType": None, "launchTemplate": {"id": "lt-0a"}}],
)
changes(
    "node-group-settings-are-accepted",
    node_group,
    {
        "sizes contradict": {"scalingConfig": {"minSize": 1, "desiredSize": 0, "maxSize": 2}},
        "label node-role.kubernetes.io/gpu": {"labels": {"node-role.kubernetes.io/gpu": "true"}},
        "a number and a percentage": {"updateConfig": {"maxUnavailable": 1, "maxUnavailablePercentage": 10}},
        "takes no diskSize": IN_GROUP | {"diskSize": 100},
        "Capacity Block needs": {"capacityType": "CAPACITY_BLOCK"},
    },
    right=[{"labels": {"k8s.amazonaws.com/accelerator": "l4"}}],
)


def on_template(group=None, **change):
    return [node_group(**IN_GROUP | (group or {})), template(**change)]


BOOTSTRAP = encoded("#!/bin/sh\n/etc/eks/bootstrap.sh training")
changes(
    "node-templates-leave-eks-its-part",
    on_template,
    {
        "sets iamInstanceProfile": {"iamInstanceProfile": {"name": "a"}},
        "sets networkInterfaces[0].subnetId": {"networkInterfaces": [{"subnetId": "subnet-0a"}]},
        "both name types": {"instanceType": "g6.xlarge"},
        "takes no amiType": {"imageId": "ami-0a"},
        "isn't MIME multipart": {"userData": BOOTSTRAP},
    },
    right=[{"imageId": "ami-0a", "userData": BOOTSTRAP, "group": {"amiType": None}}],
)
changes(
    "nodes-are-told-to-join",
    on_template,
    {"no user data": {"imageId": "ami-0a"}, "runs bootstrap.sh": {"userData": BOOTSTRAP}},
)
add(
    "nodes-keep-the-clusters-group",
    lambda ingress: [
        *on_template({"clusterName": Ref("cluster")}, vpcSecurityGroupIds=[Ref("group")]),
        group(ingress=ingress),
        declare("aws.eks.Cluster"),
    ],
    [[tcp(10250, cidrBlocks=["10.0.0.0/8"])]],
    {"can't reach the nodes": [tcp(22)]},
)
of(
    "clusters-have-an-endpoint",
    "aws.eks.Cluster",
    "vpcConfig.endpointPublicAccess",
    [None],
    {"neither endpoint": False},
)
of(
    "nodes-reach-the-control-plane",
    "aws.eks.Cluster",
    "vpcConfig.publicAccessCidrs",
    [None],
    {"Only the listed ranges": ["203.0.113.0/24"]},
)
of(TAKES, TEMPLATE, "blockDeviceMappings.ebs.volumeType", ["gp3"], {"st1, gp3": "ssd"})
WORDS = "fixed-words-are-spelt-right"
of(
    WORDS,
    "aws.autoscaling.Group",
    "launchTemplate.version",
    ["3", "$Latest"],
    {"is $$Latest": "$$Latest", "is latest": "latest"},
)
of(WORDS, "aws.autoscaling.Group", "suspendedProcesses", [["AZRebalance"]], {"is AzRebalance": ["AzRebalance"]})
of(
    WORDS,
    "aws.efs.AccessPoint",
    "rootDirectory.path",
    ["/", "/teams/vision"],
    {"is teams": "teams", "is /teams/": "/teams/"},
)
of(WORDS, "gcp.container.NodePool", "nodeConfig.maxRunDuration", ["3600s"], {"is 1h": "1h"})
of(
    "machine-types-exist",
    INSTANCE,
    "instanceType",
    ["g5.xlarge", "z9.huge"],
    {"from: g5.xlarge,": "g5.large"},
)
of(
    "machine-types-exist",
    "gcp.compute.Instance",
    "machineType",
    ["g2-standard-4", "e2-medium", "g2-custom-4-19456"],
    {"g2-standard-2. Choose from: g2-standard-4,": "g2-standard-2"},
)
add(
    "templates-suit-the-group-that-uses-them", same, [], {"names its groups": on_template(securityGroupNames=["nodes"])}
)
add(
    "jobs-fit-under-their-pools-ceiling",
    lambda strategy: [batch_job(), pool(maxVcpus=8, instanceTypes=["p4d.24xlarge"], allocationStrategy=strategy)],
    ["BEST_FIT_PROGRESSIVE"],
    {"never passes maxVcpus": None},
)
changes(
    "node-group-settings-are-accepted",
    node_group,
    {"diskSize is 10": {"diskSize": 10}, "taint gpu=true": {"taints": [{"key": "gpu=true"}]}},
)
of(
    "disk-mappings-are-accepted",
    TEMPLATE,
    "blockDeviceMappings",
    [[{"deviceName": "/dev/xvda", "ebs": {"encrypted": "true"}}]],
    {
        "no deviceName": [{"ebs": {"volumeSize": 10}}],
        "has no size": [{"deviceName": "/dev/sdf", "ebs": {"encrypted": "true"}}],
        "boot from st1": [{"deviceName": "/dev/xvda", "ebs": {"volumeType": "st1"}}],
    },
)
TAGS_SHOWN = {"metadataOptions": {"instanceMetadataTags": "enabled"}}
changes(
    "hosts-ask-only-for-what-their-type-has",
    lambda **change: template(instanceType="g5.xlarge", **change),
    {
        "can't hibernate": {"hibernationOptions": {"configured": True}},
        'tag "Cost Center"': TAGS_SHOWN
        | {"tagSpecifications": [{"resourceType": "instance", "tags": {"Cost Center": "a"}}]},
    },
    right=[TAGS_SHOWN],
)
changes(
    "agents-reach-their-hosts-metadata",
    on_template,
    {"no metadata service": {"metadataOptions": {"httpEndpoint": "disabled"}}},
)
changes(
    "hosts-start-where-they-are-told",
    lambda zone="us-west-2a", reserved="g5.xlarge", **change: [
        declare(
            INSTANCE,
            subnetId=Ref("subnet"),
            instanceType="g5.xlarge",
            capacityReservationSpecification={
                "capacityReservationTarget": {"capacityReservationId": Ref("capacityreservation")}
            },
            **change,
        ),
        subnet(),
        declare("aws.ec2.CapacityReservation", availabilityZone=zone, instanceType=reserved),
    ],
    {
        "placed in us-west-2b": {"availabilityZone": "us-west-2b"},
        "is in us-west-2b": {"zone": "us-west-2b"},
        "holds g6.xlarge": {"reserved": "g6.xlarge"},
    },
)
of(
    "boot-scripts-do-not-wait-for-ecs",
    INSTANCE,
    "userData",
    ["systemctl restart ecs --no-block", "# systemctl start ecs"],
    {"waits for the ECS agent": "sudo systemctl restart ecs"},
)
add(
    "batch-hosts-keep-their-agents-settings",
    lambda script: [pool(**IN_POOL), template(userData=encoded(script))],
    ["echo A=1 >> /etc/ecs/ecs.config"],
    {
        "replaces Batch's settings": Each(
            "echo A=1 > /etc/ecs/ecs.config", "echo ECS_CLUSTER=mine >> /etc/ecs/ecs.config"
        )
    },
)
of(
    "boot-scripts-mount-what-they-can",
    INSTANCE,
    "userData",
    ["dnf install lustre-client\nmount -t lustre a /b", "echo 'fs-0a:/ /a efs tls,_netdev 0 0' >> /etc/fstab"],
    {
        "Windows line ends": "#!/bin/sh\r\nls",
        "installs no client": "mount -t lustre a /b",
        "option _netdev": "echo 'fs-0a:/ /a efs tls 0 0' >> /etc/fstab",
    },
)
add(
    "clusters-admit-what-joins-them",
    lambda version: [
        node_group(clusterName=Ref("cluster"), version=version),
        declare("aws.eks.Cluster", version="1.33"),
    ],
    ["1.33", None],
    {"nodes have 1.34": "1.34"},
)
add(
    "clusters-admit-what-joins-them",
    lambda mode: [
        declare("aws.eks.AccessEntry", clusterName=Ref("cluster")),
        declare("aws.eks.Cluster", accessConfig={"authenticationMode": mode}),
    ],
    ["API"],
    {"no access entries": None},
)
