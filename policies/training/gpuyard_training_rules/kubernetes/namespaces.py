"""Kubernetes namespaces: quotas, limit ranges and Pod Security"""

from collections import defaultdict
from collections.abc import Iterator

from gpuyard.policy.resources import Resource, StackView
from gpuyard.policy.resources.unknowns import remembered, separately
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import resources, rule
from gpuyard.policy.views.pod_security import BASELINE_CAPABILITIES, ENFORCE_LABEL, effective
from gpuyard.policy.views.pods import JOBS, PODS, TEMPLATES, Pod, amount, jobs_of, namespace_of, pods_of
from gpuyard_training_rules.kubernetes.distributed_jobs import is_distributed

QUOTA, LIMIT_RANGE, NAMESPACE = "kubernetes.ResourceQuota", "kubernetes.LimitRange", "kubernetes.Namespace"


@remembered
def _by_namespace(stack: StackView) -> dict[tuple[str, str], list[Resource]]:
    found = defaultdict(list)
    for each in stack.of(QUOTA, LIMIT_RANGE, NAMESPACE):
        with separately():
            namespace = each["metadata"]["name"].text() if each.kind == NAMESPACE else namespace_of(each)
            found[each.kind, namespace].append(each)
    return found


def _beside(pod: Pod, kind: str) -> list[Resource]:
    index = _by_namespace(pod.resource.stack)
    return index.get((kind, namespace_of(pod.resource)), []) if index else []


@rule(PODS, whole_stack=True)
def pods_fit_their_quota(pod: Pod) -> Iterator[str]:
    """A quota accepts the workload and refuses its pods, which only the namespace's events show."""
    jobs = jobs_of(pod.resource) if pod.resource.kind in JOBS.kinds else []
    together = max((job.workers for job in jobs if is_distributed(job)), default=1)
    for quota in _beside(pod, QUOTA):
        if quota["spec"].first("scopes", "scopeSelector").given:
            continue
        for key, most in quota["spec"]["hard"].entries().items():
            name = key.removeprefix("requests.").removeprefix("limits.")
            limits = [container["resources"]["limits"][name] for container in pod.spec.walk("containers")]
            each = 1 if key == "pods" else sum(map(amount, limits)) if key.startswith("limits.") else pod.asks(name)
            if each * together > amount(most):
                yield f'The pods need more {key} at once than the {most} of quota "{quota.name}". Raise it.'
            elif name in ("cpu", "memory") and not each and not _beside(pod, LIMIT_RANGE):
                yield f'Quota "{quota.name}" refuses a pod that doesn\'t state its {key}. Give each container one.'


@rule(PODS, whole_stack=True)
def pods_meet_their_security_level(pod: Pod) -> Iterator[str]:
    """Pod Security accepts the workload and refuses its pods, which only the namespace's events show."""
    for namespace in _beside(pod, NAMESPACE):
        level = namespace["metadata"]["labels"][ENFORCE_LABEL].text()
        faults = list(_beyond_baseline(pod)) if level in ("baseline", "restricted") else []
        faults += _beyond_restricted(pod) if level == "restricted" else []
        if faults:
            yield f"The namespace enforces the {level} level, which refuses the pod. Mend {', '.join(faults[:4])}."


def _beyond_baseline(pod: Pod) -> Iterator[str]:
    switches = [pod.spec[key] for key in ("hostNetwork", "hostPID", "hostIPC")]
    switches += [container["securityContext"]["privileged"] for container in pod.containers]
    yield from (switch.path for switch in switches if switch.flag())
    yield from (source.path for source in pod.spec.walk("volumes.hostPath"))
    for container in pod.containers:
        yield from (port.path for port in container.walk("ports.hostPort") if port.whole())
        yield from (each.path for each in _added(container) if each.text() not in BASELINE_CAPABILITIES)


def _beyond_restricted(pod: Pod) -> Iterator[str]:
    for container in pod.containers:
        context = container["securityContext"]
        dropped = "ALL" in context["capabilities"]["drop"].texts()
        met = {
            "allowPrivilegeEscalation": not context["allowPrivilegeEscalation"].flag(True),
            "runAsNonRoot": effective(container, pod.spec, "runAsNonRoot").flag(),
            "runAsUser": effective(container, pod.spec, "runAsUser").number() != 0,
            "seccompProfile": effective(container, pod.spec, "seccompProfile")["type"].text("Unconfined")
            != "Unconfined",
            "capabilities": dropped and all(each.text() == "NET_BIND_SERVICE" for each in _added(container)),
        }
        yield from (context.at(key) for key, holds in met.items() if not holds)


def _added(container: Value) -> list[Value]:
    return container.walk("securityContext.capabilities.add")


@rule(resources("kubernetes.LimitRange"), whole_stack=True)
def limit_ranges_admit_their_pods(limit_range: Resource) -> Iterator[str]:
    """A LimitRange accepts the workload and refuses its pods, which only the namespace's events show."""
    limits = [each for each in limit_range["spec"]["limits"].items() if each["type"].text() == "Container"]
    for pod in _pods_by_namespace(limit_range.stack).get(namespace_of(limit_range), ()):
        for limit, sizes in ((limit, each["resources"]) for limit in limits for each in pod.containers):
            for name in ("cpu", "memory"):
                own, default, most = sizes["limits"][name], limit["default"][name], limit["max"][name]
                asked, asks = amount(sizes["requests"][name]), f'"{pod.resource.name}" asks for more {name} than'
                if 0 < amount(most) < max(asked, amount(own if own.given else default)):
                    yield f"{asks} the max of {most}. Ask for less, or raise max."
                elif not own.given and 0 < amount(default) < asked:
                    yield f"{asks} the default limit of {default}. Give its container a limit of its own."


@remembered
def _pods_by_namespace(stack: StackView) -> dict[str, list[Pod]]:
    found: dict[str, list[Pod]] = defaultdict(list)
    for resource in stack.of(*(f"kubernetes.{kind}" for kind in TEMPLATES)):
        with separately():
            found[namespace_of(resource)] += pods_of(resource)
    return found
