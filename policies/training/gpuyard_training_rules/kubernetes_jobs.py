"""Kubernetes Jobs"""

import re
from collections.abc import Iterator

from gpuyard.limits import gke, kubernetes
from gpuyard.policy.resources import Resource, StackView
from gpuyard.policy.resources.unknowns import collecting_gaps, remembered, separately
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import resources, rule
from gpuyard.policy.views.pods import JOBS, Job, Pod, jobs_of, namespace_of

JOB = "kubernetes.Job"
SPOT_LABELS = {
    gke.SPOT_LABEL: "true",
    "cloud.google.com/gke-preemptible": "true",
    "cloud.google.com/gke-provisioning": "spot",
    "eks.amazonaws.com/capacityType": "spot",
    "karpenter.sh/capacity-type": "spot",
    "kubernetes.azure.com/scalesetpriority": "spot",
}
AFFINITIES = (
    "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms.matchExpressions",
    "affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution.preference.matchExpressions",
)
DEFAULT_BACKOFF_LIMIT = 6
KILLED = (137, 143)
QUIET_EXIT = re.compile(r"""\btrap\s+(["'])[^"'\n]{0,200}\bexit 0\s*;?\s*\1[^\n;]{0,40}\b(SIGTERM|TERM|15)\b""")
IGNORE_PREEMPTION = "Put a podFailurePolicy rule first that ignores the condition DisruptionTarget."


def _runs_on_spot(pod: Pod) -> bool:
    chosen = [(key, value.word()) for key, value in pod.spec["nodeSelector"].entries().items()]
    for term in (term for path in (*AFFINITIES, "tolerations") for term in pod.spec.walk(path)):
        key, operator = term["key"].text(), term["operator"].text("Equal")
        if operator in ("In", "Equal"):
            chosen += [(key, value.word()) for value in term.first("values", "value").items()]
        elif operator == "Exists" and ("tolerations" in term.path or SPOT_LABELS.get(key) == "true"):
            chosen.append((key, SPOT_LABELS.get(key, "")))
    return any(SPOT_LABELS.get(key) == value for key, value in chosen)


def _preemption_verdict(job: Job) -> str:
    """The action of the first rule that a preempted pod matches."""
    for each in job.spec["podFailurePolicy"]["rules"].items():
        conditions = each["onPodConditions"].items()
        if any(one["type"].text() == "DisruptionTarget" and one["status"].text("True") == "True" for one in conditions):
            return each["action"].text()
        codes = each["onExitCodes"]
        listed = any(code.whole() in KILLED for code in codes["values"].items())
        if codes.given and listed == (codes["operator"].text() == "In"):
            return each["action"].text()
    return "Count"


def _retries(job: Job) -> int:
    return job.spec.first("backoffLimitPerIndex", "backoffLimit").whole(DEFAULT_BACKOFF_LIMIT)


def is_distributed(job: Job) -> bool:
    return job.indexed and job.workers > 1 and job.pod.spec["subdomain"].given


@rule(JOBS)
def job_specs_are_accepted(job: Job) -> Iterator[str]:
    """The API server refuses these combinations, after the rest of the stack has been deployed."""
    restart = job.pod.spec["restartPolicy"]
    allowed = ("Never",) if job.spec["podFailurePolicy"].given else ("Never", "OnFailure")
    if restart.text() not in allowed:
        yield f"{restart.path} is {restart}. Set it to {' or '.join(allowed)}."
    if job.indexed and not job.spec["completions"].given and job.spec["parallelism"].given:
        yield "An Indexed Job must say how many workers it has. Set completions."
    if job.spec["backoffLimitPerIndex"].given and not job.indexed:
        yield "backoffLimitPerIndex needs an Indexed Job. Set completionMode to Indexed."
    if job.indexed and job.spec["parallelism"].whole() > kubernetes.MOST_INDEXED_WORKERS:
        yield f"An Indexed Job runs {kubernetes.MOST_INDEXED_WORKERS:,} pods at most. Lower parallelism."


@rule(JOBS, advisory=True)
def parallel_jobs_are_indexed(job: Job) -> Iterator[str]:
    """Pods that have no index all do the same work, unless they take it from a queue."""
    if job.workers > 1 and not job.indexed:
        yield f"The {job.workers} pods can't tell each other apart. Set completionMode to Indexed."


@rule(JOBS)
def spot_jobs_survive_preemption(job: Job) -> Iterator[str]:
    """A preempted pod counts as a failure, and a Job that allows none ends with its first node."""
    if _runs_on_spot(job.pod):
        verdict = _preemption_verdict(job)
        if verdict.startswith("Fail") or (verdict != "Ignore" and _retries(job) < 1):
            yield f"The Job runs on spot nodes and fails when one is taken back. {IGNORE_PREEMPTION}"


@rule(JOBS, advisory=True)
def preemption_uses_no_retries(job: Job) -> Iterator[str]:
    """Each preemption otherwise spends one of the retries that were meant for the job's own failures."""
    if _runs_on_spot(job.pod) and _preemption_verdict(job) == "Count" and _retries(job) > 0:
        yield f"The Job runs on spot nodes and fails after {_retries(job) + 1} preemptions. {IGNORE_PREEMPTION}"


@rule(JOBS)
def stopped_workers_do_not_report_success(job: Job) -> Iterator[str]:
    """A worker that exits with 0 on SIGTERM is counted as finished, and never resumes."""
    for container in job.pod.spec.walk("containers"):
        if any(QUIET_EXIT.search(word.text()) for word in container.walk("command") + container.walk("args")):
            yield f"The command of {container.path} exits with 0 on SIGTERM. Exit with 143."


@rule(resources(JOB), advisory=True)
def deployments_do_not_wait_for_training(job: Resource) -> Iterator[str]:
    """`pulumi up` waits for a Job to finish, holds the stack's lock meanwhile, and gives up after ten minutes."""
    annotations = job["metadata"]["annotations"]
    decided = annotations["pulumi.com/skipAwait"].flag() or annotations["pulumi.com/waitFor"].given
    if not decided and any(each.pod.gpus or each.spec["suspend"].flag() for each in jobs_of(job)):
        yield 'The deployment would wait for the run. Annotate the Job with pulumi.com/skipAwait: "true".'


@rule(resources(JOB), advisory=True)
def finished_jobs_are_not_run_again(job: Resource) -> Iterator[str]:
    """Once Kubernetes has deleted a finished Job, a refresh forgets it and the next deployment trains again."""
    if job["spec"]["ttlSecondsAfterFinished"].given:
        yield "The Job deletes itself, and Pulumi would create it again. Remove spec.ttlSecondsAfterFinished."


@rule(JOBS, whole_stack=True)
def peers_can_find_each_other(job: Job) -> Iterator[str]:
    """Workers have names only through a headless Service, and need them before they are ready."""
    if not is_distributed(job):
        return
    subdomain, namespace = job.pod.spec["subdomain"], namespace_of(job.resource)
    service = _services(job.resource.stack).get((namespace, subdomain.text()))
    if service is None:
        return
    if service["clusterIP"].text() != "None":
        yield f"Service {subdomain} gives the workers no names. Set its clusterIP to None."
    if not service["publishNotReadyAddresses"].flag():
        yield f"Service {subdomain} hides workers that are starting. Set its publishNotReadyAddresses to true."


@rule(JOBS, advisory=True, whole_stack=True)
def subdomains_have_a_service(job: Job) -> Iterator[str]:
    """A pod's `subdomain` resolves only if a Service of that name exists in its namespace."""
    subdomain = job.pod.spec["subdomain"]
    if is_distributed(job) and (namespace_of(job.resource), subdomain.text()) not in _services(job.resource.stack):
        yield f"The stack has no Service {subdomain} beside the Job. Add a headless one."


@remembered
def _services(stack: StackView) -> dict[tuple[str, str], Value]:
    services = {}
    for service in stack.of("kubernetes.Service"):
        with separately():
            services[namespace_of(service), service["metadata"]["name"].text()] = service["spec"]
    return services


@rule(JOBS, advisory=True, whole_stack=True)
def distributed_jobs_start_whole(job: Job) -> Iterator[str]:
    """Two distributed Jobs that each get half their pods hold those GPUs and wait for ever."""
    if _competes(job) and _competitors(job.resource.stack) > 1:
        yield "The Job can deadlock with another. Queue it through Kueue, with waitForPodsReady."


def _competes(job: Job) -> bool:
    queued = (
        job.resource["metadata"]["labels"]["kueue.x-k8s.io/queue-name"].given or job.pod.spec["schedulerName"].given
    )
    return is_distributed(job) and job.pod.gpus > 0 and not queued and not job.spec["suspend"].flag()


@remembered
def _competitors(stack: StackView) -> int:
    count = 0
    with collecting_gaps():  # Each Job reports its own.
        for job in (job for resource in stack.of(*JOBS.kinds) for job in jobs_of(resource)):
            with separately():
                count += _competes(job)
    return count
