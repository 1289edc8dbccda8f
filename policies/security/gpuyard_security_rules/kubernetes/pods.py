"""Kubernetes pods"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.rules import resources, rule
from gpuyard.policy.views.pod_security import ENFORCE_LABEL, effective
from gpuyard.policy.views.pods import PODS, PODS_AND_PATCHES, Pod, namespace_of


@rule(PODS_AND_PATCHES, advisory=True)
def pods_mount_no_host_paths(pod: Pod) -> Iterator[str]:
    """A host path outlives its pod and is open to the next one. Pod Security's baseline refuses it."""
    for source in pod.spec.walk("volumes.hostPath"):
        yield f"{source.path} mounts a folder of the node. Use an emptyDir or a claim."


@rule(PODS, advisory=True)
def pods_open_no_host_ports(pod: Pod) -> Iterator[str]:
    """A host port answers on the node's own address, and no second pod that wants it fits on that node."""
    for port in (port for container in pod.containers for port in container.walk("ports.hostPort")):
        if port.whole():
            yield f"{port.path} opens a port of the node. Remove it, and use a Service."


@rule(PODS, advisory=True)
def containers_cannot_gain_privileges(pod: Pod) -> Iterator[str]:
    """Unless it is told not to, a container can become root through any setuid program in its image."""
    for switch in (container["securityContext"]["allowPrivilegeEscalation"] for container in pod.containers):
        if switch.flag(True):
            yield f"The container can gain privileges. Set {switch.path} to false."


@rule(PODS, advisory=True)
def pods_filter_system_calls(pod: Pod) -> Iterator[str]:
    """Kubernetes applies no seccomp profile unless a pod asks for one."""
    for profile in (effective(container, pod.spec, "seccompProfile") for container in pod.containers):
        if profile["type"].text("Unconfined") == "Unconfined":
            yield f"The pod may make any system call. Set {profile.at('type')} to RuntimeDefault."


@rule(PODS, advisory=True)
def workloads_avoid_the_default_namespace(pod: Pod) -> Iterator[str]:
    """The default namespace has no quota, network policy or Pod Security level, and everyone shares it."""
    if namespace_of(pod.resource) == "default":
        yield "The workload runs in the default namespace. Set metadata.namespace."


@rule(resources("kubernetes.Namespace"), advisory=True)
def namespaces_enforce_pod_security(namespace: Resource) -> Iterator[str]:
    """Policies see only what Pulumi deploys. Pod Security also stops what `kubectl` would."""
    if namespace["metadata"]["labels"][ENFORCE_LABEL].text() not in ("baseline", "restricted"):
        yield f"The namespace admits privileged pods. Label it {ENFORCE_LABEL}: baseline, or restricted."
