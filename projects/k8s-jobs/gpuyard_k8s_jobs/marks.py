"""The admission policy that lets a job create only one pod: the mark that its launcher leaves on a bad node."""

import json

import pulumi
import pulumi_kubernetes as k8s

from gpuyard.jobs import workloads
from gpuyard.jobs.launcher.marks import MARK_LIMITS, MARK_SECONDS, SAFE_TO_EVICT
from gpuyard.stack import Stack
from gpuyard_k8s_jobs.cluster import on_cluster
from gpuyard_k8s_jobs.settings import Settings

# The API server takes both from the token, which is bound to the worker's pod.
OWN_POD, OWN_NODE = (f"request.userInfo.extra['authentication.kubernetes.io/{of}-name'][0]" for of in ("pod", "node"))
REQUIREMENTS = {
    "be the only one of its worker": f"object.metadata.name == {OWN_POD} + '-bad-gpus'",
    "be on its worker's node": f"object.spec.nodeName == {OWN_NODE}",
    "end within a day": f"object.spec.activeDeadlineSeconds <= {MARK_SECONDS} && !has(object.metadata.finalizers)"
    " && object.spec.terminationGracePeriodSeconds <= 1",
    "let its node be removed": f"object.metadata.annotations['{SAFE_TO_EVICT}'] == 'true'",
    "take next to nothing": "size(object.spec.containers) == 1 && !has(object.spec.initContainers)"
    " && !has(object.spec.resources) && !has(object.spec.resourceClaims)"
    f" && object.spec.containers[0].resources.limits == {json.dumps(MARK_LIMITS)}"
    f" && object.spec.containers[0].resources.requests == {json.dumps(dict.fromkeys(MARK_LIMITS, '0'))}",
    "keep no other pod away": "!has(object.spec.affinity)",
    "read no secret": "object.spec.serviceAccountName == 'default' && !has(object.spec.volumes)"
    " && !has(object.spec.containers[0].env) && !has(object.spec.containers[0].envFrom)",
}


def declare_limits_on_marks(stack: Stack[Settings]) -> pulumi.Resource:
    name, account = stack.names.of("marks"), workloads.account_name(stack.names)
    pods: k8s.admissionregistration.v1.NamedRuleWithOperationsArgsDict = {
        "api_groups": [""],
        "api_versions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["pods"],
    }
    is_a_job = f"request.userInfo.username == 'system:serviceaccount:' + request.namespace + ':{account}'"
    policy = k8s.admissionregistration.v1.ValidatingAdmissionPolicy(
        "marks",
        metadata={"name": name},
        spec={
            "failure_policy": "Fail",
            "match_constraints": {"resource_rules": [pods]},
            "match_conditions": [{"name": "made-by-a-job", "expression": is_a_job}],
            "validations": [
                {"expression": test, "message": f"A pod that a job makes marks a bad node, and must {requirement}."}
                for requirement, test in REQUIREMENTS.items()
            ],
        },
        opts=on_cluster(stack),
    )
    return k8s.admissionregistration.v1.ValidatingAdmissionPolicyBinding(
        "marks",
        metadata={"name": name},
        spec={"policy_name": name, "validation_actions": ["Deny"]},
        opts=on_cluster(stack, depends_on=[policy]),
    )
