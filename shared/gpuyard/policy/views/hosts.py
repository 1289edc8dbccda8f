"""EC2 hosts and the groups that launch them: instances, Auto Scaling groups, Batch pools and EKS node groups."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpuyard.policy.resources import NOTHING, Resource, StackView
from gpuyard.policy.resources.unknowns import Unjudged, collecting_gaps, remembered, separately
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import Subjects, parts
from gpuyard.policy.views.catalogue import ec2_types

if TYPE_CHECKING:
    from gpuyard.hardware import Ec2Type

TEMPLATE, CONFIGURATION = "aws.ec2.LaunchTemplate", "aws.ec2.LaunchConfiguration"
INSTANCES = ("aws.ec2.Instance", "aws.ec2.SpotInstanceRequest")
LAUNCHERS = (*INSTANCES, CONFIGURATION)
"""They describe a host in the same words, unlike a launch template."""
FLEET, BATCH_POOL, EKS_GROUP = "aws.autoscaling.Group", "aws.batch.ComputeEnvironment", "aws.eks.NodeGroup"
GROUPS = (*INSTANCES, FLEET, BATCH_POOL, EKS_GROUP)
OVERRIDES = "mixedInstancesPolicy.launchTemplate.overrides"

DISKS = parts(
    "EBS volumes, alone or in hosts and launch templates",
    {
        "aws.ebs.Volume": [""],
        TEMPLATE: ["blockDeviceMappings.ebs"],
        **{kind: ["rootBlockDevice", "ebsBlockDevices"] for kind in LAUNCHERS},
    },
)
USER_DATA = {TEMPLATE: ["userData"], **{kind: ["userData", "userDataBase64"] for kind in LAUNCHERS}}
BOOT_SCRIPTS = parts(
    "user data and startup scripts",
    USER_DATA
    | {
        f"gcp.compute.{kind}": ["metadataStartupScript", "metadata.startup-script"]
        for kind in ("Instance", "InstanceTemplate")
    },
)


@dataclass(frozen=True)
class Hosts:
    """One host or a group of them. Its template and types need `whole_stack`."""

    resource: Resource

    @property
    def spec(self) -> Value:
        return self.resource["computeResources"] if self.resource.kind == BATCH_POOL else self.resource.inputs

    @property
    def on_fargate(self) -> bool:
        return self.resource.kind == BATCH_POOL and self.spec["type"].word().startswith("fargate")

    @property
    def template_reference(self) -> Value:
        mixed = self.spec["mixedInstancesPolicy"]["launchTemplate"]["launchTemplateSpecification"]
        return mixed if mixed.given else self.spec["launchTemplate"]

    @property
    def template(self) -> Resource | None:
        """Its launch template or launch configuration, if this stack declares it."""
        if self.spec["launchConfiguration"].given:
            return self.resource.target(self.spec["launchConfiguration"], CONFIGURATION)
        return self.template_at(self.template_reference)

    def template_at(self, reference: Value) -> Resource | None:
        identifier = reference.first("id", "launchTemplateId", "name", "launchTemplateName")
        return self.resource.target(identifier, TEMPLATE) if identifier.given else None

    @property
    def own_type_names(self) -> list[Value]:
        overrides = [each["instanceType"] for each in self.spec.walk(OVERRIDES) if each["instanceType"].given]
        return overrides or self.spec.first("instanceTypes", "instanceType").each()

    @property
    def type_names(self) -> list[Value]:
        if self.on_fargate or self.own_type_names:
            return self.own_type_names
        inherited = self.template["instanceType"] if self.template else NOTHING
        if not inherited.given and self.spec.given:
            raise Unjudged("the types of its hosts", "they are chosen by their attributes, or outside this stack")
        return inherited.each()

    @property
    def types(self) -> list["Ec2Type"]:
        """Its instance types that the catalogue knows. The others are reported."""
        return _types(self.resource)

    @property
    def has_gpus(self) -> bool:
        return any(machine.gpus for machine in self.types)

    @property
    def _launch(self) -> Value:
        return self.template.inputs if self.template else self.spec

    @property
    def is_reserved(self) -> bool:
        """Whether it launches only into one reservation, which is billed in full and can't be overshot."""
        target = self._launch["capacityReservationSpecification"]["capacityReservationTarget"]
        return target["capacityReservationId"].given

    @property
    def is_in_a_block(self) -> bool:
        return self._launch["instanceMarketOptions"]["marketType"].word() == "capacity-block"

    @property
    def places(self) -> Value:
        return self.spec.first("subnets", "subnetIds", "vpcZoneIdentifiers", "availabilityZones")


@remembered
def _types(resource: Resource) -> list["Ec2Type"]:
    found: dict[str, Ec2Type] = {}
    for name in Hosts(resource).type_names:
        with separately():
            found |= {machine.name: machine for machine in ec2_types(resource, name)}
    return list(found.values())


def users_of(template: Resource) -> list[Hosts]:
    return _users(template.stack).get(template, [])


@remembered
def _users(stack: StackView) -> dict[Resource | None, list[Hosts]]:
    users = defaultdict(list)
    with collecting_gaps():  # Each group reports its own.
        for hosts in map(Hosts, stack.of(*GROUPS)):
            with separately():
                users[hosts.template].append(hosts)
    return users


def host_groups(label: str, *kinds: str) -> Subjects[Hosts]:
    def find(resource: Resource) -> Iterator[Hosts]:
        if (hosts := Hosts(resource)).spec.known():
            yield hosts

    return Subjects(label, kinds, find)


ALL_HOSTS = host_groups("EC2 instances, Auto Scaling groups, Batch pools and EKS node groups", *GROUPS)
BATCH_POOLS = host_groups("Batch compute environments", BATCH_POOL)
FLEETS = host_groups("Auto Scaling groups", FLEET)
