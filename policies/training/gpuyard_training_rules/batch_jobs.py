"""Batch jobs"""

from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase

from gpuyard.limits import batch
from gpuyard.policy.resources import Resource, StackView
from gpuyard.policy.resources.unknowns import collecting_gaps, remembered, separately
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import rule
from gpuyard.policy.views.containers import JOB_DEFINITION, containers_of
from gpuyard.policy.views.hosts import BATCH_POOLS, Hosts
from gpuyard_training_rules.placement import BATCH_JOBS, QUEUE, BatchJob, is_spot

DOCUMENTS = ("containerProperties", "nodeProperties", "ecsProperties")
MATCHERS = ("onStatusReason", "onReason", "onExitCode")
HOST_RECLAIMED = "Host EC2 (instance i-0123456789abcdef0) terminated."
TASK_RECLAIMED = "Your Spot Task was interrupted."


@rule(BATCH_JOBS)
def job_definitions_are_accepted(job: BatchJob) -> Iterator[str]:
    """Batch limits a definition's attempts, exit rules, timeout and size, and needs its vCPUs and memory."""
    retries = job.resource["retryStrategy"]
    yield from batch.retry_problems(retries["attempts"].whole(1), len(retries["evaluateOnExits"].items()))
    if job.resource["timeout"]["attemptDurationSeconds"].given:
        yield from batch.timeout_problems(job.seconds)
    size = sum(len(job.resource[key].text().encode(errors="replace")) for key in DOCUMENTS)
    if size > batch.MAX_DEFINITION_BYTES:
        yield f"The definition has {size:,} bytes, of {batch.MAX_DEFINITION_BYTES:,} allowed. Move text into the image."
    if any(each.need.vcpus <= 0 or each.need.memory_mib < batch.MIN_MEMORY_MIB for each in job.workers):
        yield f"Batch needs vCPUs and {batch.MIN_MEMORY_MIB} MiB or more. Give VCPU and MEMORY in resourceRequirements."


@rule(BATCH_JOBS, advisory=True)
def job_definitions_use_current_fields(job: BatchJob) -> Iterator[str]:
    """`vcpus` and `memory` are deprecated: Fargate refuses them, and an override of one form misses the other."""
    for container in containers_of(job.resource):
        if old := [container.spec.at(key) for key in ("vcpus", "memory") if container.spec[key].given]:
            yield f"Batch has replaced {' and '.join(old)}. Use resourceRequirements."


@rule(BATCH_JOBS, whole_stack=True)
def jobs_fit_a_host(job: BatchJob) -> Iterator[str]:
    """A job that fits no host stays RUNNABLE for ever, and a host offers less than its nominal memory."""
    if not job.workers or not job.queues or job.usable_queues:
        return
    pools = [pool for queue in job.queues for pool in queue if pool.on_fargate == job.on_fargate]
    if not pools:
        if job.resource.stack.of(QUEUE):
            yield f"The job needs {'a Fargate' if job.on_fargate else 'an EC2'} pool, and no queue has one. Add one."
        return
    for worker in job.workers:
        hosts = [host for pool in pools for host in worker.hosts_in(pool)]
        need = f"{worker.need.gpus} GPUs, {worker.need.vcpus:g} vCPUs and {worker.need.memory_mib} MiB"
        if not hosts:
            yield f"The job names {', '.join(sorted(worker.instance_types)):.200}, which no pool has. Add it to one."
        elif misfit := batch.misfit(worker.need, hosts):
            yield f"No host has {need}: {misfit[1]}. Ask for less, or add a larger type to a pool."


@rule(BATCH_JOBS, whole_stack=True)
def spot_jobs_are_retried(job: BatchJob) -> Iterator[str]:
    """A spot host is taken back at two minutes' notice, and by default Batch doesn't try again."""
    queues = job.usable_queues
    if job.multi_node or not queues or not all(any(map(is_spot, pools)) for pools in queues):
        return
    retries = job.resource["retryStrategy"]
    status = TASK_RECLAIMED if job.on_fargate else HOST_RECLAIMED
    pattern = batch.reclaimed_status_reason(job.on_fargate)
    deciding = next((each for each in retries["evaluateOnExits"].items() if _matches(each, status)), None)
    if retries["attempts"].whole(1) < 2:
        yield "The job runs on spot and has one attempt. Raise retryStrategy.attempts."
    elif deciding is not None and deciding["action"].word() == "exit":
        yield f'{deciding.path} gives up when a host is reclaimed. Put a RETRY on status reason "{pattern}" first.'


def _matches(exit_rule: Value, status: str) -> bool:
    """Whether a rule applies to an attempt that ended with this status, and with no reason or exit code."""
    return all(fnmatchcase(status if key == MATCHERS[0] else "", exit_rule[key].text("*")) for key in MATCHERS)


@rule(BATCH_JOBS, advisory=True)
def retries_end_with_an_exit(job: BatchJob) -> Iterator[str]:
    """Batch retries whatever no rule matches, so a bug runs again as if its host had been reclaimed."""
    if job.multi_node:
        return  # It never runs on spot, so its attempts are all meant for its own failures.
    retries = job.resource["retryStrategy"]
    catch_all = next((each for each in retries["evaluateOnExits"].items() if _matches(each, "")), None)
    if retries["attempts"].whole(1) > 1 and (catch_all is None or catch_all["action"].word() != "exit"):
        yield 'Every failure is retried. End retryStrategy.evaluateOnExits with an EXIT on reason "*".'


@rule(BATCH_POOLS, advisory=True, whole_stack=True)
def pool_updates_wait_for_jobs(pool: Hosts) -> Iterator[str]:
    """An update of a pool's hosts gives running jobs 30 minutes by default, then ends them."""
    policy = pool.resource["updatePolicy"]
    # Batch never updates the hosts of a BEST_FIT pool, such as a block's.
    if pool.on_fargate or pool.spec["allocationStrategy"].word("best_fit") == "best_fit":
        return
    longest = _longest_minutes(pool.resource.stack).get(pool.resource, 0)
    needed = min(longest, batch.MAX_UPDATE_GRACE_MINUTES)
    grace = policy["jobExecutionTimeoutMinutes"].whole(batch.DEFAULT_UPDATE_GRACE_MINUTES)
    if policy["terminateJobsOnUpdate"].flag():
        yield "An update ends running jobs at once. Set updatePolicy.terminateJobsOnUpdate to false."
    elif grace < needed:
        yield f"An update ends jobs after {grace} minutes. Set updatePolicy.jobExecutionTimeoutMinutes to {needed}."


@remembered
def _longest_minutes(stack: StackView) -> dict[Resource, int]:
    longest: dict[Resource, int] = defaultdict(int)
    with collecting_gaps():  # Each job reports its own.
        for job in map(BatchJob, stack.of(JOB_DEFINITION)):
            with separately():
                minutes = -(-job.seconds // 60) or batch.MAX_UPDATE_GRACE_MINUTES
                for pool in job.usable_pools:
                    longest[pool.resource] = max(longest[pool.resource], minutes)
    return longest


@rule(BATCH_JOBS, advisory=True)
def jobs_end_within_the_update_grace(job: BatchJob) -> Iterator[str]:
    """The provider lets a job outlast an update of its pool's hosts by six hours at most."""
    if not job.on_fargate and job.seconds > batch.MAX_UPDATE_GRACE_MINUTES * 60:
        yield (
            f"The job may run for {job.seconds / 3600:.3g} hours, and an update of its pool's hosts ends it after "
            f"{batch.MAX_UPDATE_GRACE_MINUTES // 60}. Write checkpoints, or update the pool while it is idle."
        )
