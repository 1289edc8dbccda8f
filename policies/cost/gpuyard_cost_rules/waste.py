"""Paying for nothing"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import Subjects, resources, rule
from gpuyard.policy.views.containers import JOB_DEFINITION
from gpuyard.policy.views.hosts import BATCH_POOL, DISKS, EKS_GROUP, FLEET, Hosts
from gpuyard.policy.views.node_pools import CLUSTER, NODE_POOL, pools_in
from gpuyard.policy.views.pods import JOBS, jobs_of

POOLS = Subjects(
    "Batch pools, Auto Scaling groups, EKS node groups and GKE node pools",
    (BATCH_POOL, FLEET, EKS_GROUP, CLUSTER, NODE_POOL),
    lambda resource: [resource],
)


@rule(POOLS, advisory=True, whole_stack=True)
def gpu_capacity_reaches_zero(resource: Resource) -> Iterator[str]:
    """An idle GPU costs as much as a busy one."""
    if resource.kind in (CLUSTER, NODE_POOL):
        for pool in pools_in(resource):
            if pool.fewest_nodes and pool.gpus:
                yield f"{pool.fewest_nodes} GPU nodes run even when idle. Let the pool autoscale from 0."
        return
    hosts = Hosts(resource)
    least = (resource["scalingConfig"] if resource.kind == EKS_GROUP else hosts.spec).first("minVcpus", "minSize")
    if least.whole() > 0 and hosts.has_gpus and not hosts.is_reserved:
        yield f"{least.path} is {least}, so GPU hosts run even when idle. Set it to 0."


@rule(resources("aws.ec2.CapacityBlockReservation"))
def capacity_blocks_are_not_bought(block: Resource) -> Iterator[str]:
    """Creating this resource pays for the whole block at once and for good. Destroying it only forgets it."""
    yield "Deploying this would buy a Capacity Block. Buy it in EC2 by hand, and launch into it by its id."


@rule(resources(JOB_DEFINITION, *JOBS.kinds), advisory=True)
def jobs_have_a_time_limit(resource: Resource) -> Iterator[str]:
    """A job that hangs holds its GPUs until someone notices."""
    if resource.kind == JOB_DEFINITION:
        if not resource["timeout"]["attemptDurationSeconds"].given:
            yield "The job can run for ever. Set timeout.attemptDurationSeconds."
        return
    for job in jobs_of(resource):
        if not job.spec["activeDeadlineSeconds"].given and not job.pod.spec["activeDeadlineSeconds"].given:
            yield "The Job can run for ever. Set activeDeadlineSeconds on it, or on its pods."


@rule(DISKS, advisory=True)
def volumes_are_gp3_rather_than_gp2(disk: Value) -> Iterator[str]:
    """gp3 costs a fifth less for each GiB, and its speed doesn't depend on burst credits."""
    kind = disk.first("volumeType", "type") if disk.path else disk["type"]
    if kind.word("" if disk.path else "gp2") == "gp2":
        yield f"The volume is gp2. Set {kind.path} to gp3."


@rule(resources("aws.ecr.Repository", "gcp.artifactregistry.Repository"), advisory=True, whole_stack=True)
def old_images_are_cleaned_up(repository: Resource) -> Iterator[str]:
    """A training image is often over 10 GB, and each build adds one."""
    if repository.kind == "aws.ecr.Repository":
        if not repository.referrers("aws.ecr.LifecyclePolicy", "repository"):
            yield "The repository keeps every image. Add an aws.ecr.LifecyclePolicy."
    elif not repository["cleanupPolicies"].given:
        yield "The repository keeps every image. Add cleanupPolicies."


@rule(resources("aws.s3.Bucket"), advisory=True, whole_stack=True)
def unfinished_uploads_are_cleaned_up(bucket: Resource) -> Iterator[str]:
    """A host that is reclaimed in mid-checkpoint leaves parts that are billed, and that no listing of objects shows."""
    aborts = [
        each["abortIncompleteMultipartUploadDays"]
        for each in bucket["lifecycleRules"].items()
        if each["enabled"].flag()
    ]
    for lifecycle in bucket.referrers("aws.s3.BucketLifecycleConfiguration", "bucket"):
        rules = lifecycle["rules"].items()
        aborts += [each["abortIncompleteMultipartUpload"] for each in rules if each["status"].word() == "enabled"]
    if not any(abort.given for abort in aborts):
        yield "The bucket keeps unfinished uploads for ever. Add a lifecycle rule with abortIncompleteMultipartUpload."


@rule(resources("aws.efs.FileSystem"), advisory=True)
def cold_files_move_to_cheaper_storage(efs: Resource) -> Iterator[str]:
    """EFS's standard storage costs about twelve times as much as its class for files that are seldom read."""
    if not efs.inputs.walk("lifecyclePolicies.transitionToIa"):
        yield "Files stay in standard storage for ever. Add a lifecycle policy with transitionToIa."
