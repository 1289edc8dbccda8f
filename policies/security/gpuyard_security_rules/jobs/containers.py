"""Jobs on any platform: containers"""

from collections.abc import Iterator

from gpuyard.limits.images import is_pinned
from gpuyard.policy.rules import rule
from gpuyard.policy.views.containers import CONTAINERS, Container, containers_of
from gpuyard.policy.views.pod_security import BASELINE_CAPABILITIES, effective

# RDMA pins its memory with IPC_LOCK.
HARMLESS_CAPABILITIES = (*BASELINE_CAPABILITIES, "IPC_LOCK")
SYSTEM_FOLDERS = ("/etc", "/proc", "/sys", "/root", "/boot", "/run", "/var/run", "/var/lib/kubelet", "/var/lib/docker")
SYSTEM_ROOTS = ("/", "/dev", "/var", "/var/lib", "/usr", "/home")
# A device plugin registers with the kubelet here, and NVIDIA's chart also keeps its own sockets and CDI files.
PLUGIN_FOLDERS = ("/var/lib/kubelet/device-plugins", "/run/nvidia/mps", "/run/nvidia/mps/shm", "/var/run/cdi")
EFA_PLUGIN = "aws-efa-k8s-device-plugin"


def _is_daemon_of(container: Container, image: str) -> bool:
    return container.resource.kind == "kubernetes.DaemonSet" and all(
        image in each.spec["image"].text().rpartition("/")[2] for each in containers_of(container.resource)
    )


@rule(CONTAINERS)
def containers_are_not_privileged(container: Container) -> Iterator[str]:
    """A privileged container is root on its host, with the host's credentials and its neighbours' data."""
    context = container.spec["securityContext"] if container.in_pod else container.spec
    if context["privileged"].flag() and not _is_daemon_of(container, EFA_PLUGIN):
        yield f"{context.at('privileged')} gives the container its host. Remove it: GPUs and EFA don't need it."


@rule(CONTAINERS)
def containers_add_no_dangerous_capabilities(container: Container) -> Iterator[str]:
    """`SYS_ADMIN` and its like are most of what a privileged container has."""
    for added in container.spec.first("securityContext", "linuxParameters").walk("capabilities.add"):
        if added.text().upper().removeprefix("CAP_") not in HARMLESS_CAPABILITIES:
            yield f"{added.path} adds {added}, which reaches beyond the container. Remove it."


@rule(CONTAINERS)
def containers_share_no_host_namespaces(container: Container) -> Iterator[str]:
    """The host's namespaces show a container its neighbours' processes, memory and traffic."""
    task = container.task
    shared = [task[key] for key in ("hostPID", "hostIPC", "hostNetwork") if task[key].flag()]
    shared += [task[key] for key in ("pidMode", "ipcMode") if task[key].word() == "host"]
    for setting in shared:
        if setting.path.endswith("hostNetwork") and _is_daemon_of(container, EFA_PLUGIN):
            continue  # It looks for EFA among the host's network cards.
        yield f"{setting.path} shares a namespace with the host. Remove it; for shared memory, enlarge /dev/shm."


@rule(CONTAINERS)
def containers_mount_no_system_folders(container: Container) -> Iterator[str]:
    """The host's root, its configuration or its container runtime's socket each give away the host."""
    for volume in container.task["volumes"].each():
        source = volume.first("hostPath", "host")
        path = source.first("path", "sourcePath") if isinstance(source.known(), dict | list) else source
        folder = "/" + "/".join(step for step in path.text().split("/") if step not in ("", "."))
        system = folder in SYSTEM_ROOTS or f"{folder}/".startswith(tuple(f"{each}/" for each in SYSTEM_FOLDERS))
        if folder in PLUGIN_FOLDERS and _is_daemon_of(container, "device-plugin"):
            continue
        if path.given and (system or folder.endswith(".sock") or "/.." in folder):
            yield f"{path.path} mounts the host's {path}. Mount a volume or a scratch folder instead."


@rule(CONTAINERS, advisory=True)
def containers_do_not_ask_for_root(container: Container) -> Iterator[str]:
    """Root in a container is one kernel bug away from root on the host."""
    user = effective(container.spec, container.task, "runAsUser") if container.in_pod else container.spec["user"]
    if user.number() == 0 or user.text().partition(":")[0] in ("root", "0"):
        yield f"{user.path} runs the container as root. Name another user."
    elif container.in_pod and not (non_root := effective(container.spec, container.task, "runAsNonRoot")).flag(True):
        yield f"{non_root.path} lets the container run as root. Set it to true."


@rule(CONTAINERS)
def images_are_pinned(container: Container) -> Iterator[str]:
    """A moving tag lets whoever can push run code under the job's role, and a retry resume with other code."""
    image = container.spec["image"]
    if image.given and not is_pinned(image.text()):
        yield f"{image.path} is {image}, which changes with each push. Name a version or a digest."
