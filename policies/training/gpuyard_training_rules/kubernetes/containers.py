"""Kubernetes containers"""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from gpuyard.limits import kubernetes
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import rule
from gpuyard.policy.views.pod_security import effective
from gpuyard.policy.views.pods import GPU_RESOURCES, POD_CONTAINERS, PODS, Pod, amount
from gpuyard.policy.views.references import text_if_known
from gpuyard_training_rules.jobs.commands import POD_VARIABLE
from gpuyard_training_rules.kubernetes.pods import repeated

DEVICES = (*GPU_RESOURCES, "vpc.amazonaws.com/efa", "google.com/tpu")
SHAREABLE = ("cpu", "memory", "ephemeral-storage")
FIELDS = re.compile(
    r"metadata\.(name|namespace|uid|(labels|annotations)\['[^']+'\])|spec\.(nodeName|serviceAccountName)"
    r"|status\.(hostIP|podIP)s?"
)
DEFAULT_FILE_MODE = 0o644


@rule(POD_CONTAINERS)
def container_specs_are_accepted(container: Value) -> Iterator[str]:
    """A container's variables, ports and mounts each have a form that the API server insists on."""
    for variable in container["env"].items():
        if variable["value"].given and variable["valueFrom"].given:
            yield f"{variable.path} has a value and a valueFrom. Keep one of them."
        elif not variable["value"].unknown and not isinstance(variable["value"].raw, str | None):
            yield f"{variable.at('value')} isn't text. Put it in quotes."
    for name in container.walk("ports.name"):
        if len(name.text()) > 15 or not kubernetes.is_dns_label(name.text()):
            yield f"{name.path} is {name}. Use up to 15 lower-case letters, digits and dashes."
    for path in repeated(container.walk("volumeMounts.mountPath")):
        yield f"Two volumes are mounted at {path}. Give each a path of its own."
    for path in container.walk("volumeMounts.subPath"):
        if path.text().startswith("/") or ".." in path.text().split("/"):
            yield f"{path.path} is {path}. Give a path inside the volume, with no / before it."
    context = container["securityContext"]
    if context["privileged"].flag() and not context["allowPrivilegeEscalation"].flag(True):
        yield f"{context.path} is privileged and forbids escalation. Keep one of them."


def _device_meant(name: str) -> str | None:
    """The device that a name misspells. Within a vendor's domain, only a plural or a capital counts as a slip."""
    if name in DEVICES:
        return None
    if any(name.startswith(f"{each.partition('/')[0]}/") for each in DEVICES):
        return next((each for each in DEVICES if each == name.lower().rstrip("s")), None)
    return next(iter(get_close_matches(name.lower(), DEVICES, n=1, cutoff=0.82)), None)


@rule(POD_CONTAINERS)
def resources_are_ones_that_nodes_offer(container: Value) -> Iterator[str]:
    """A resource whose name is nearly right is accepted, and no node ever has it."""
    sizes = container["resources"]
    for key in ("requests", "limits"):
        for name, size in sizes[key].entries().items():
            meant = _device_meant(name)
            if "/" not in name and name not in SHAREABLE and not name.startswith("hugepages-"):
                yield f"Kubernetes has no resource {name:.80}. Write cpu, memory, or a name such as {GPU_RESOURCES[0]}."
            elif meant:
                yield f"No node offers {name:.80}. Write {meant}."
            elif name not in ("memory", "ephemeral-storage") and kubernetes.quantity(size.known()) is None:
                yield f"{size.path} is {size}, which is no quantity. Write it like 4, 500m or 2Gi."
            elif name not in (*GPU_RESOURCES, *SHAREABLE) and amount(size) != amount(sizes["limits"][name]):
                yield f"{name:.80} can't be overcommitted. Give it a limit that equals its request."


@rule(POD_CONTAINERS, advisory=True)
def containers_have_limits(container: Value) -> Iterator[str]:
    """A container without a memory limit takes its neighbours down with it, and one that asks for no CPU starves."""
    sizes = container["resources"]
    if not sizes["limits"]["memory"].given:
        yield f"The container has no memory limit. Set {sizes.at('limits')}.memory."
    if not sizes["requests"]["cpu"].given and not sizes["limits"]["cpu"].given:
        yield f"The container asks for no CPU. Set {sizes.at('requests')}.cpu."


@rule(POD_CONTAINERS)
def gpu_requests_equal_their_limits(container: Value) -> Iterator[str]:
    """GPUs can't be overcommitted or divided."""
    for name in GPU_RESOURCES:
        request, limit = (container["resources"][key][name] for key in ("requests", "limits"))
        for problem in kubernetes.gpu_problems(_spelt(request), _spelt(limit)):
            yield f"{container.path}: {problem}"


@rule(POD_CONTAINERS)
def requests_stay_within_limits(container: Value) -> Iterator[str]:
    """Kubernetes refuses a container that asks for more than it may use."""
    for name, limit in container["resources"]["limits"].entries().items():
        request = container["resources"]["requests"][name]
        if name not in GPU_RESOURCES and amount(request) > amount(limit):
            yield f"{request.path} is {request}, above its limit of {limit}. Raise the limit."


@rule(PODS)
def memory_is_given_in_bytes(pod: Pod) -> Iterator[str]:
    """`512m` is half a byte, and `512` too little to start a process."""
    paths = [f"resources.{key}.{name}" for key in ("requests", "limits") for name in ("memory", "ephemeral-storage")]
    sizes = [size for container in pod.containers for path in paths for size in container.walk(path)]
    for size in sizes + pod.spec.walk("volumes.emptyDir.sizeLimit"):
        yield from (f"{size.path}: {problem}" for problem in kubernetes.memory_problems(_spelt(size)))


def _spelt(size: Value) -> str | None:
    """A quantity as text. The engine hands a whole number over as a float."""
    return str(Value(size.known())) if size.given else None


@rule(POD_CONTAINERS)
def variables_come_from_fields_that_exist(container: Value) -> Iterator[str]:
    """A variable can read only some of a pod's fields, and a label or annotation only by its quoted key."""
    for path in container.walk("env.valueFrom.fieldRef.fieldPath"):
        if not FIELDS.fullmatch(path.text()):
            yield f"{path.path} is {path}. Write it like metadata.name or metadata.annotations['key']."


@rule(POD_CONTAINERS, advisory=True)
def variables_follow_those_that_they_use(container: Value) -> Iterator[str]:
    """Kubernetes fills in `$(NAME)` only from variables earlier in the list, and adds the Job's index last."""
    variables = container["env"].items()
    later = {each["name"].text() for each in variables} | {"JOB_COMPLETION_INDEX"}
    earlier: set[str] = set()
    for each in variables:
        used = set(POD_VARIABLE.findall(text_if_known(each["value"])))
        for name in sorted(used & later - earlier - {each["name"].text()}):
            yield f"{each.path} uses $({name}) before it is set, so it stays as it is. Declare {name} above it."
        earlier.add(each["name"].text())


@rule(PODS)
def containers_can_start(pod: Pod) -> Iterator[str]:
    """The kubelet refuses root where it is forbidden, and a ConfigMap's files aren't executable unless it says so."""
    for container in pod.containers:
        if (
            effective(container, pod.spec, "runAsNonRoot").flag()
            and (user := effective(container, pod.spec, "runAsUser")).number() == 0
        ):
            yield f"{user.path} is root, which runAsNonRoot forbids. Name another user."
        program = container["command"][0].text()
        for mount in container["volumeMounts"].items() if program.startswith("/") else ():
            if f"{program}/".startswith(f"{mount['mountPath'].text().rstrip('/')}/") and _is_read_only_text(pod, mount):
                yield (
                    f"{container['command'][0]} isn't executable. "
                    "Give its volume the defaultMode 0o755, or run it with sh."
                )


def _is_read_only_text(pod: Pod, mount: Value) -> bool:
    sources = (
        each.first("configMap", "secret") for each in pod.spec["volumes"].items() if each["name"] == mount["name"]
    )
    return any(
        source.given and not source["defaultMode"].whole(DEFAULT_FILE_MODE) & 0o111 and not source.walk("items.mode")
        for source in sources
    )
