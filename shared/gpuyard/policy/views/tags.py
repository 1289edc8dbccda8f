"""Tags and labels, in every form that a resource or its provider gives them."""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import resources

KEYS = {"type": "array", "items": {"type": "string"}}
FLEET = "aws.autoscaling.Group"
BILLED = resources(
    *("aws.ec2.Instance", "aws.ec2.LaunchTemplate", "aws.ec2.NatGateway", "aws.ec2.VpcEndpoint", "aws.ec2.Eip"),
    *("aws.ec2.CapacityReservation", FLEET, "aws.ebs.Volume", "aws.ebs.Snapshot", "aws.efs.FileSystem"),
    *("aws.batch.ComputeEnvironment", "aws.batch.JobDefinition", "aws.ecs.Cluster", "aws.ecs.Service"),
    *("aws.ecs.TaskDefinition", "aws.eks.NodeGroup", "aws.s3.Bucket", "aws.ecr.Repository", "aws.kms.Key"),
    *("aws.cloudwatch.LogGroup", "aws.sqs.Queue", "aws.secretsmanager.Secret"),
    *("gcp.container.Cluster", "gcp.compute.Instance", "gcp.compute.Disk", "gcp.storage.Bucket"),
    "gcp.artifactregistry.Repository",
)


def lacking(resource: Resource, keys: str) -> str:
    word, defaults = ("tag", "defaultTags") if resource.kind.startswith("aws.") else ("label", "defaultLabels")
    where = (
        "tags, with propagateAtLaunch" if resource.kind == FLEET else f"its {word}s, or to its provider's {defaults}"
    )
    return f"The resource lacks the {word} {keys}. Add it to {where}."


def has_tag(resource: Resource, *keys: str) -> bool:
    """Whether a resource has a tag or label with any of these keys, in any letter case."""
    wanted = {key.lower() for key in keys}
    return any(key.lower() in wanted and value.given for key, value in _tags(resource))


def _tags(resource: Resource) -> Iterator[tuple[str, Value]]:
    if resource.kind == FLEET:  # The one kind that a provider's default tags don't reach.
        yield from ((tag["key"].text(), tag["value"]) for tag in resource["tags"].items())
        return
    if resource.kind.startswith("aws."):
        defaults, own = resource.provider["defaultTags"].document()["tags"], resource["tags"]
    else:
        defaults, own = resource.provider["defaultLabels"].document(), resource.inputs.first("resourceLabels", "labels")
    # Whichever is known comes first, since it may settle the matter.
    for tags in sorted((own, defaults), key=lambda each: each.unknown):
        yield from tags.entries().items()
