from support.policies import Cases, Each, Ref, declare, nest
from support.rule_cases.parts import cluster, distributed, every_workload, job, limits, node_pool, pod, same

cases = Cases()
add, of = cases.add, cases.of
GPU, SPOT = "nvidia.com/gpu", "cloud.google.com/gke-spot"
IN_ML = {"namespace": "ml"}

of(
    "cluster-roles-have-no-wildcards",
    "kubernetes.Role",
    "rules",
    [[{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]],
    {
        "every verb or every resource": Each(
            [{"apiGroups": [""], "resources": ["*"], "verbs": ["get"]}], [{"verbs": ["*"]}]
        )
    },
)
RBAC = "rbac.authorization.k8s.io"


def may(verb, kind, group="", **more):
    return [{"apiGroups": [group], "resources": [kind], "verbs": [verb]} | more]


of(
    "cluster-roles-allow-no-escalation",
    "kubernetes.ClusterRole",
    "rules",
    [
        may("get", "roles", RBAC),
        may("bind", "clusterroles", RBAC, resourceNames=["view"]),
        may("bind", "roles", "a.io"),
    ],
    {
        "bind on clusterroles": may("bind", "clusterroles", RBAC),
        "escalate on roles": may("escalate", "*", "*"),
        "impersonate on users": may("impersonate", "users"),
        "approve on signers": may("approve", "signers", "certificates.k8s.io"),
    },
)
OTHERS_WORK = "cluster-roles-stay-out-of-others-work"
of(
    OTHERS_WORK,
    "kubernetes.ClusterRole",
    "rules",
    [may("get", "pods/log"), may("get", "secrets", resourceNames=["hub"])],
    {
        "list on secrets": may("list", "secrets"),
        "create on pods/exec": may("create", "pods/exec"),
        "get on nodes/proxy": may("get", "nodes/proxy"),
        "patch on mutating": may("patch", "mutatingwebhookconfigurations", "admissionregistration.k8s.io"),
    },
)
of(OTHERS_WORK, "kubernetes.Role", "rules", [may("list", "secrets")], {})
of(
    "default-accounts-are-not-bound",
    "kubernetes.RoleBinding",
    "subjects",
    [[{"kind": "ServiceAccount", "name": "jobs"}], [{"kind": "Group", "name": "default"}]],
    {"default service account": [{"kind": "ServiceAccount", "name": "default"}]},
)
of(
    "cluster-admin-is-not-bound",
    "kubernetes.ClusterRoleBinding",
    "roleRef.name",
    ["view"],
    {"binds cluster-admin": "cluster-admin"},
)
of(
    "bindings-name-their-subjects",
    "kubernetes.RoleBinding",
    "subjects.name",
    ["vision"],
    {"to system:authenticated": "system:authenticated"},
)

SIZED = limits(cpu="1", memory="1Gi")
add(
    "containers-have-limits",
    same,
    every_workload(pod(SIZED)),
    {
        "containers[0].resources.limits.memory": Each(*every_workload(pod())),
        "initContainers[0].resources.requests.cpu": job(pod(SIZED, initContainers=[{"name": "x"}])),
    },
)
add(
    "containers-have-limits",
    lambda key: job(pod({"resources": {key: {"cpu": 1, "memory": "1Gi"}}})),
    ["limits"],
    {"containers[0].resources.limits.memory": "requests"},
)
add(
    "gpu-requests-equal-their-limits",
    lambda pair: job(pod({"resources": {"requests": {GPU: pair[0]}, "limits": {GPU: pair[1]}}})),
    [("1", 1), (None, "2")],
    {"differs from its limit": ("1", "2"), "without a limit": (1, None), "GPUs come whole": (None, "500m")},
)
add(
    "requests-stay-within-limits",
    lambda size: job(pod({"resources": {"requests": {"memory": size}, "limits": {"memory": "1Gi"}}})),
    ["1G"],
    {"1025Mi, above its limit": "1025Mi"},
)
add(
    "memory-is-given-in-bytes",
    lambda size: job(pod(limits(memory=size))),
    ["512Mi", 2**30],
    {"a thousandth": "512m", "16GB is not a quantity": "16GB", "is 512 bytes": 512},
)
add(
    "mounts-name-their-volumes",
    lambda name: job(pod({"volumeMounts": [{"name": name}]}, volumes=[{"name": "data"}])),
    ["data"],
    {"date, which is no volume": "date"},
)
add(
    "gke-gpu-pods-find-the-driver",
    lambda path: job(
        pod(limits(1) | {"env": [{"name": "LD_LIBRARY_PATH", "value": path}]}, nodeSelector={SPOT: "true"})
    ),
    ["/usr/local/nvidia/lib64:/opt/lib"],
    {"hides the GPU driver": "/opt/lib"},
)


def with_memory(pair):
    mount = {"volumeMounts": [{"name": "shm", "mountPath": pair[0]}]}
    return job(pod(limits(4) | mount, volumes=[{"name": "shm", "emptyDir": pair[1]}]))


MEMORY = {"medium": "Memory"}
add(
    "multi-gpu-containers-have-shared-memory",
    with_memory,
    [("/dev/shm", MEMORY), ("/dev/shm/", MEMORY | {"sizeLimit": "8Gi"})],
    {"Mount an emptyDir": Each(("/shm", MEMORY), ("/dev/shm", {}), ("/dev/shm", MEMORY | {"sizeLimit": "64Mi"}))},
)

IGNORE = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
FAIL = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}}
add(
    "job-specs-are-accepted",
    same,
    [job(), distributed()],
    {
        "restartPolicy is unset": job(pod(restartPolicy=None)),
        "restartPolicy is OnFailure": job(pod(restartPolicy="OnFailure"), podFailurePolicy={"rules": [IGNORE]}),
        "Set completions": job(completionMode="Indexed", parallelism=2),
        "backoffLimitPerIndex needs": job(backoffLimitPerIndex=1),
    },
)
add(
    "parallel-jobs-are-indexed",
    same,
    [job(), distributed(), job(parallelism=5, completions=1)],
    {"5 pods can't tell": job(parallelism=5)},
)
REQUIRED = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms.matchExpressions"
ON_SPOT = pod(nodeSelector={SPOT: "true"})
add(
    "spot-jobs-survive-preemption",
    lambda spec: job(spec, backoffLimit=0),
    [pod(), pod(**nest(REQUIRED, [{"key": SPOT, "operator": "NotIn", "values": ["true"]}]))],
    {
        "one is taken back": Each(
            ON_SPOT,
            pod(tolerations=[{"key": SPOT, "operator": "Exists"}]),
            pod(**nest(REQUIRED, [{"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["spot"]}])),
        )
    },
)
add(
    "spot-jobs-survive-preemption",
    lambda rules: job(ON_SPOT, podFailurePolicy={"rules": rules}),
    [[IGNORE, FAIL]],
    {"one is taken back": [FAIL, IGNORE]},
)
add(
    "preemption-uses-no-retries",
    lambda rules: job(ON_SPOT, podFailurePolicy={"rules": rules}),
    [[IGNORE]],
    {"after 7 preemptions": None},
)
add(
    "stopped-workers-do-not-report-success",
    lambda code: job(pod({"args": [f"trap 'save; exit {code}' TERM; train"]})),
    [143],
    {"exits with 0": 0},
)
add(
    "deployments-do-not-wait-for-training",
    lambda notes: job(pod(limits(1)), metadata={"annotations": notes}),
    [{"pulumi.com/skipAwait": "true"}],
    {"wait for the run": None},
)
add(
    "finished-jobs-are-not-run-again",
    lambda seconds: job(ttlSecondsAfterFinished=seconds),
    [None],
    {"deletes itself": Each(0, 600)},
)


def peers(spec=None, name="peers"):
    return [declare("kubernetes.Service", metadata=IN_ML | {"name": name}, spec=spec), distributed()]


HEADLESS = {"clusterIP": "None", "publishNotReadyAddresses": True}
add("peers-can-find-each-other", peers, [HEADLESS], {f"Set its {key}": HEADLESS | {key: None} for key in HEADLESS})
add("subdomains-have-a-service", lambda name: peers(HEADLESS, name), ["peers"], {"no Service peers": "others"})
add(
    "distributed-jobs-start-whole",
    lambda labels: [distributed(name=name, metadata={"labels": labels}) for name in "ab"],
    [{"kueue.x-k8s.io/queue-name": "gpus"}],
    {"can deadlock": None},
)


def under_quota(hard, workload):
    return [declare("kubernetes.ResourceQuota", metadata=IN_ML, spec={"hard": hard}), workload]


def at_level(level, spec):
    labels = {"pod-security.kubernetes.io/enforce": level}
    return [declare("kubernetes.Namespace", metadata={"name": "ml", "labels": labels}), job(spec)]


add(
    "pods-fit-their-quota",
    lambda gpus: under_quota({f"requests.{GPU}": gpus}, distributed()),
    ["4"],
    {"than the 3 of quota": "3"},
)
add(
    "pods-fit-their-quota",
    lambda sizes: under_quota({"limits.memory": "8Gi"}, job(pod(sizes))),
    [SIZED],
    {"state its limits.memory": None},
)
LEVEL = "pods-meet-their-security-level"
add(
    LEVEL,
    lambda level: at_level(level, pod(nest("securityContext.capabilities.add", ["IPC_LOCK"]))),
    ["privileged"],
    {"capabilities.add[0]": "baseline"},
)
CONTEXT = "spec.template.spec.containers[0].securityContext"
CONFINED = {
    "allowPrivilegeEscalation": False,
    "runAsNonRoot": True,
    "seccompProfile": {"type": "RuntimeDefault"},
    "capabilities": {"drop": ["ALL"]},
}
add(
    LEVEL,
    lambda context: at_level("restricted", pod({"securityContext": context})),
    [CONFINED],
    {f"restricted level, which refuses the pod. Mend {CONTEXT}.{key}": CONFINED | {key: None} for key in CONFINED},
)
add(
    "pods-fit-a-node",
    lambda sizes: [cluster(), node_pool(cluster=Ref("cluster")), job(pod(sizes))],
    [limits(1, cpu="7", memory="24Gi")],
    {"2 GPUs": limits(2), "8 CPUs": limits(cpu="8"), "32768 MiB": limits(memory="32Gi")},
)
