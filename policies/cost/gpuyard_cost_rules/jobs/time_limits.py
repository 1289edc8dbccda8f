"""Jobs on any platform: time limits"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.rules import resources, rule
from gpuyard.policy.views.containers import JOB_DEFINITION
from gpuyard.policy.views.pods import JOBS, jobs_of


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
