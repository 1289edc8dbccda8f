"""Kubernetes pods and the nodes that must take them"""

from collections.abc import Iterator

from gpuyard.errors import counted, nearest
from gpuyard.limits.gke import GPU_RESOURCE
from gpuyard.limits.nodes import ACCELERATOR_LABEL
from gpuyard.policy.resources import StackView
from gpuyard.policy.resources.unknowns import remembered
from gpuyard.policy.rules import rule
from gpuyard.policy.views.hosts import EKS_GROUP, Hosts
from gpuyard.policy.views.node_pools import CLUSTER, GPU_FAMILY, NODE_POOL, NodePool, pools_in
from gpuyard.policy.views.nodes import nodes_in
from gpuyard.policy.views.pods import PODS, Pod, pods_of

PLUGINS = ("k8s-device-plugin", "nvidia-gpu-device-plugin", "nvidia-device-plugin")
DAEMON_SET = "kubernetes.DaemonSet"


@rule(PODS, advisory=True, whole_stack=True)
def pods_fit_a_node(pod: Pod) -> Iterator[str]:
    """A pod that fits no node stays Pending. Only the pools of its own stack are seen, so this can only warn."""
    pools = _node_shapes(pod.resource.stack)
    if not pools:
        return
    wanted = pod.spec["nodeSelector"][ACCELERATOR_LABEL].text()
    cpus, memory_mib, gpus = pod.asks("cpu"), pod.asks("memory") / (1 << 20), pod.asks(GPU_RESOURCE)
    for pool in pools:
        if pool.gpus < gpus or (wanted and wanted not in (*dict(pool.accelerators), pool.machine.accelerator)):
            continue
        if cpus <= pool.machine.allocatable_cpus and memory_mib <= pool.machine.allocatable_memory_mib:
            return
    asked = counted(gpus, f"{wanted:.60} GPU".lstrip())
    yield (
        f"No node has {asked}, {counted(cpus, 'CPU')} and {memory_mib:.0f} MiB for a pod. "
        "Ask for less, or add a pool of larger machines."
    )


@remembered
def _node_shapes(stack: StackView) -> list[NodePool]:
    """One pool of each shape, or none unless the stack declares a cluster whose nodes are all in its pools."""
    clusters = stack.of(CLUSTER)
    if not clusters or any(
        each["enableAutopilot"].flag() or each["clusterAutoscaling"]["enabled"].flag() for each in clusters
    ):
        return []
    pools = [pool for holder in stack.of(CLUSTER, NODE_POOL) for pool in pools_in(holder)]
    return list({(pool.machine_type, *pool.accelerators): pool for pool in pools}.values())


@rule(PODS, advisory=True, whole_stack=True)
def pods_find_a_pool(pod: Pod) -> Iterator[str]:
    """A pod stays Pending unless a pool has its labels and its GPUs, and no taint that it doesn't tolerate.

    Only the pools of its own stack are seen, so this can only warn.
    """
    if not (pools := nodes_in(pod.resource.stack)):
        return
    selected = [each for each in pools if each.are_selected_by(pod)]
    fitting = [each for each in selected if each.gpus >= min(pod.gpus, 1)]
    chooses = pod.spec["nodeSelector"].given or pod.gpus
    if not selected:
        if pod.resource.kind != DAEMON_SET:  # One that runs nowhere waits for nothing.
            yield "No pool has the labels that the pod selects. Mend its nodeSelector or affinity, or label a pool."
    elif not fitting:
        yield f'The pod asks for GPUs, and pool "{selected[0].resource.name}" has none. Select a pool that has.'
    elif all(each.repelling(pod) for each in fitting) and (
        chooses or pod.resource.stack.of(CLUSTER, "aws.eks.Cluster")
    ):
        taint = fitting[0].repelling(pod)[0]
        yield f'Pool "{fitting[0].resource.name}" has the taint {taint.key:.100}, which repels the pod. Tolerate it.'


@rule(PODS, advisory=True, whole_stack=True)
def pods_fit_an_eks_node(pod: Pod) -> Iterator[str]:
    """A pod's GPUs must all be on one node, and a node keeps some of its CPUs and memory for itself."""
    pools = [each for each in nodes_in(pod.resource.stack) if each.are_selected_by(pod)]
    if not pools or any(each.resource.kind != EKS_GROUP for each in pools):
        return
    hosts = [host for each in pools for host in Hosts(each.resource).types]
    cpus, mib = pod.asks("cpu"), pod.asks("memory") / (1 << 20)
    if hosts and not any(pod.gpus <= host.gpus and cpus < host.vcpus and mib < host.memory_mib for host in hosts):
        yield (
            f"No node has {counted(pod.gpus, 'GPU')}, {counted(cpus, 'CPU')} and {mib:.0f} MiB to spare. "
            "Ask for less, or use larger nodes."
        )


def _is_plugin(pod: Pod) -> bool:
    images = (each["image"].text() for each in pod.containers)
    return pod.resource.kind == DAEMON_SET and any(
        name in image and "efa" not in image for image in images for name in PLUGINS
    )


@remembered
def _plugins(stack: StackView) -> list[Pod]:
    return [pod for each in stack.of(DAEMON_SET) for pod in pods_of(each) if _is_plugin(pod)]


@remembered
def installs_charts(stack: StackView) -> bool:
    return any(each.type.startswith(("kubernetes:helm", "aws:eks/addon")) for each in stack.resources.values())


@rule(PODS, advisory=True, whole_stack=True)
def device_plugins_reach_every_gpu_node(pod: Pod) -> Iterator[str]:
    """An EKS node offers its GPUs only once NVIDIA's device plugin runs on it. Bottlerocket has its own."""
    stack = pod.resource.stack
    if not stack.of(EKS_GROUP) or not (_is_plugin(pod) or pod.asks(GPU_RESOURCE)):
        return
    for pool in (each for each in nodes_in(stack) if each.gpus and each.resource.kind == EKS_GROUP):
        served = any(pool.are_selected_by(each) and not pool.repelling(each) for each in _plugins(stack))
        if served or pool.resource["amiType"].text().startswith("BOTTLEROCKET"):
            continue
        if _is_plugin(pod):
            yield f'The plugin doesn\'t run on pool "{pool.resource.name}". Select its labels and tolerate its taints.'
        elif not _plugins(stack) and not installs_charts(stack):
            yield f'Nothing offers the GPUs of pool "{pool.resource.name}" to pods. Deploy NVIDIA\'s device plugin.'


@rule(PODS, whole_stack=True)
def autopilot_pods_name_their_gpu(pod: Pod) -> Iterator[str]:
    """Autopilot makes a node to suit each pod, and must be told which GPU."""
    clusters = pod.resource.stack.of(CLUSTER)
    if len(clusters) == 1 and clusters[0]["enableAutopilot"].flag() and pod.gpus and not pod.spec["affinity"].given:
        selector = pod.spec["nodeSelector"]
        if not selector.first(ACCELERATOR_LABEL, "cloud.google.com/compute-class").given:
            yield f"The pod doesn't say which GPU it needs. Add {ACCELERATOR_LABEL} to its nodeSelector."


@rule(PODS, advisory=True)
def selectors_name_real_accelerators(pod: Pod) -> Iterator[str]:
    """GKE labels a node with its accelerator's full name, in which older GPUs have `tesla` and newer ones don't."""
    wanted = pod.spec["nodeSelector"][ACCELERATOR_LABEL]
    if wanted.given and wanted.text() not in (known := _accelerators(pod.resource.stack)):
        yield (
            f"The catalogue has no accelerator {wanted}. "
            f"Use {nearest(wanted.text(), known) or min(known)}, if that is meant."
        )


@remembered
def _accelerators(stack: StackView) -> set[str]:
    catalogue = stack.catalogue
    machines = (catalogue.gce(name) for name in catalogue.gce_names() if GPU_FAMILY.match(name))
    return {*catalogue.attachable_gpu_names(), *(each.accelerator for each in machines if each and each.accelerator)}


@rule(PODS, advisory=True)
def pods_on_gpu_nodes_ask_for_one(pod: Pod) -> Iterator[str]:
    """Choosing a node with GPUs gives a pod none of them."""
    if pod.spec["nodeSelector"][ACCELERATOR_LABEL].given and not pod.gpus and pod.resource.kind != DAEMON_SET:
        yield "The pod selects GPU nodes and asks for no GPU. Add nvidia.com/gpu to its limits."
