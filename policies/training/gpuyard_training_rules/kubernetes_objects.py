"""What Kubernetes' API server refuses"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from gpuyard.limits import kubernetes
from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import Subjects, resources, rule
from gpuyard.policy.views.nodes import REQUIRED_TERMS
from gpuyard.policy.views.pods import GPU_RESOURCES, JOBS, POD_CONTAINERS, PODS, Job, Pod, amount, whole_pods
from gpuyard.policy.views.references import text_if_known

LONGEST_NAMES = {"Job": 63, "CronJob": 52, "StatefulSet": 52, "Namespace": 63, "Service": 63}
NAMED_AS_HOSTS = ("Namespace", "Service")
PLAIN_OBJECTS = ("Pod", "Deployment", "DaemonSet", "ConfigMap", "Secret", "ServiceAccount", "PersistentVolumeClaim")
SERVERS = tuple(f"kubernetes.{kind}" for kind in ("Deployment", "DaemonSet", "StatefulSet", "ReplicaSet"))
DEVICES = (*GPU_RESOURCES, "vpc.amazonaws.com/efa", "google.com/tpu")
SHAREABLE = ("cpu", "memory", "ephemeral-storage")
EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
POD_WORDS = {
    "restartPolicy": ("Always", "OnFailure", "Never"),
    "dnsPolicy": ("ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"),
    "containers.imagePullPolicy": ("Always", "IfNotPresent", "Never"),
    "containers.ports.protocol": ("TCP", "UDP", "SCTP"),
    "tolerations.operator": ("Equal", "Exists", "Lt", "Gt"),
    "tolerations.effect": EFFECTS,
    f"{REQUIRED_TERMS}.matchExpressions.operator": ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"),
}
JOB_WORDS = {
    "completionMode": ("Indexed", "NonIndexed"),
    "podReplacementPolicy": ("Failed", "TerminatingOrFailed"),
    "podFailurePolicy.rules.action": ("FailJob", "FailIndex", "Ignore", "Count"),
    "podFailurePolicy.rules.onExitCodes.operator": ("In", "NotIn"),
}
OBJECTS = Subjects("Kubernetes objects", ("kubernetes.*",), lambda resource: [resource])


def _other_words(block: Value, words: dict[str, tuple[str, ...]]) -> Iterator[str]:
    for path, allowed in words.items():
        for value in block.walk(path):
            if value.text() not in allowed:
                yield f"{value.path} is {value}. Write {' or '.join(allowed)}."


def _repeated(values: Iterable[Value]) -> list[Value]:
    listed = list(values)
    counts = Counter(value.text() for value in listed)
    return list({value.text(): value for value in listed if counts[value.text()] > 1}.values())


@rule(OBJECTS)
def object_names_and_labels_are_accepted(resource: Resource) -> Iterator[str]:
    """Names are in lower case, and a label's value is at most 63 letters, digits, dashes, dots and underscores."""
    kind, metadata = resource.kind.removeprefix("kubernetes."), resource["metadata"]
    if kind in (*LONGEST_NAMES, *PLAIN_OBJECTS) and (name := text_if_known(metadata["name"])):
        most, valid = (
            LONGEST_NAMES.get(kind, 253),
            kubernetes.is_dns_label if kind in NAMED_AS_HOSTS else kubernetes.is_object_name,
        )
        if len(name) > most or not (
            valid(name) or (len(name) > 63 and re.fullmatch(r"[a-z0-9][a-z0-9.-]*[a-z0-9]", name))
        ):
            yield (
                f"Kubernetes refuses the name {metadata['name']}. "
                f"Use up to {most} lower-case letters, digits and dashes."
            )
    pods = whole_pods(resource)
    for labels in (
        metadata["labels"],
        *(each for pod in pods for each in (pod.template["metadata"]["labels"], pod.spec["nodeSelector"])),
    ):
        for key, value in () if labels.unknown else labels.entries().items():
            if not kubernetes.is_label_key(key) or not kubernetes.is_label_value(text_if_known(value)):
                yield (
                    f"Kubernetes refuses the label {value.path:.200}. Use up to 63 letters, digits, dashes, dots and _."
                )
            elif not value.unknown and not isinstance(value.raw, str | None):
                yield f"{value.path:.200} isn't text. Put it in quotes."


@rule(PODS)
def pod_specs_are_accepted(pod: Pod) -> Iterator[str]:
    """A pod's containers, volumes and tolerations each have a form that the API server insists on."""
    spec = pod.spec
    yield from _other_words(spec, POD_WORDS)
    for what, names in (
        ("container", [each["name"] for each in pod.containers]),
        ("volume", spec.walk("volumes.name")),
    ):
        for name in (each for each in names if each.given and not kubernetes.is_dns_label(each.text())):
            yield f"{name.path} is {name}. Use up to 63 lower-case letters, digits and dashes."
        yield from (f"Two {what}s are named {name}. Rename one." for name in _repeated(names) if name.given)
    for volume in spec["volumes"].items():
        if len([key for key, source in volume.entries().items() if key != "name" and source.raw is not None]) > 1:
            yield f"{volume.path} has several sources. Give each a volume of its own."
    for each in spec["tolerations"].items():
        if each["operator"].text() == "Exists" and each["value"].given:
            yield f"{each.path} tolerates any value, so it takes none. Remove the value, or use Equal."
        elif each["operator"].text() != "Exists" and not each["key"].given:
            yield f"{each.path} has no key. Give one, or use the operator Exists."
        if each["tolerationSeconds"].given and each["effect"].text() != "NoExecute":
            yield f"{each.at('tolerationSeconds')} goes only with the effect NoExecute. Remove it."
    for each in spec.walk(f"{REQUIRED_TERMS}.matchExpressions"):
        if each["values"].given == (each["operator"].text() in ("Exists", "DoesNotExist")):
            yield f"{each.path} is refused. Give values with In and NotIn, and none with Exists."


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
    for path in _repeated(container.walk("volumeMounts.mountPath")):
        yield f"Two volumes are mounted at {path}. Give each a path of its own."
    for path in container.walk("volumeMounts.subPath"):
        if path.text().startswith("/") or ".." in path.text().split("/"):
            yield f"{path.path} is {path}. Give a path inside the volume, with no / before it."
    context = container["securityContext"]
    if context["privileged"].flag() and not context["allowPrivilegeEscalation"].flag(True):
        yield f"{context.path} is privileged and forbids escalation. Keep one of them."


def _device_meant(name: str) -> str | None:
    """A vendor has other devices under its own domain, so there only a plural or a capital is taken for a slip."""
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


@rule(resources(*SERVERS))
def selectors_match_their_own_pods(workload: Resource) -> Iterator[str]:
    """A Deployment and its like must select the pods of their own template, and restart them always."""
    template = workload["spec"]["template"]
    for key, value in workload["spec"]["selector"]["matchLabels"].entries().items():
        if not value.unknown and template["metadata"]["labels"][key] != value:
            yield f"The selector asks for the label {key:.100}: {value}, which the pods lack. Add it to the template."
    if template["spec"]["restartPolicy"].text("Always") != "Always":
        yield "Its pods must restart always. Remove restartPolicy, or use a Job."


@rule(JOBS)
def job_policies_are_accepted(job: Job) -> Iterator[str]:
    """A Job's failure policy, limits for each index and selector depend on each other."""
    spec, per_index = job.spec, job.spec["backoffLimitPerIndex"].given
    yield from _other_words(spec, JOB_WORDS)
    names = {each["name"].text() for each in job.pod.containers}
    for each in spec["podFailurePolicy"]["rules"].items():
        codes = each["onExitCodes"]
        listed = [code.whole() for code in codes["values"].items()]
        if codes.given == each["onPodConditions"].given:
            yield f"{each.path} takes one of onExitCodes and onPodConditions. Set just one."
        if listed != sorted(set(listed)) or (0 in listed and codes["operator"].text() == "In"):
            yield f"{codes.at('values')} is refused. List each code once, in rising order, and not 0."
        if codes["containerName"].given and codes["containerName"].text() not in names:
            yield f"{codes.at('containerName')} is {codes['containerName']}. Name a container of the pod."
        if each["action"].text() == "FailIndex" and not per_index:
            yield f"{each.path} fails an index, which needs backoffLimitPerIndex. Set it."
    if spec["podFailurePolicy"].given and spec["podReplacementPolicy"].text("Failed") != "Failed":
        yield "With a podFailurePolicy, podReplacementPolicy can only be Failed. Remove it."
    if spec["maxFailedIndexes"].given and (not per_index or spec["maxFailedIndexes"] > spec["completions"]):
        yield "maxFailedIndexes needs backoffLimitPerIndex, and can't pass completions. Mend it."
    if spec["successPolicy"].given and not job.indexed:
        yield "successPolicy needs an Indexed Job. Set completionMode to Indexed."
    if spec["selector"].given and not spec["manualSelector"].flag():
        yield "Kubernetes makes a Job's selector itself. Remove it."
    if not all(each["image"].given for each in job.pod.containers):
        yield "A container has no image. Add one."
    name = text_if_known(job.resource["metadata"]["name"])
    if job.indexed and name and not kubernetes.is_dns_label(f"{name}-{max(spec['completions'].whole(1) - 1, 0)}"):
        yield "The Job's name and an index make a host name, of 63 characters and no dot. Shorten the name."
    schedule = job.resource["spec"]["schedule"].text("@")
    if not schedule.startswith("@") and len(schedule.split()) != 5:
        yield "The schedule isn't five fields. Write it like 0 2 * * *, with any zone in timeZone."


@rule(JOBS, advisory=True)
def jobs_can_finish(job: Job) -> Iterator[str]:
    """A Job ends when all its containers do, and a distributed one starts only when all its workers run at once."""
    spec = job.spec
    if job.indexed and job.pod.spec["subdomain"].given and spec["parallelism"].whole(1) < spec["completions"].whole():
        yield "Only some workers run at once, and they wait for the rest. Set parallelism to equal completions."
    for container in job.pod.spec.walk("containers")[1:]:
        if re.search(r"cloud-?sql-proxy|fluent-?(bit|d)|envoy|dcgm-exporter", container["image"].text()):
            yield (
                f"{container.path} never ends, so neither does the Job. Make it an init container that restarts Always."
            )


@rule(resources("kubernetes.ResourceQuota", "kubernetes.ConfigMap"))
def quotas_and_config_maps_are_accepted(resource: Resource) -> Iterator[str]:
    """A quota counts GPUs only as `requests.`, and a ConfigMap holds 1 MiB under plain keys."""
    for key in resource["spec"]["hard"].entries():
        if key.removeprefix("limits.") in GPU_RESOURCES:
            yield f"A quota doesn't count {key}. Write requests.{key.removeprefix('limits.')}."
    data = {} if resource["data"].unknown else resource["data"].entries()
    if sum(len(text_if_known(value)) for value in data.values()) > kubernetes.CONFIG_MAP_BYTES:
        yield "The ConfigMap holds more than 1 MiB. Put the files in the image or a bucket."
    for key in (key for key in data if not re.fullmatch(r"[\w.-]{1,253}", key, re.ASCII)):
        yield f"Kubernetes refuses the key {key:.80}. Use letters, digits, dashes, dots and _, and no slash."
