"""References by name, on AWS, Google and Kubernetes"""

import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches

from gpuyard.policy.resources import Resource, StackView
from gpuyard.policy.resources.unknowns import remembered
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import kinds_in, rule
from gpuyard.policy.views.containers import JOB_DEFINITION, containers_of
from gpuyard.policy.views.hosts import BATCH_POOL, EKS_GROUP, FLEET, TEMPLATE
from gpuyard.policy.views.node_pools import CLUSTER, NODE_POOL
from gpuyard.policy.views.pods import whole_pods
from gpuyard.policy.views.references import known_at, text_if_known
from gpuyard.policy.views.roles import PROFILE, ROLE
from gpuyard_training_rules.kubernetes.references import NAMED_BY_PODS, named_at

# The properties that name a resource of another kind.
NAMING = {
    BATCH_POOL: {
        "serviceRole": ROLE,
        "computeResources.spotIamFleetRole": ROLE,
        "computeResources.instanceRole": PROFILE,
        "computeResources.launchTemplate.launchTemplateName": TEMPLATE,
    },
    "aws.batch.JobQueue": {"computeEnvironmentOrders.computeEnvironment": BATCH_POOL},
    "aws.ecs.TaskDefinition": {"executionRoleArn": ROLE, "taskRoleArn": ROLE},
    "aws.ecs.Service": {
        "cluster": "aws.ecs.Cluster",
        "capacityProviderStrategies.capacityProvider": "aws.ecs.CapacityProvider",
    },
    EKS_GROUP: {"nodeRoleArn": ROLE, "clusterName": "aws.eks.Cluster", "launchTemplate.name": TEMPLATE},
    FLEET: {"launchTemplate.name": TEMPLATE, "placementGroup": "aws.ec2.PlacementGroup"},
    TEMPLATE: {"iamInstanceProfile.name": PROFILE, "iamInstanceProfile.arn": PROFILE},
    "aws.ec2.Instance": {"iamInstanceProfile": PROFILE},
    **{kind: {"role": ROLE} for kind in (PROFILE, "aws.iam.RolePolicy", "aws.iam.RolePolicyAttachment")},
    NODE_POOL: {"cluster": CLUSTER},
    CLUSTER: {"network": "gcp.compute.Network", "subnetwork": "gcp.compute.Subnetwork"},
}
AUTO_NAMED = re.compile(r"-?[0-9a-f]{7,8}$")
MOST_NAMES_COMPARED = 200


@remembered
def _names(stack: StackView) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for each in stack.resources.values():
        name = each.inputs["metadata"] if each.kind.startswith("kubernetes.") else each.inputs
        if isinstance(name.raw, dict) and (text := text_if_known(name["name"])):
            found.setdefault(each.kind, set()).add(text)
    return found


def _meant(value: Value, declared: Collection[str]) -> str | None:
    """The declared name that a reference only just misses: by a slip, or by the ending that Pulumi adds."""
    name = text_if_known(value).rpartition("/")[2]
    if not name or name in declared or len(declared) > MOST_NAMES_COMPARED:
        return None
    if plain := next((each for each in sorted(declared) if AUTO_NAMED.sub("", each) == name), None):
        return plain
    # Names that differ in a number are a series, and no slip.
    close = get_close_matches(name, declared, n=1, cutoff=0.9)
    return close[0] if close and re.sub(r"\d", "", close[0]) != re.sub(r"\d", "", name) else None


@rule(kinds_in("references by name", (*NAMING, JOB_DEFINITION, "kubernetes.*")), advisory=True, whole_stack=True)
def references_match_the_names_in_the_stack(resource: Resource) -> Iterator[str]:
    """A name that is typed out misses its resource by one slip, or by the random ending that Pulumi gives it."""
    named = [
        (value, kind)
        for path, kind in NAMING.get(resource.kind, {}).items()
        for value in known_at(resource.inputs, path)
    ]
    for container in containers_of(resource) if resource.kind == JOB_DEFINITION else ():
        named += [(container.task[key], ROLE) for key in ("jobRoleArn", "executionRoleArn")]
    for pod in whole_pods(resource):
        for kind, paths in NAMED_BY_PODS.items():
            named += [(value, kind) for path in paths for value in named_at(pod, path)]
    for value, kind in named:
        if meant := _meant(value, _names(resource.stack).get(kind, ())):
            yield f'{value.path} is {value}, and the stack declares "{meant:.100}". Pass that resource\'s output.'
