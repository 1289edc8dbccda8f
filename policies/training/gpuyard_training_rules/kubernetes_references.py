"""Labels, annotations and names that another object must read"""

import re
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase

from gpuyard.limits.kubernetes import BUCKET_SIDECAR
from gpuyard.policy.resources import Resource, StackView
from gpuyard.policy.resources.unknowns import collecting_gaps, remembered, separately
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import resources, rule
from gpuyard.policy.views.iam import statements_in
from gpuyard.policy.views.pods import JOBS, PODS, Job, Pod, namespace_of, whole_pods
from gpuyard.policy.views.references import one_of, text_if_known
from gpuyard_training_rules.kubernetes_jobs import is_distributed

ACCOUNT, GOOGLE_ACCOUNT = "kubernetes.ServiceAccount", "gcp.serviceaccount.Account"
GOOGLE_IDENTITY, AWS_IDENTITY = "iam.gke.io/gcp-service-account", "eks.amazonaws.com/role-arn"
POD, OWNER = "the pod's template", "the workload itself"
# Where each is read: on which object, and among its labels or its annotations.
READ_AT = {
    **dict.fromkeys(
        (
            *(
                BUCKET_SIDECAR,
                "gke-gcsfuse/memory-limit",
                "gke-gcsfuse/cpu-limit",
                "gke-gcsfuse/ephemeral-storage-limit",
            ),
            *(
                "gke-parallelstore/volumes",
                "cluster-autoscaler.kubernetes.io/safe-to-evict",
                "karpenter.sh/do-not-disrupt",
            ),
            *(
                "networking.gke.io/interfaces",
                "networking.gke.io/default-interface",
                "devices.gke.io/container.tcpxo-daemon",
            ),
            *("k8s.v1.cni.cncf.io/networks", "kueue.x-k8s.io/podset-required-topology"),
        ),
        (POD, "annotations"),
    ),
    **dict.fromkeys(("kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/priority-class"), (OWNER, "labels")),
    **dict.fromkeys(
        ("pulumi.com/skipAwait", "pulumi.com/waitFor", "pulumi.com/replaceUnready"), (OWNER, "annotations")
    ),
    **dict.fromkeys((GOOGLE_IDENTITY, AWS_IDENTITY), ("the ServiceAccount", "annotations")),
    "pod-security.kubernetes.io/enforce": ("the Namespace", "labels"),
}
NAMED_BY_PODS = {
    "kubernetes.ConfigMap": (
        "volumes.configMap.name",
        "*.envFrom.configMapRef.name",
        "*.env.valueFrom.configMapKeyRef.name",
    ),
    "kubernetes.Secret": (
        *("volumes.secret.secretName", "imagePullSecrets.name"),
        *("*.envFrom.secretRef.name", "*.env.valueFrom.secretKeyRef.name"),
    ),
    "kubernetes.PersistentVolumeClaim": ("volumes.persistentVolumeClaim.claimName",),
    ACCOUNT: ("serviceAccountName",),
}
JOB_NAME_LABELS = ("job-name", "batch.kubernetes.io/job-name")


def _has(metadata: Value, section: str, key: str) -> bool:
    return metadata[section][key].given


@rule(resources("kubernetes.*"), advisory=True)
def labels_and_annotations_are_where_they_are_read(resource: Resource) -> Iterator[str]:
    """Kubernetes accepts any label or annotation on any object, and whatever reads it looks in one place only."""
    own, pods = resource["metadata"], whole_pods(resource)
    places = {f"the {resource.kind.removeprefix('kubernetes.')}": [own]}
    if pods:
        inner = [resource["spec"]["jobTemplate"]["metadata"]] if resource.kind == "kubernetes.CronJob" else []
        places = {OWNER: [own, *inner], POD: [pod.template["metadata"] for pod in pods]}
    elif resource.kind not in (ACCOUNT, "kubernetes.Namespace"):
        return
    blocks = [each[section] for listed in places.values() for each in listed for section in ("labels", "annotations")]
    for key in sorted({key for block in blocks for key in block.entries()} & READ_AT.keys()):
        place, section = READ_AT[key]
        # Kueue also queues the pods of a server one by one, by their own label.
        by_pod = key.startswith("kueue.") and resource.kind not in JOBS.kinds and place == OWNER
        if not any(
            _has(each, section, key) for each in (*places.get(place, ()), *(places.get(POD, ()) if by_pod else ()))
        ):
            yield f"Nothing reads {key} where it is. Put it in the {section} of {place}."


@remembered
def _by_name(stack: StackView) -> dict[tuple[str, str], dict[str, Resource]]:
    """By kind and name, and then by namespace."""
    found: dict[tuple[str, str], dict[str, Resource]] = defaultdict(dict)
    with collecting_gaps():
        for each in stack.of(*NAMED_BY_PODS, "kubernetes.Service"):
            with separately():
                found[each.kind, each["metadata"]["name"].text()][namespace_of(each)] = each
    return found


def beside(pod: Pod, kind: str, name: Value) -> Resource | None:
    """The object of this name in the pod's namespace, if the stack declares it."""
    homes = _by_name(pod.resource.stack).get((kind, text_if_known(name))) if name.given else None
    return homes.get(namespace_of(pod.resource)) if homes else None


def named_at(pod: Pod, path: str) -> list[Value]:
    if path.startswith("*."):
        return [value for container in pod.containers for value in container.walk(path[2:])]
    return pod.spec.walk(path)


@rule(PODS, advisory=True, whole_stack=True)
def pods_share_a_namespace_with_what_they_use(pod: Pod) -> Iterator[str]:
    """A pod can use only the ConfigMaps, Secrets, claims and accounts of its own namespace."""
    for kind, paths in NAMED_BY_PODS.items():
        for name in (value for path in paths for value in named_at(pod, path)) if pod.resource.stack.of(kind) else ():
            homes = _by_name(pod.resource.stack).get((kind, name.text()))
            if homes and namespace_of(pod.resource) not in homes:
                yield (
                    f"{name.path} is {name}, which the stack declares only in {min(homes):.63}. Move it beside the pod."
                )


@rule(PODS, whole_stack=True)
def pods_name_keys_that_exist(pod: Pod) -> Iterator[str]:
    """A pod whose variable names a missing key waits in CreateContainerConfigError."""
    for kind, path in (("kubernetes.ConfigMap", "configMapKeyRef"), ("kubernetes.Secret", "secretKeyRef")):
        for source in named_at(pod, f"*.env.valueFrom.{path}"):
            holder = None if source["optional"].flag() else beside(pod, kind, source["name"])
            held = [holder[key] for key in ("data", "stringData") if holder[key].given] if holder else []
            if holder and held and not any(each.unknown or source["key"].text() in each for each in held):
                yield f'"{holder.name}" has no key {source["key"]}. Add it, or mend {source.path}.'


@rule(JOBS, whole_stack=True)
def headless_services_select_their_workers(job: Job) -> Iterator[str]:
    """A headless Service gives names only to the pods that its selector matches."""
    service = beside(job.pod, "kubernetes.Service", job.pod.spec["subdomain"]) if is_distributed(job) else None
    labels, name = job.pod.template["metadata"]["labels"], job.resource["metadata"]["name"]
    for key, wanted in service["spec"]["selector"].entries().items() if service else ():
        actual = name if key in JOB_NAME_LABELS and not labels[key].given else labels[key]
        if "controller-uid" not in key and "completion-index" not in key and actual != wanted:
            yield f"The Service selects {key:.100}: {wanted}, which the workers lack. Make them agree."


@rule(resources(ACCOUNT), whole_stack=True)
def cloud_identities_trust_their_account(account: Resource) -> Iterator[str]:
    """A ServiceAccount's annotation only asks for an identity. The identity must name that namespace and account."""
    annotations = account["metadata"]["annotations"]
    if google := one_of(account, annotations[GOOGLE_IDENTITY], GOOGLE_ACCOUNT) or _by_address(
        account, annotations[GOOGLE_IDENTITY]
    ):
        member = f".svc.id.goog[{namespace_of(account)}/{account['metadata']['name'].text()}]"
        grants = [
            each
            for kind in ("IAMMember", "IAMBinding")
            for each in google.referrers(f"gcp.serviceaccount.{kind}", "serviceAccountId")
        ]
        members = [
            each
            for grant in grants
            if grant["role"].text().endswith(("workloadIdentityUser", "TokenCreator"))
            for each in grant.inputs.first("member", "members").texts()
        ]
        if not any(each.endswith(member) or each.startswith("principal") for each in members) and not _grants_elsewhere(
            account.stack
        ):
            yield (
                f'Account "{google.name}" doesn\'t admit it. '
                f"Grant roles/iam.workloadIdentityUser to <project>{member:.200}."
            )
    if role := one_of(account, annotations[AWS_IDENTITY], "aws.iam.Role"):
        subject = f"system:serviceaccount:{namespace_of(account)}:{account['metadata']['name'].text()}"
        role["assumeRolePolicy"].known()
        federated = [
            each for each in statements_in(role, "assumeRolePolicy") if each.covered(["sts:AssumeRoleWithWebIdentity"])
        ]
        named = [
            [text for key, texts in each.limits.items() if key.endswith(":sub") for text in texts] for each in federated
        ]
        if not any(not texts or any(fnmatchcase(subject, text) for text in texts) for texts in named):
            yield f'Role "{role.name}" doesn\'t admit it. Allow sts:AssumeRoleWithWebIdentity to {subject:.200}.'


def _by_address(account: Resource, address: Value) -> Resource | None:
    name = text_if_known(address).partition("@")[0]
    return _google_accounts(account.stack).get(name) if name else None


@remembered
def _google_accounts(stack: StackView) -> dict[str, Resource]:
    return {text_if_known(each["accountId"]): each for each in stack.of(GOOGLE_ACCOUNT)}


@remembered
def _grants_elsewhere(stack: StackView) -> bool:
    """Whether the role may be granted in a way that names no account of this stack."""
    grants = stack.of(
        "gcp.projects.IAMMember",
        "gcp.projects.IAMBinding",
        "gcp.serviceaccount.IAMMember",
        "gcp.serviceaccount.IAMBinding",
    )
    return bool(stack.of("gcp.serviceaccount.IAMPolicy")) or any(
        text_if_known(each["role"]).endswith("workloadIdentityUser")
        and not one_of(each, each["serviceAccountId"], GOOGLE_ACCOUNT)
        for each in grants
    )


@rule(resources(ACCOUNT, "gcp.serviceaccount.IAMMember", "gcp.serviceaccount.IAMBinding"))
def workload_identities_are_spelt_right(resource: Resource) -> Iterator[str]:
    """The annotation takes an account's address or a role's ARN, and the grant a member of one exact form."""
    if resource.kind == ACCOUNT:
        annotations = resource["metadata"]["annotations"]
        for key, form, words in (
            (GOOGLE_IDENTITY, r"[^/:@]+@.+", "the account's address"),
            (AWS_IDENTITY, r"arn:.+:role/.+", "a role's ARN"),
        ):
            if (text := text_if_known(annotations[key])) and not re.fullmatch(form, text):
                yield f"{key} is {annotations[key]}. It takes {words}."
        return
    listed = resource.inputs.first("member", "members")
    for member in [] if listed.unknown else listed.items():
        text = text_if_known(member)
        if ".svc.id.goog" in text and not re.fullmatch(r"serviceAccount:.+\.goog\[[^/\]]+/[^/\]]+\]|principal.+", text):
            yield f"{member.path} is {member}. Write serviceAccount:<project>.svc.id.goog[<namespace>/<account>]."
