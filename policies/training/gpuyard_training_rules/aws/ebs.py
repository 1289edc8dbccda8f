"""EBS volumes and hosts' disks"""

import re
from collections.abc import Iterator

from gpuyard.limits import ebs
from gpuyard.policy.resources import NOTHING, Resource
from gpuyard.policy.resources.unknowns import Unjudged
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import parts, resources, rule
from gpuyard.policy.views.hosts import ALL_HOSTS, BATCH_POOL, DISKS, EKS_GROUP, INSTANCES, LAUNCHERS, TEMPLATE, Hosts
from gpuyard.policy.views.networks import SUBNET, template_of

ROOT_DEVICES = ("/dev/xvda", "/dev/sda1", "/dev/sda", "/dev/xvdb", "/dev/xvdcz")
"""What images call the disks that they bring, whose sizes a mapping needn't repeat."""
STOCK_ROOT_DEVICE = "/dev/xvda"
STOCK_IMAGE_GIB = {BATCH_POOL: 30, EKS_GROUP: 20}
VOLUME, ATTACHMENT, INSTANCE = "aws.ebs.Volume", "aws.ec2.VolumeAttachment", "aws.ec2.Instance"


@rule(resources(TEMPLATE, *LAUNCHERS))
def disk_mappings_are_accepted(host: Resource) -> Iterator[str]:
    """Each disk needs a device of its own and a size, and a hard disk can't be the root."""
    mappings = host["blockDeviceMappings"].items()
    names = [each["deviceName"].text() for each in mappings]
    if "" in names or len(set(names)) < len(names):
        yield "A disk has no deviceName, or another's. Give each its own."
    for name, disk in zip(names, (each["ebs"] for each in mappings), strict=True):
        if disk.given and name and name not in ROOT_DEVICES and not disk.first("volumeSize", "snapshotId").given:
            yield f"{disk.path} has no size. Set volumeSize or snapshotId."
    roots = [
        host["rootBlockDevice"],
        *(each["ebs"] for each in mappings if each["deviceName"].text() in ROOT_DEVICES[:2]),
    ]
    for kind in (root["volumeType"] for root in roots):
        if kind.word() in ("st1", "sc1"):
            yield f"A host can't boot from {kind}. Set {kind.path} to gp3."


def _stock_root_disks(hosts: Hosts) -> list[Value]:
    """The mappings of a template whose image Batch or EKS chooses."""
    template = template_of(hosts.resource)
    own_image = hosts.spec["imageId"].given or hosts.spec.walk("ec2Configurations.imageIdOverride")
    if hosts.resource.kind not in STOCK_IMAGE_GIB or template is None or own_image or template["imageId"].given:
        return []
    if hosts.spec["amiType"].text().startswith(("BOTTLE", "WINDOWS")):
        return []
    return template["blockDeviceMappings"].items()


@rule(ALL_HOSTS, whole_stack=True)
def root_disks_hold_their_image(hosts: Hosts) -> Iterator[str]:
    """A disk can't be smaller than its snapshot: 30 GiB for Batch's images and 20 for EKS's."""
    for mapping in _stock_root_disks(hosts):
        size, least = mapping["ebs"]["volumeSize"], STOCK_IMAGE_GIB[hosts.resource.kind]
        if mapping["deviceName"].text() == STOCK_ROOT_DEVICE and 0 < size.whole() < least:
            yield f"The launch template's root disk has {size} GiB, less than its image. Give it {least} or more."


@rule(ALL_HOSTS, advisory=True, whole_stack=True)
def root_disks_are_named_as_the_image_does(hosts: Hosts) -> Iterator[str]:
    """Under any other name, the large disk is a second one that nothing mounts, and the root disk still fills."""
    names = {mapping["deviceName"].text() for mapping in _stock_root_disks(hosts)}
    if STOCK_ROOT_DEVICE not in names and (wrong := names & {"/dev/sda1", "/dev/xvdcz", "/dev/sda", "/dev/nvme0n1"}):
        yield f"The launch template maps {min(wrong)}, which this image doesn't use. Name it {STOCK_ROOT_DEVICE}."


@rule(resources("aws.ebs.Volume"))
def volume_settings_go_together(volume: Resource) -> Iterator[str]:
    """EBS refuses a volume with no size, a key without encryption, or Multi-Attach on most types."""
    if not volume["size"].given and not volume["snapshotId"].given:
        yield "The volume has no size. Set size or snapshotId."
    if volume["kmsKeyId"].given and not volume["encrypted"].flag():
        yield "The volume has a key and isn't encrypted. Set encrypted to true."
    if volume["multiAttachEnabled"].flag() and volume["type"].word() not in ("io1", "io2"):
        yield "Only io1 and io2 volumes take Multi-Attach. Use io2, or a file system."


@rule(
    parts(
        "volume attachments and hosts' disks",
        {
            "aws.ec2.VolumeAttachment": ["deviceName"],
            TEMPLATE: ["blockDeviceMappings.deviceName"],
            **{kind: ["ebsBlockDevices.deviceName"] for kind in INSTANCES},
        },
    )
)
def device_names_are_accepted(name: Value) -> Iterator[str]:
    """EC2 takes names such as `/dev/sdf`, even though a Nitro host then calls the disk `nvme1n1`."""
    if not re.fullmatch(r"(/dev/)?(sd|xvd|hd)[a-z]{1,2}[0-9]{0,2}", name.text()):
        yield f"{name.path} is {name}, which EC2 refuses. Use one from /dev/sdf to /dev/sdp."


@rule(resources("aws.ec2.Instance"), advisory=True, whole_stack=True)
def disks_are_declared_one_way(host: Resource) -> Iterator[str]:
    """An instance that lists its disks sees an attached one as a change, and is replaced to remove it."""
    attached = host.referrers("aws.ec2.VolumeAttachment", "instanceId")
    if attached and host["ebsBlockDevices"].given and not host.ignores("ebsBlockDevices"):
        yield f'ebsBlockDevices and the attachment "{attached[0].name}" undo each other. Use attachments for all.'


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
