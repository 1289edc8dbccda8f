"""Finds the settings that would keep Kueue from ever admitting a job, or from starting all its workers together."""

from collections.abc import Iterator, Sequence

from gpuyard.errors import Problem
from gpuyard.jobs.model import Mode
from gpuyard_k8s_jobs.plan import JobPlan
from gpuyard_k8s_jobs.quotas import most_gpus

MOST_FLAVOURS = 64


def queue_problems(plans: Sequence[JobPlan], *, kueue: bool) -> Iterator[Problem]:
    for plan in plans:
        key, spec, pool = ("jobs", plan.name), plan.spec, plan.pool
        if pool and pool.queued and not plan.queue:
            fix = "Set `k8s-jobs:kueue: true`, or remove the pool's `queued`."
            yield Problem((*key, "pool"), f'Pool "{plan.pool_name}" makes nodes only when Kueue asks for them. {fix}')
        elif pool and pool.queued and not spec.gpus:
            yield Problem((*key, "gpus"), f'Pool "{plan.pool_name}" makes nodes only for GPUs. Ask for some.')
        if not kueue or spec.queue:
            continue
        if pool and pool.capacity == "flex-start" and not pool.queued and spec.mode is Mode.DISTRIBUTED:
            yield Problem(
                (*key, "pool"),
                f'The nodes of pool "{plan.pool_name}" would come one by one, and the first be paid for while they '
                "wait for the rest. Give the pool `queued: true` in gke-cluster.",
                warning=spec.workers == 1,
            )
        knows_no_pools = not (plan.cluster and plan.cluster.node_pools)
        together = spec.gpus * (spec.workers if spec.mode is Mode.DISTRIBUTED else 1)
        if knows_no_pools and together > (most := most_gpus(plan.context.environment.all_teams, {})):
            yield Problem(
                (*key, "gpus"),
                f"On a cluster of your own, Kueue shares out the teams' `gpuQuota`, which come to {most} GPUs. "
                "Give quotas that add up to the cluster's GPUs.",
            )
    if kueue and (cluster := next((plan.cluster for plan in plans), None)) and len(cluster.node_pools) > MOST_FLAVOURS:
        yield Problem(("kueue",), f"A queue takes {MOST_FLAVOURS} pools at most. Use fewer, or a second environment.")
