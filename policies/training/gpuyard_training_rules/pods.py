"""Kubernetes pods"""

from collections.abc import Iterator

from gpuyard.limits import gke, kubernetes
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import rule
from gpuyard.policy.views.pods import GPU_RESOURCES, POD_CONTAINERS, PODS, Pod, amount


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


@rule(PODS)
def mounts_name_their_volumes(pod: Pod) -> Iterator[str]:
    """Kubernetes refuses a mount of a volume that the pod doesn't have."""
    if pod.resource.kind.count(".") > 1:
        return  # A custom resource's controller may add volumes.
    claims = [each["metadata"] for each in pod.resource["spec"]["volumeClaimTemplates"].items()]
    declared = {each["name"].text() for each in pod.spec["volumes"].items() + claims}
    for name in (name for container in pod.containers for name in container.walk("volumeMounts.name")):
        if name.text() not in declared:
            yield f"{name.path} is {name}, which is no volume of the pod. Add it to volumes."


@rule(PODS, advisory=True)
def gke_gpu_pods_find_the_driver(pod: Pod) -> Iterator[str]:
    """GKE mounts the driver's libraries in a folder of its own, and CUDA finds no GPU without them."""
    if pod.gpus and any(key.startswith("cloud.google.com/") for key in pod.spec["nodeSelector"].entries()):
        for variable in (each for container in pod.containers for each in container.walk("env")):
            if variable["name"].text() == "LD_LIBRARY_PATH" and gke.DRIVER_LIBRARIES not in variable["value"].text():
                yield f"{variable.path} hides the GPU driver. Add {gke.DRIVER_LIBRARIES} to LD_LIBRARY_PATH."


def _spelt(size: Value) -> str | None:
    """A quantity as text. The engine hands a whole number over as a float."""
    return str(Value(size.known())) if size.given else None
