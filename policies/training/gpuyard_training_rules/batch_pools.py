"""Batch compute environments"""

from collections.abc import Iterator

from gpuyard.limits import batch
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import rule
from gpuyard.policy.views.catalogue import ec2_types
from gpuyard.policy.views.hosts import ALL_HOSTS, BATCH_POOL, BATCH_POOLS, FLEET, TEMPLATE, Hosts
from gpuyard_training_rules.naming import has_fixed_name

ONLY_ON_EC2 = ("allocationStrategy", "instanceTypes", "instanceRole", "launchTemplate", "ec2Configurations")


def _images(pool: Hosts) -> list[Value]:
    return pool.spec.walk("ec2Configurations") + pool.spec.walk("ec2Configuration")


@rule(BATCH_POOLS)
def pool_settings_are_accepted(pool: Hosts) -> Iterator[str]:
    """Batch refuses settings that contradict each other, or accepts them and marks the pool INVALID."""
    spec = pool.spec
    if pool.on_fargate:
        if extra := [key for key in ONLY_ON_EC2 if spec[key].given]:
            yield f"A Fargate pool takes no {', '.join(extra)}. Remove them."
        return
    if spec["minVcpus"].whole() > spec["maxVcpus"].whole():
        yield f"minVcpus is {spec['minVcpus']} and maxVcpus {spec['maxVcpus']}. Lower the first."
    strategy, spot = spec["allocationStrategy"].text("BEST_FIT").upper(), spec["type"].word() == "spot"
    if strategy.startswith("SPOT_") and not spot:
        yield f"{strategy:.40} is only for spot pools. Use BEST_FIT_PROGRESSIVE."
    if spot and strategy == "BEST_FIT" and not spec["spotIamFleetRole"].given:
        yield "A spot pool that allocates by BEST_FIT needs spotIamFleetRole. Use SPOT_PRICE_CAPACITY_OPTIMIZED."


@rule(BATCH_POOLS, advisory=True, whole_stack=True)
def pools_are_edited_in_place(pool: Hosts) -> Iterator[str]:
    """Most edits replace a pool with its own service role or with BEST_FIT, which fails while a queue uses it."""
    if pool.on_fargate:
        return
    role = pool.resource["serviceRole"]
    if role.given and "AWSServiceRoleForBatch" not in role.text():
        yield "With a service role of its own, edits replace the pool. Leave serviceRole out."
    if pool.spec["allocationStrategy"].text().upper() not in batch.IN_PLACE_STRATEGIES and not pool.is_in_a_block:
        yield "With BEST_FIT, edits replace the pool. Use BEST_FIT_PROGRESSIVE or SPOT_PRICE_CAPACITY_OPTIMIZED."


@rule(BATCH_POOLS, advisory=True)
def replaced_pools_take_a_new_name(pool: Hosts) -> Iterator[str]:
    """Under a fixed name the old pool must go first, and Batch refuses that while a queue uses it."""
    if has_fixed_name(pool.resource.inputs.first("name", "computeEnvironmentName")):
        yield "Replacing the pool would fail. Use namePrefix, or end its name in a hash of its settings."


@rule(BATCH_POOLS, advisory=True)
def pools_leave_their_size_to_batch(pool: Hosts) -> Iterator[str]:
    """Batch changes `desiredVcpus` all the time, and refuses to have it lowered."""
    desired = pool.spec["desiredVcpus"]
    if desired.given and not pool.resource.ignores(desired.path, "computeResources"):
        yield f"{desired.path} fights Batch's scaler. Leave it out."


@rule(BATCH_POOLS)
def batch_images_are_current(pool: Hosts) -> Iterator[str]:
    """Batch refuses Amazon Linux 2 for a new pool."""
    for image in _images(pool):
        if (name := image["imageType"].text()) in batch.RETIRED_IMAGES:
            successor = name.replace("AL2", "AL2023").replace("AL1", "AL2023")
            yield f"{name} is retired. Use {successor}."


@rule(BATCH_POOLS)
def batch_images_suit_their_hosts(pool: Hosts) -> Iterator[str]:
    """A host with the wrong image starts, is billed, and never takes a job."""
    images = _images(pool)
    if pool.spec["imageId"].given or any(image["imageIdOverride"].given for image in images):
        return
    named = [each["imageType"].text() for each in images if each["imageType"].given]
    for name in pool.own_type_names:
        nvidia = any(machine.gpu_maker == "NVIDIA" for machine in ec2_types(pool.resource, name))
        suitable = [image for image in named if image.endswith("_NVIDIA") == nvidia]
        if nvidia and named and not suitable:
            yield f"{named[0]:.40} has no driver for the GPUs of {name}. Use {batch.GPU_IMAGE}."
        for image in suitable or [batch.GPU_IMAGE if nvidia else batch.CPU_IMAGE]:
            if problem := batch.image_problem(image, name.text()):
                yield problem


@rule(BATCH_POOLS, whole_stack=True)
def batch_user_data_is_multipart(pool: Hosts) -> Iterator[str]:
    """Batch adds a part of its own to the user data. Given a plain script, it marks the pool INVALID."""
    template = pool.template
    if template and (script := template["userData"].decoded()) and not batch.is_multipart(script):
        yield f'The user data of launch template "{template.name}" isn\'t MIME multipart. Wrap the script in one.'


@rule(ALL_HOSTS, advisory=True, whole_stack=True)
def launch_templates_are_named_by_version(hosts: Hosts) -> Iterator[str]:
    """Neither Batch nor a fleet's instance refresh notices that `$Latest` or `$Default` has moved."""
    refreshes = hosts.resource.kind == FLEET and hosts.spec["instanceRefresh"].given
    if not (hosts.resource.kind == BATCH_POOL or refreshes) or not hosts.template_reference.given:
        return
    version = hosts.template_reference["version"]
    if version.unknown and hosts.resource.sources(version, TEMPLATE):
        return
    if version.number() is None:
        yield f"A new version of the template wouldn't reach the hosts. Set {version.path} to its latestVersion."
