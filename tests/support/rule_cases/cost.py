import json

from support.policies import Cases, Each, Ref, declare
from support.rule_cases.parts import (
    BUCKET,
    CLUSTER,
    FLEET,
    INSTANCE,
    VOLUME,
    batch_job,
    cluster,
    fargate_pool,
    fleet,
    gpu,
    job,
    mixed,
    node_pool,
    pod,
    pool,
    same,
    template,
)

cases = Cases()
add, of = cases.add, cases.of
CEILING, GPUS, ZERO = "cost-stays-under-the-ceiling", "gpus-stay-under-the-ceiling", "gpu-capacity-reaches-zero"
P5 = "p5.48xlarge"
# The cost itself would change with each refresh of the prices.
ABOVE = "above its ceiling of $250.00"

add(CEILING, lambda most: [template(instanceType=P5), fleet(maxSize=most)], [1], {ABOVE: 200})
add(CEILING, lambda name: [template(), fleet(maxSize=20, **mixed("g5.xlarge", name))], ["g6.xlarge"], {ABOVE: P5})
add(
    CEILING,
    lambda weight: [template(), fleet(maxSize=16, **mixed({"instanceType": P5, "weightedCapacity": weight}))],
    ["8"],
    {ABOVE: "1"},
)
add(CEILING, lambda vcpus: pool(instanceTypes=["p4d"], maxVcpus=vcpus), [96], {ABOVE: 9600})
add(CEILING, lambda vcpus: fargate_pool(maxVcpus=vcpus), [256], {ABOVE: 100_000})
add(CEILING, lambda count: [declare(INSTANCE, f"host{n}", instanceType=P5) for n in range(count)], [1], {ABOVE: 10})
add(CEILING, lambda most: node_pool("a2-highgpu-8g", autoscaling={"maxNodeCount": most}), [1], {ABOVE: 4})
add(
    CEILING,
    lambda count: node_pool("n1-standard-8", gpu("nvidia-tesla-v100", count)),
    [1],
    {"ceiling of $20.00": 8},
    {"maxUsdPerHour": 20},
)
add(
    CEILING,
    lambda iops: declare(VOLUME, type="io2", size=500, iops=iops),
    [1000],
    {"ceiling of $1.00": 200_000},
    {"maxUsdPerHour": 1},
)
add(
    CEILING,
    lambda name: declare("gcp.compute.Instance", machineType=name, zone="us-central1-a"),
    ["n2-standard-8"],
    {"ceiling of $1.00": "a2-highgpu-8g"},
    {"maxUsdPerHour": 1},
)
add(
    GPUS,
    lambda strategy: pool(maxVcpus=32, allocationStrategy=strategy),
    ["BEST_FIT"],
    {"reach 9 GPUs": "BEST_FIT_PROGRESSIVE"},
    {"maxGpus": 8},
)
add(
    GPUS,
    lambda key: node_pool(autoscaling={key: 8}),
    ["totalMaxNodeCount"],
    {"reach 24 GPUs": "maxNodeCount"},
    {"maxGpus": 8},
)

add(ZERO, lambda name: pool(instanceTypes=[name], minVcpus=4), ["c7i"], {"minVcpus is 4": Each("g5", "g5.xlarge")})
add(ZERO, lambda least: [template(instanceType="g5.xlarge"), fleet(minSize=least)], [0], {"minSize is 1": 1})
add(ZERO, lambda least: node_pool(autoscaling={"minNodeCount": least, "maxNodeCount": 2}), [0], {"3 GPU nodes": 1})
add(
    ZERO,
    lambda name: node_pool(name, autoscaling=None, nodeCount=2),
    ["n2-standard-8"],
    {"6 GPU nodes": "a2-highgpu-1g"},
)
add(
    ZERO,
    lambda node: cluster(nodePools=[{"initialNodeCount": 1, "nodeConfig": node}]),
    [{}],
    {"3 GPU nodes": gpu("nvidia-tesla-t4")},
)
add(
    "jobs-have-a-time-limit",
    same,
    [
        batch_job(timeout={"attemptDurationSeconds": 60}),
        job(activeDeadlineSeconds=60),
        job(pod(activeDeadlineSeconds=60)),
    ],
    {
        "attemptDurationSeconds": Each(batch_job(), batch_job(timeout={})),
        "activeDeadlineSeconds": Each(job(), declare("kubernetes.CronJob", spec={"jobTemplate": {"spec": {}}})),
    },
)
of("volumes-are-gp3-rather-than-gp2", VOLUME, "type", ["gp3"], {"is gp2": Each("gp2", None)})
add(
    "old-images-are-cleaned-up",
    lambda name: [declare("aws.ecr.Repository", name="train"), declare("aws.ecr.LifecyclePolicy", repository=name)],
    ["train", Ref("repository")],
    {"Add an aws.ecr.LifecyclePolicy": "other"},
)

TAGS, OWNED = "resources-have-required-tags", {"owner": "vision"}
of(
    "tags-say-who-pays",
    BUCKET,
    "tags",
    [OWNED, {"Cost-Center": "7"}],
    {"cost-center or team or owner": Each(None, {"name": "x"})},
)
of(TAGS, BUCKET, "tags", [OWNED, {"Owner": Ref("team")}], {"tag owner. Add it to its tags": Each(None, {"owner": ""})})
of(TAGS, CLUSTER, "resourceLabels", [OWNED], {"label owner": None})
of(TAGS, FLEET, "tags", [[{"key": "owner", "value": "vision"}]], {"with propagateAtLaunch": None})
DEFAULTS = [{"defaultTags": {"tags": OWNED}}, {"defaultTags": json.dumps({"tags": OWNED})}]
add(TAGS, lambda provider: declare(BUCKET).having(provider=provider), DEFAULTS, {"tag owner. Add it to its tags": {}})
add(TAGS, lambda provider: fleet().having(provider=provider), [], {"with propagateAtLaunch": Each(*DEFAULTS)})
add(TAGS, lambda labels: cluster().having(provider={"defaultLabels": json.dumps(labels)}), [OWNED], {"label owner": {}})
add(
    TAGS,
    lambda tags: declare(BUCKET, tags=tags),
    [{"cost-center": "7"}],
    {"tag cost-center": OWNED},
    {"requiredTags": ["cost-center"]},
)
UPLOADS, ABORT = "unfinished-uploads-are-cleaned-up", {"abortIncompleteMultipartUpload": {"daysAfterInitiation": 7}}
add(
    UPLOADS,
    lambda rule: [
        declare("aws.s3.Bucket"),
        declare("aws.s3.BucketLifecycleConfiguration", bucket=Ref("bucket"), rules=[rule]),
    ],
    [ABORT | {"status": "Enabled"}],
    {"keeps unfinished uploads": Each(ABORT | {"status": "Disabled"}, {"status": "Enabled"})},
)
of(
    UPLOADS,
    "aws.s3.Bucket",
    "lifecycleRules",
    [[{"enabled": True, "abortIncompleteMultipartUploadDays": 7}]],
    {"keeps unfinished uploads": None},
)
