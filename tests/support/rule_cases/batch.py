from support.policies import Cases, Each, Ref, declare, nest
from support.rule_cases.aws_hosts import efa
from support.rule_cases.parts import (
    RETRY_RECLAIMS,
    batch_job,
    box,
    ecs_job,
    encoded,
    fargate_pool,
    fleet,
    multi_node,
    pool,
    queue,
    same,
    task,
    template,
)

cases = Cases()
add, of = cases.add, cases.of
QUEUE = "aws.batch.JobQueue"
FARGATE = {"platformCapabilities": ["FARGATE"]}
SPOT = {"type": "SPOT", "allocationStrategy": "SPOT_PRICE_CAPACITY_OPTIMIZED"}
MULTIPART = 'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="B"\n\n--B\n\n#!/bin/sh\n--B--\n'


def launched(**more):
    return pool(launchTemplate={"launchTemplateId": Ref("template")} | more)


def lasting(seconds):
    return batch_job(timeout={"attemptDurationSeconds": seconds})


def retried(attempts, rules=None, **more):
    return batch_job(retryStrategy={"attempts": attempts, "evaluateOnExits": rules}, **more)


def imaged(image, name="g5.xlarge"):
    return pool(instanceTypes=[name], ec2Configurations=[{"imageType": image}])


add(
    "pool-settings-are-accepted",
    same,
    [pool(), pool(**SPOT), fargate_pool()],
    {
        "minVcpus is 100": pool(minVcpus=100),
        "only for spot pools": pool(**SPOT | {"type": "EC2"}),
        "needs spotIamFleetRole": pool(type="SPOT", allocationStrategy=None),
        "Fargate pool takes no": pool(type="FARGATE"),
    },
)
add(
    "pools-are-edited-in-place",
    same,
    [pool()],
    {
        "With BEST_FIT": pool(allocationStrategy="BEST_FIT"),
        "With a service role": pool(top={"serviceRole": "arn:mine"}),
    },
)
add(
    "replaced-pools-take-a-new-name",
    lambda name: pool(top={"name": name}),
    [None, "gpu-3fa9c01"],
    {"Use namePrefix": "gpu"},
)
add("pools-leave-their-size-to-batch", lambda size: pool(desiredVcpus=size), [None], {"desiredVcpus fights": 0})
add(
    "batch-images-are-current",
    imaged,
    ["ECS_AL2023_NVIDIA"],
    {"ECS_AL2_NVIDIA is retired": "ECS_AL2_NVIDIA", "ECS_AL2 is retired": "ECS_AL2"},
)
add(
    "batch-images-suit-their-hosts",
    same,
    [pool(), imaged("ECS_AL2023", "c7i.large")],
    {
        "has no driver": imaged("ECS_AL2023"),
        "doesn't support g5g": Each(imaged("ECS_AL2023_NVIDIA", "g5g"), pool(instanceTypes=["g5g.xlarge"])),
    },
)
add(
    "batch-user-data-is-multipart",
    lambda text: [template(userData=encoded(text)), launched()],
    [MULTIPART, ""],
    {"isn't MIME multipart": "#!/bin/sh"},
)
add(
    "batch-user-data-is-multipart",
    lambda name: [
        template(name="hosts", userData=encoded("#!/bin/sh")),
        pool(launchTemplate={"launchTemplateName": name}),
    ],
    ["others"],
    {"isn't MIME multipart": "hosts"},
)
VERSIONED = "launch-templates-are-named-by-version"
add(
    VERSIONED,
    lambda version: [template(), launched(version=version)],
    ["3", Ref("template")],
    {"computeResources.launchTemplate.version": Each("$Latest", "$Default", None)},
)
add(
    VERSIONED,
    lambda refresh: fleet(launchTemplate={"id": "lt-1", "version": "$Latest"}, instanceRefresh=refresh),
    [None],
    {"Set launchTemplate.version": {"strategy": "Rolling"}},
)

TOGETHER = "queues-have-pools-that-go-together"
add(
    TOGETHER,
    lambda build: [pool(), build("other"), queue("pool", "other")],
    [pool],
    {"both EC2 and Fargate": fargate_pool},
)
add(TOGETHER, lambda names: [*map(pool, names), queue(*names)], ["abc"], {"in a queue, not 4": "abcd"})
add("batch-quotas-are-kept", lambda count: [declare(QUEUE, f"queue{n}") for n in range(count)], [50], {"51 queues": 51})
CANCEL = {"reason": "MISCONFIGURATION:JOB_RESOURCE_REQUIREMENT", "maxTimeSeconds": 600}
of("queues-cancel-misconfigured-jobs", QUEUE, "jobStateTimeLimitActions", [[CANCEL]], {"Nothing cancels": None})
of(
    "queue-time-limits-are-accepted",
    QUEUE,
    "jobStateTimeLimitActions",
    [[CANCEL]],
    {
        "maxTimeSeconds is 60": [CANCEL | {"maxTimeSeconds": 60}],
        "no reason that Batch gives": [CANCEL | {"reason": "stuck"}],
    },
)
of(
    "shares-are-accepted",
    "aws.batch.SchedulingPolicy",
    "fairSharePolicy.shareDistributions",
    [[{"shareIdentifier": "vision"}]],
    {
        "share vision-team": [{"shareIdentifier": "vision-team"}],
        "weightFactor is 1000": [{"shareIdentifier": "vision", "weightFactor": 1000}],
    },
)
add(
    "fair-share-jobs-have-a-priority",
    lambda rank: [queue(schedulingPolicyArn="arn"), batch_job(schedulingPriority=rank)],
    [0],
    {"Set schedulingPriority": None},
)

add(
    "job-definitions-are-accepted",
    same,
    [batch_job(), lasting(60), retried(10)],
    {
        "timeout of 59 s": lasting(59),
        "attempts, not 11": retried(11),
        "exit rules, not 6": retried(2, RETRY_RECLAIMS * 3),
        "of 24,576 allowed": batch_job(box(command=["x" * 25000])),
        "4 MiB or more": batch_job(box(memory=0)),
    },
)
OLD_FIELDS = {"image": "train:1", "vcpus": 4, "memory": 16384}
add("job-definitions-use-current-fields", batch_job, [box()], {"vcpus and containerProperties.memory": OLD_FIELDS})
FITS = "jobs-fit-a-host"
add(
    FITS,
    lambda job: [pool(), queue(), job],
    [batch_job(), ecs_job(box(2, 7000), box(2, 7000, 0))],
    {
        "1 GPU, 4 vCPUs and 16384 MiB": batch_job(box(memory=16384)),
        "has 2 GPUs": batch_job(box(gpus=2)),
        "g5.xlarge has 4 vCPUs": batch_job(box(vcpus=8)),
        "0 GPUs, 4 vCPUs and 16384 MiB": batch_job(OLD_FIELDS),
        "4 vCPUs and 16000 MiB": ecs_job(box(2, 8000), box(2, 8000, 0)),
        "names g5.2xlarge": multi_node(box(instanceType="g5.2xlarge")),
        "needs a Fargate pool": batch_job(**FARGATE),
    },
)
add(FITS, lambda gpus: [pool(instanceTypes=["g5"]), batch_job(box(gpus=gpus))], [8], {"has 9 GPUs": 9})
add(
    FITS,
    lambda name: [pool(instanceTypes=[name, "r7i.16xlarge"]), batch_job(box(memory=100000))],
    ["g5.16xlarge"],
    {"100000 MiB: g5.xlarge": "g5.xlarge"},
)
add(
    FITS,
    lambda name: [
        pool(),
        pool("big", instanceTypes=["p4d"]),
        queue(),
        queue("big", name="large"),
        batch_job(box(gpus=8), tags={"queue": name}),
    ],
    ["large", None],
    {"has 8 GPUs": "queue"},
)
add(FITS, lambda queues: [pool(), *queues, batch_job(**FARGATE)], [[]], {"needs a Fargate pool": [queue()]})
RETRIED = "spot-jobs-are-retried"
add(
    RETRIED,
    lambda job: [pool(**SPOT), queue(), job],
    [retried(3), retried(3, RETRY_RECLAIMS)],
    {
        "has one attempt": Each(batch_job(), retried(1, RETRY_RECLAIMS)),
        "evaluateOnExits[0] gives up": retried(3, RETRY_RECLAIMS[::-1]),
    },
)
add(
    RETRIED,
    lambda kind: [fargate_pool(type=kind), queue(), retried(3, RETRY_RECLAIMS, **FARGATE)],
    ["FARGATE"],
    {"Your Spot Task": "FARGATE_SPOT"},
)
add("retries-end-with-an-exit", lambda kind: retried(3, type=kind), ["multinode"], {"Every failure": "container"})
add(
    "retries-end-with-an-exit",
    lambda rules: retried(3, rules),
    [RETRY_RECLAIMS],
    {"Every failure": Each(None, RETRY_RECLAIMS[:1])},
)
add(
    "pool-updates-wait-for-jobs",
    lambda policy: [pool(top={"updatePolicy": policy}), queue(), lasting(12 * 3600)],
    [{"jobExecutionTimeoutMinutes": 360}],
    {"after 30 minutes": None, "at once": {"jobExecutionTimeoutMinutes": 360, "terminateJobsOnUpdate": True}},
)
add(
    "pool-updates-wait-for-jobs",
    lambda strategy: [pool(allocationStrategy=strategy), queue(), lasting(12 * 3600)],
    ["BEST_FIT"],
    {"after 30 minutes": "BEST_FIT_PROGRESSIVE"},
)
add("jobs-end-within-the-update-grace", lasting, [6 * 3600], {"may run for 21,601 seconds": 6 * 3600 + 1})

add(
    "node-ranges-cover-every-node",
    same,
    [multi_node(), multi_node(target="0:1")],
    {"holds node 1": multi_node(target="0"), "mainNode is 2": multi_node(mainNode=2)},
)
add("multi-node-jobs-avoid-spot", lambda more: [pool(**more), queue(), multi_node()], [{}], {"is spot": SPOT})
add(
    "multi-node-jobs-fit-their-pool",
    lambda vcpus: [pool(maxVcpus=vcpus), queue(), multi_node()],
    [8],
    {"needs 2 hosts": 4},
)
add(
    "torchrun-is-told-its-peers",
    lambda words: multi_node(box(command=words)),
    [["launch.sh"]],
    {"told its peers": ["torchrun", "train.py"]},
)
add(
    "nccl-is-told-its-interface",
    lambda name: multi_node(box(environment=[{"name": name}])),
    ["NCCL_SOCKET_IFNAME"],
    {"NCCL_SOCKET_IFNAME": "NCCL_DEBUG"},
)
add(
    "efa-reaches-the-container",
    lambda path: [efa(), launched(), multi_node(box(**nest("linuxParameters.devices", [{"hostPath": path}])))],
    ["/dev/infiniband/uverbs0"],
    {"Add /dev/infiniband": "/dev/fuse"},
)

SIZES = "fargate-sizes-are-offered"
add(
    SIZES,
    lambda size: task(cpu=size[0], memory=size[1]),
    [("256", "2048"), ("1 vCPU", "2 GB")],
    {"not 4Gi": ("256", "4096"), "not 1Gi": ("1 vcpu", "1GB")},
)
add(SIZES, lambda memory: batch_job(box(0.5, memory, 0), **FARGATE), [1024], {"not 0.5Gi": 512})
add(SIZES, lambda memory: task({"memory": memory}), [512], {"more than the task has": 1024})
for holder in (task, lambda container: batch_job(container, **FARGATE)):
    add(
        "fargate-gets-no-gpu-work",
        lambda gpus, holder=holder: holder(box(gpus=gpus)),
        [0],
        {"asks Fargate for a GPU": 1},
    )
add(
    "fargate-settings-are-supported",
    same,
    [task(), batch_job(box(executionRoleArn="arn"), **FARGATE)],
    {
        "networkMode awsvpc": task(networkMode=None),
        "sharedMemorySize": task(nest("linuxParameters.sharedMemorySize", 512)),
        "needs an execution role": batch_job(**FARGATE),
        "sizeInGib is 500": task(ephemeralStorage={"sizeInGib": 500}),
    },
)
for rule, gpus in (("multi-gpu-containers-have-shared-memory", 4), ("data-loaders-have-shared-memory", 1)):
    add(
        rule,
        lambda size, gpus=gpus: batch_job(box(gpus=gpus, linuxParameters={"sharedMemorySize": size})),
        [4096],
        {"Set linuxParameters.sharedMemorySize": Each(64, None)},
    )
