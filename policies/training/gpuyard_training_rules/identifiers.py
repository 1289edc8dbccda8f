"""Names, ids and ARNs"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.unknowns import separately
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import Subjects, rule
from gpuyard.policy.views.containers import ECS_CONTAINERS, Container
from gpuyard.policy.views.references import known_at, text_if_known
from gpuyard.policy.views.roles import PROFILE, ROLE


@dataclass(frozen=True)
class Form:
    pattern: str
    words: str

    def fits(self, text: str) -> bool:
        return re.fullmatch(self.pattern, text, re.ASCII | re.DOTALL) is not None


def _arn(service: str, what: str, words: str, *, or_name: bool = False) -> Form:
    pattern = rf"arn:aws[\w-]*:{service}:[\w-]*:(\d{{12}}|aws):{what}[/:].+" + r"|(?!arn:).+" * or_name
    return Form(pattern, f"the {'name or ' * or_name}ARN of {words}")


def _id(prefix: str, words: str) -> Form:
    return Form(rf"{prefix}-.+", f"the id of {words}, which starts with {prefix}-")


def _name(characters: str, most: int, words: str, first: str = "") -> Form:
    return Form(rf"{first}[{characters}]{{1,{most}}}", f"up to {most} {words}")


def _google_name(most: int) -> Form:
    words = f"up to {most} lower-case letters, digits and dashes, from a letter to a letter or digit"
    return Form(rf"[a-z]([a-z0-9-]{{0,{most - 2}}}[a-z0-9])?", words)


ROLE_ARN, A_ROLE = _arn("iam", "role", "a role"), _arn("iam", "role", "a role", or_name=True)
KEY_ARN, POLICY_ARN = _arn("kms", "(key|alias)", "a KMS key"), _arn("iam", "policy", "a policy")
NO_ARN = Form(r"(?!arn:).+", "its name, not its ARN")
SUBNET, GROUP, FILE_SYSTEM = _id("subnet", "a subnet"), _id("sg", "a security group"), _id("fs", "a file system")
IMAGE = Form(r"ami-.+|resolve:ssm:.+", "the id of an image, which starts with ami-")
TEMPLATE = _id("lt", "a launch template")
REFERENCES: dict[str, dict[str, Form]] = {
    "aws.batch.ComputeEnvironment": {
        "serviceRole": A_ROLE,
        "computeResources.instanceRole": _arn("iam", "instance-profile", "an instance profile", or_name=True),
        "computeResources.spotIamFleetRole": A_ROLE,
        "computeResources.subnets": SUBNET,
        "computeResources.securityGroupIds": GROUP,
        "computeResources.imageId": IMAGE,
        "computeResources.launchTemplate.launchTemplateId": TEMPLATE,
    },
    "aws.batch.JobQueue": {"schedulingPolicyArn": _arn("batch", "scheduling-policy", "a scheduling policy")},
    "aws.autoscaling.Group": {"vpcZoneIdentifiers": SUBNET, "launchTemplate.id": TEMPLATE},
    "aws.ec2.Instance": {"iamInstanceProfile": NO_ARN, "subnetId": SUBNET, "vpcSecurityGroupIds": GROUP},
    "aws.ec2.LaunchTemplate": {
        "iamInstanceProfile.arn": _arn("iam", "instance-profile", "an instance profile"),
        "iamInstanceProfile.name": NO_ARN,
        "imageId": IMAGE,
        "vpcSecurityGroupIds": GROUP,
        "networkInterfaces.securityGroups": GROUP,
        "securityGroupNames": Form(r"(?!sg-).+", "a group's name, and ids belong in vpcSecurityGroupIds"),
    },
    "aws.ebs.Volume": {"kmsKeyId": KEY_ARN, "availabilityZone": Form(r".+\d[a-z]", "a zone, such as us-west-2a")},
    "aws.ecs.TaskDefinition": {"executionRoleArn": A_ROLE, "taskRoleArn": A_ROLE},
    "aws.ecs.Service": {"networkConfiguration.subnets": SUBNET, "networkConfiguration.securityGroups": GROUP},
    "aws.efs.FileSystem": {"kmsKeyId": KEY_ARN},
    "aws.efs.MountTarget": {"subnetId": SUBNET, "securityGroups": GROUP},
    "aws.fsx.LustreFileSystem": {"kmsKeyId": KEY_ARN, "securityGroupIds": GROUP},
    "aws.fsx.DataRepositoryAssociation": {
        "dataRepositoryPath": Form(r"s3://.+", "an address that starts with s3://"),
        "fileSystemPath": Form(r"/.*", "a path that starts with /"),
    },
    "aws.eks.NodeGroup": {"nodeRoleArn": ROLE_ARN, "clusterName": NO_ARN, "subnetIds": SUBNET},
    "aws.eks.Cluster": {"roleArn": ROLE_ARN},
    "aws.cloudwatch.LogGroup": {"kmsKeyId": KEY_ARN},
    ROLE: {"permissionsBoundary": POLICY_ARN, "managedPolicyArns": POLICY_ARN},
    PROFILE: {"role": NO_ARN},
    "aws.iam.RolePolicy": {"role": NO_ARN},
    "aws.iam.RolePolicyAttachment": {"role": NO_ARN, "policyArn": POLICY_ARN},
}
PROFILE_REFERENCES = {
    "aws.batch.ComputeEnvironment": "computeResources.instanceRole",
    "aws.ec2.Instance": "iamInstanceProfile",
    "aws.ec2.LaunchConfiguration": "iamInstanceProfile",
    "aws.ec2.LaunchTemplate": "iamInstanceProfile",
}
PLAIN = _name(r"\w-", 128, "letters, digits, dashes and underscores")
IAM_CHARACTERS = (r"\w+=,.@-", "letters, digits and any of +=,.@_-")
GROUP_TEXT = _name(r"\w .:/()#,@\[\]+=&;{}!$*-", 255, "ASCII letters, digits, spaces and any of ._-:/()#,@[]+=&;{}!$*")
NAMES: dict[str, dict[str, Form]] = {
    "aws.batch.ComputeEnvironment": {"name": PLAIN, "computeEnvironmentName": PLAIN},
    **{key: {"name": PLAIN} for key in ("aws.batch.JobQueue", "aws.batch.JobDefinition", "aws.batch.SchedulingPolicy")},
    **{
        f"aws.ecs.{kind}": {key: _name(r"\w-", 255, "letters, digits, dashes and underscores")}
        for kind, key in (("TaskDefinition", "family"), ("Cluster", "name"), ("Service", "name"))
    },
    "aws.ecs.CapacityProvider": {
        "name": _name(
            r"\w-", 255, "letters, digits, - and _, not starting with aws, ecs or fargate", "(?!aws|ecs|fargate)"
        )
    },
    "aws.eks.NodeGroup": {
        "nodeGroupName": _name(r"\w-", 63, "letters, digits, dashes and underscores"),
        "nodeGroupNamePrefix": _name(r"\w-", 37, "letters, digits, dashes and underscores"),
    },
    ROLE: {key: _name(IAM_CHARACTERS[0], most, IAM_CHARACTERS[1]) for key, most in (("name", 64), ("namePrefix", 38))},
    **{key: {"name": _name(IAM_CHARACTERS[0], 128, IAM_CHARACTERS[1])} for key in (PROFILE, "aws.iam.Policy")},
    "aws.ec2.LaunchTemplate": {"name": Form(r"[\w()./-]{3,128}", "3 to 128 letters, digits and any of ().-/_")},
    "aws.ec2.SecurityGroup": {
        "name": Form(f"(?!sg-){GROUP_TEXT.pattern}", f"{GROUP_TEXT.words}, not starting with sg-"),
        **dict.fromkeys(("description", "ingress.description", "egress.description"), GROUP_TEXT),
    },
    **{
        key: {"description": GROUP_TEXT}
        for key in ("aws.ec2.SecurityGroupRule", "aws.vpc.SecurityGroupIngressRule", "aws.vpc.SecurityGroupEgressRule")
    },
    "aws.efs.FileSystem": {"creationToken": _name(r"\x20-\x7e", 64, "ASCII characters")},
    "aws.ecr.Repository": {"name": Form(r"[a-z0-9][a-z0-9._/-]{1,255}", "lower-case letters, digits and any of ._-/")},
    "aws.s3.Bucket": {
        "bucket": Form(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", "3 to 63 lower-case letters, digits, . and -")
    },
    "aws.cloudwatch.LogGroup": {"name": _name(r"\w./#-", 512, "letters, digits and any of ._-/#")},
    **{key: {"name": _google_name(40)} for key in ("gcp.container.Cluster", "gcp.container.NodePool")},
    **{
        f"gcp.compute.{kind}": {"name": _google_name(63)}
        for kind in ("InstanceTemplate", "Disk", "Network", "Subnetwork", "Firewall", "Router", "RouterNat")
    },
    "gcp.compute.Instance": dict.fromkeys(("name", "tags"), _google_name(63)),
    "gcp.filestore.Instance": {"name": _google_name(63)},
    "gcp.serviceaccount.Account": {
        "accountId": Form(r"[a-z][a-z0-9-]{4,28}[a-z0-9]", "6 to 30 lower-case letters, digits and dashes")
    },
}
GOOGLE_LABELS = {
    "gcp.container.Cluster": "resourceLabels",
    "gcp.container.NodePool": "nodeConfig.resourceLabels",
    **dict.fromkeys(("gcp.compute.Instance", "gcp.compute.InstanceTemplate", "gcp.compute.Disk"), "labels"),
    **dict.fromkeys(("gcp.filestore.Instance", "gcp.storage.Bucket"), "labels"),
}
LABEL_TEXT = re.compile(r"[\w-]{0,63}")


def _of(label: str, table: dict[str, object] | dict[str, str] | dict[str, dict[str, Form]]) -> Subjects[Resource]:
    return Subjects(label, tuple(table), lambda resource: [resource])


def _misfit(value: Value, form: Form) -> Iterator[str]:
    if (text := text_if_known(value)) and not form.fits(text):
        yield f"{value.path} is {value}. It takes {form.words}."


@rule(_of("references to roles, profiles, keys, subnets, groups and images", REFERENCES))
def references_are_of_the_right_kind(resource: Resource) -> Iterator[str]:
    """Some properties take a name, some an id and some an ARN, and Batch's `instanceRole` takes no role at all."""
    for path, form in REFERENCES[resource.kind].items():
        for value in known_at(resource.inputs, path):
            if value.raw in ("", None):  # An item of a list: a lone empty value counts as left out.
                yield f"{value.path} is empty. It takes {form.words}."
            yield from _misfit(value, form)


@rule(ECS_CONTAINERS)
def containers_refer_to_the_right_kinds(container: Container) -> Iterator[str]:
    """A wrong reference in a definition is accepted, and fails as each task starts."""
    task, secret = container.task, Form(r"arn:.*:(ssm|secretsmanager):.+|[\w./-]+", "a secret's ARN or a parameter's")
    for key in ("jobRoleArn", "executionRoleArn", "taskRoleArn") if task is not container.resource.inputs else ():
        yield from _misfit(task[key], ROLE_ARN)
    for volume in known_at(task, "volumes.efsVolumeConfiguration"):
        yield from _misfit(volume["fileSystemId"], Form(r"fs-[^.]+|arn:.+", FILE_SYSTEM.words))
        yield from _misfit(volume["authorizationConfig"]["accessPointId"], _id("fsap", "an access point"))
    for source in container.spec.walk("secrets.valueFrom"):
        if not secret.fits(source.text()):
            yield f"{source.path} names no secret. It takes {secret.words} name or ARN."
        elif ":secretsmanager:" in source.text() and source.text().count(":") not in (6, 9):
            yield f"{source.path} picks a part of a secret. End it in :<key>:: with both colons."
    if (image := container.spec["image"]).text().startswith(("arn:", "http://", "https://")):
        yield f"{image.path} is {image}. It takes an address such as registry.example.com/train:1.4.0."


@rule(_of("Batch pools, instances and launch templates", PROFILE_REFERENCES), whole_stack=True)
def hosts_are_given_a_profile(host: Resource) -> Iterator[str]:
    """A role reaches a host only inside an instance profile."""
    first, _, second = PROFILE_REFERENCES[host.kind].partition(".")
    given = host[first][second] if second else host[first]
    given = given.first("arn", "name") if isinstance(given.raw, dict | list) else given
    if given.unknown:
        kinds = [getattr(host.stack.resources.get(urn), "kind", None) for urn in host.dependencies.get(first, ())]
        # Whatever else the block depends on could be the profile's source, unless it is of these services.
        others = [kind for kind in kinds if kind != ROLE and not str(kind).startswith("aws.ec2.")]
        is_role = ROLE in kinds and not others
    else:
        is_role = bool(host.stack.named(ROLE, given.text())) and not host.stack.of(PROFILE)
        is_role = is_role and "instance-profile/" not in given.text()
    if is_role:
        yield f"{given.path} is given a role. Put the role in an aws.iam.InstanceProfile, and give that."


@rule(_of("what AWS and Google limit the names of", NAMES))
def names_are_within_their_limits(resource: Resource) -> Iterator[str]:
    """A name that is too long, or has a character that its service refuses, stops a deployment halfway."""
    for path, form in NAMES[resource.kind].items():
        for value in known_at(resource.inputs, path):
            yield from _misfit(value, form)


@rule(_of("Google's clusters, pools, hosts, disks, file systems and buckets", GOOGLE_LABELS))
def google_labels_are_accepted(resource: Resource) -> Iterator[str]:
    """Unlike AWS's tags and Kubernetes' labels, Google's take no capitals, dots, slashes or spaces."""
    for labels in resource.inputs.walk(GOOGLE_LABELS[resource.kind]):
        for key, value in labels.entries().items():
            with separately():
                texts = (key, value.text())
                if not key[:1].isalpha() or any(
                    text != text.lower() or not LABEL_TEXT.fullmatch(text) for text in texts
                ):
                    yield (
                        f"Google refuses the label {value.path:.200}. Use up to 63 lower-case letters, digits, - and _."
                    )
