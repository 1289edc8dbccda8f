"""EBS volumes"""

from collections.abc import Iterator

from gpuyard.limits import ebs
from gpuyard.policy.resources import NOTHING, Resource
from gpuyard.policy.resources.unknowns import Unjudged
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import resources, rule
from gpuyard.policy.views.hosts import DISKS, Hosts

VOLUME, ATTACHMENT, INSTANCE = "aws.ebs.Volume", "aws.ec2.VolumeAttachment", "aws.ec2.Instance"
SUBNET = "aws.ec2.Subnet"


@rule(DISKS)
def volume_performance_is_offered(disk: Value) -> Iterator[str]:
    """EBS refuses IOPS or throughput beyond what the volume's type and size allow."""
    # A volume of its own is gp2 unless told. A host's disk takes its type from the image.
    kind = disk.first("type", "volumeType").word("" if disk.path else "gp2")
    size, iops, throughput = (
        value.number() or None for value in (disk.first("size", "volumeSize"), disk["iops"], disk["throughput"])
    )
    for problem in ebs.problems(kind, size, iops, throughput):
        yield f"{disk.path}: {problem}" if disk.path else problem


@rule(resources(ATTACHMENT), whole_stack=True)
def volumes_attach_within_their_zone(attachment: Resource) -> Iterator[str]:
    """A volume attaches only to a host in its own zone."""
    volume = attachment.target(attachment["volumeId"], VOLUME)
    host = attachment.target(attachment["instanceId"], INSTANCE)
    if volume is None or host is None:
        return
    subnet = None if host["availabilityZone"].given else host.target(host["subnetId"], SUBNET)
    here, there = volume["availabilityZone"], _zone_of(host, subnet)
    if here.unknown or there.unknown or not there.given:
        derived = {*volume.sources(here, INSTANCE), *volume.sources(here, SUBNET)} & {host, subnet}
        if not derived and volume not in host.sources(host["availabilityZone"], VOLUME):
            raise Unjudged("the zones of its volume and host")
    elif here.text() != there.text():
        yield f'Volume "{volume.name}" is in {here} and host "{host.name}" in {there}. Move the host to {here}.'


def _zone_of(host: Resource, subnet: Resource | None) -> Value:
    if subnet is not None:
        return subnet.settled("availabilityZone")
    if (own := host.settled("availabilityZone")).given:
        return own
    template = Hosts(host).template
    return template["placement"]["availabilityZone"] if template else NOTHING


@rule(resources(VOLUME), whole_stack=True)
def volumes_attach_to_one_host(volume: Resource) -> Iterator[str]:
    """EBS refuses a second attachment, except for an io1 or io2 volume with Multi-Attach."""
    attachments = volume.referrers(ATTACHMENT, "volumeId")
    if len(attachments) > 1 and not volume["multiAttachEnabled"].flag():
        yield f"The volume is attached {len(attachments)} times. Give each host its own, or share a bucket."


@rule(resources(INSTANCE), whole_stack=True)
def attachments_use_distinct_devices(host: Resource) -> Iterator[str]:
    """EC2 refuses an attachment under a device name that is taken."""
    devices = [each["deviceName"] for each in host.referrers(ATTACHMENT, "instanceId")]
    seen = set()
    for device in devices + host.inputs.walk("ebsBlockDevices.deviceName"):
        if device.text() in seen:
            yield f"Two volumes attach as {device}. Give each a device name of its own."
        seen.add(device.text())


@rule(resources(ATTACHMENT), advisory=True)
def attachments_are_deleted_first(attachment: Resource) -> Iterator[str]:
    """Pulumi creates a replacement first, and the new attachment fails while the old one holds the volume."""
    if not attachment.delete_before_replace:
        yield "Replacing this attachment would fail. Give it the resource option deleteBeforeReplace."


@rule(resources(VOLUME), advisory=True)
def volumes_leave_a_snapshot(volume: Resource) -> Iterator[str]:
    """A change of zone, key or snapshot replaces a volume with an empty one."""
    if not volume.protect and not volume["finalSnapshot"].flag():
        yield "Deleting or replacing the volume loses its data. Set finalSnapshot to true, or protect it."
