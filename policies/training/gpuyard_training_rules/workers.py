"""What a worker finds when it starts"""

import re
from collections import defaultdict
from collections.abc import Iterator

from gpuyard.limits.nodes import ACCELERATOR_LABEL
from gpuyard.policy.resources import Resource, StackView
from gpuyard.policy.resources.unknowns import remembered, separately
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import resources, rule
from gpuyard.policy.views.containers import CONTAINERS, Container
from gpuyard.policy.views.pod_security import effective
from gpuyard.policy.views.pods import JOBS, POD_CONTAINERS, PODS, Job, Pod, namespace_of, whole_pods
from gpuyard.policy.views.references import text_if_known
from gpuyard_training_rules.kubernetes_jobs import is_distributed
from gpuyard_training_rules.launchers import POD_VARIABLE

FIELDS = re.compile(
    r"metadata\.(name|namespace|uid|(labels|annotations)\['[^']+'\])|spec\.(nodeName|serviceAccountName)"
    r"|status\.(hostIP|podIP)s?"
)
FIRST_WORKER = re.compile(r"(?<![\w.$-])([a-z][a-z0-9-]{0,62})-0\.([a-z][a-z0-9-]{0,62})")
# The container in which each of Kubeflow's operators looks for the work.
MAIN_CONTAINERS = {"PyTorchJob": "pytorch", "TFJob": "tensorflow", "XGBoostJob": "xgboost", "JAXJob": "jax"}
DEFAULT_FILE_MODE = 0o644


def _variable(container: Container, name: str) -> str:
    return next((each["value"].text() for each in container.variables if each["name"].text() == name), "")


@rule(CONTAINERS, advisory=True)
def containers_see_the_gpus_they_use(container: Container) -> Iterator[str]:
    """A container gets only the GPUs that it asks for, and numbers them from 0 whichever they are."""
    if container.resource.kind.endswith("Patch"):
        return
    chosen = [
        int(each)
        for each in _variable(container, "CUDA_VISIBLE_DEVICES").split(",")
        if re.fullmatch(r"[0-9]{1,3}", each)
    ]
    if chosen and max(chosen) >= container.gpus:
        yield f"CUDA_VISIBLE_DEVICES names GPU {max(chosen)}, and the container has {container.gpus:g}. Leave it out."


@rule(PODS, advisory=True)
def pods_on_gpu_nodes_ask_for_one(pod: Pod) -> Iterator[str]:
    """Choosing a node with GPUs gives a pod none of them."""
    if (
        pod.spec["nodeSelector"][ACCELERATOR_LABEL].given
        and not pod.gpus
        and pod.resource.kind != "kubernetes.DaemonSet"
    ):
        yield "The pod selects GPU nodes and asks for no GPU. Add nvidia.com/gpu to its limits."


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
        for name in sorted(
            set(POD_VARIABLE.findall(text_if_known(each["value"]))) & later - earlier - {each["name"].text()}
        ):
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


@rule(PODS, advisory=True)
def pods_on_the_hosts_network_resolve_services(pod: Pod) -> Iterator[str]:
    """On the host's network a pod uses the host's resolver, which knows no Service and no peer."""
    if (
        pod.spec["hostNetwork"].flag()
        and pod.spec["subdomain"].given
        and pod.spec["dnsPolicy"].text("ClusterFirst") == "ClusterFirst"
    ):
        yield "The workers can't resolve each other. Set dnsPolicy to ClusterFirstWithHostNet."


@rule(JOBS, advisory=True)
def workers_call_the_first_by_its_name(job: Job) -> Iterator[str]:
    """The first worker is `<job>-0.<subdomain>`, and has that name only in an Indexed Job that sets `subdomain`."""
    texts = [each for path in ("command", "args", "env.value") for box in job.pod.containers for each in box.walk(path)]
    calls = {found for each in texts for found in FIRST_WORKER.findall(each.text())}
    name, subdomain = job.resource["metadata"]["name"].text() if calls else "", job.pod.spec["subdomain"].text()
    for host, domain in sorted(calls) if job.resource.kind == "kubernetes.Job" and job.workers > 1 else ():
        if (host == name) != (domain == subdomain) or (host == name and not job.indexed):
            yield f"No worker is called {host}-0.{domain}. Make the Job Indexed, with that name and that subdomain."


@rule(JOBS, advisory=True, whole_stack=True)
def network_policies_let_workers_meet(job: Job) -> Iterator[str]:
    """Once a policy selects a pod, only what some policy allows gets through: its peers, and DNS too."""
    policies = _policies(job.resource.stack).get(namespace_of(job.resource), ()) if is_distributed(job) else ()
    labels = job.pod.template["metadata"]["labels"]
    selecting = [
        spec
        for spec in policies
        if all(labels[key] == value for key, value in spec["podSelector"]["matchLabels"].entries().items())
    ]
    for direction in ("Ingress", "Egress"):
        closing = [spec for spec in selecting if direction in (spec["policyTypes"].texts() or ["Ingress"])]
        if closing and not any(spec[direction.lower()].given for spec in policies):
            yield f"A NetworkPolicy allows the workers no {direction.lower()}. Allow them each other, and DNS."


@remembered
def _policies(stack: StackView) -> dict[str, list[Value]]:
    found: dict[str, list[Value]] = defaultdict(list)
    for policy in stack.of("kubernetes.NetworkPolicy"):
        with separately():
            found[namespace_of(policy)].append(policy["spec"])
    return found


@rule(resources(*(f"kubernetes.kubeflow.org.{kind}" for kind in MAIN_CONTAINERS)))
def operators_find_their_container(job: Resource) -> Iterator[str]:
    """Kubeflow's operators look for the work in a container of one fixed name."""
    name = MAIN_CONTAINERS[job.kind.rpartition(".")[2]]
    for pod in whole_pods(job):
        if name not in (each["name"].text() for each in pod.containers):
            yield f"{pod.template.path} has no container called {name}. Rename the one that trains."


@rule(resources("kubernetes.StorageClass", "kubernetes.Service"))
def classes_and_services_have_what_they_need(resource: Resource) -> Iterator[str]:
    """EFS's and Lustre's drivers each need parameters, and a Service needs a port unless it is headless."""
    needed = {
        "efs.csi.aws.com": ("provisioningMode", "fileSystemId"),
        "fsx.csi.aws.com": ("subnetId", "securityGroupIds"),
    }
    given = resource["parameters"]
    # A class with no parameters only labels volumes that are made by hand.
    missing = [key for key in needed.get(resource["provisioner"].text(), ()) if given.given and not given[key].given]
    if missing:
        yield f"The driver needs {' and '.join(missing)}. Add it to parameters."
    spec = resource["spec"]
    if (
        spec.given
        and not spec["ports"].given
        and spec["clusterIP"].text() != "None"
        and spec["type"].text() != "ExternalName"
    ):
        yield "The Service has no ports. Add one, or set clusterIP to None."
