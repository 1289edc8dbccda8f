"""Hosts that EC2 or Auto Scaling would not launch"""

import re
from collections.abc import Iterator

from gpuyard.limits import ec2
from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import parts, resources, rule
from gpuyard.policy.views.hosts import (
    ALL_HOSTS,
    BATCH_POOL,
    EKS_GROUP,
    FLEET,
    FLEETS,
    INSTANCES,
    OVERRIDES,
    TEMPLATE,
    USER_DATA,
    Hosts,
)
from gpuyard.policy.views.networks import Site, template_of, zone_of
from gpuyard.policy.views.references import one_of, set_among, text_if_known

TEMPLATES = resources(TEMPLATE)
SHORTEST_LIFETIME = 24 * 3600
STOCK_ROOT_DEVICE = "/dev/xvda"
STOCK_IMAGE_GIB = {BATCH_POOL: 30, EKS_GROUP: 20}
# How cloud-init, Bottlerocket, nodeadm, Ignition and Windows each tell that user data is theirs.
UNDERSTOOD = re.compile(
    r"\s*#|(?i:content-type:|mime-version:)|\s*(\[|<|\{|---|apiVersion:|version:|settings\.)|[^!]*\n\["
)
SPACE_BEFORE_THE_MARK = re.compile(r"\s+#!")


@rule(TEMPLATES)
def template_networks_are_accepted(template: Resource) -> Iterator[str]:
    """EC2 stores a launch template without checking it, and refuses each launch from it instead."""
    interfaces = template["networkInterfaces"].items()
    if interfaces and set_among(template.inputs, "vpcSecurityGroupIds", "securityGroupNames"):
        yield "With networkInterfaces, security groups go on each interface. Move them there."
    if len(interfaces) > 1 and any(each["associatePublicIpAddress"].flag() for each in interfaces):
        yield "A host with several interfaces gets no public address. Remove associatePublicIpAddress, and use NAT."
    places = [(each["networkCardIndex"].whole(), each["deviceIndex"].whole()) for each in interfaces]
    if len(set(places)) < len(places):
        yield "Two interfaces have the same card and device. Give each its own networkCardIndex or deviceIndex."
    if any(
        place == (0, 0) and each["interfaceType"].word() == "efa-only"
        for place, each in zip(places, interfaces, strict=True)
    ):
        yield "The first interface needs an address, and efa-only has none. Make it efa."


@rule(resources(TEMPLATE, "aws.ec2.Instance"))
def markets_and_reservations_agree(host: Resource) -> Iterator[str]:
    """A Capacity Block needs its market type and its id, and spot hosts use no reservation."""
    market, spot = host["instanceMarketOptions"]["marketType"].word(), host["instanceMarketOptions"]["spotOptions"]
    target = host["capacityReservationSpecification"]["capacityReservationTarget"]
    if market == "capacity-block" and not target.given:
        yield "The host names no Capacity Block. Set capacityReservationSpecification.capacityReservationTarget."
    if market == "spot" and target.given:
        yield "A spot host can't use a reservation. Remove one of them."
    lasts = spot["instanceInterruptionBehavior"].word("terminate") != "terminate"
    if spot.given and lasts != (spot["spotInstanceType"].word() == "persistent"):
        yield "A persistent spot request stops its host, and a one-time one terminates it. Set both to match."


@rule(ALL_HOSTS, whole_stack=True)
def capacity_blocks_take_no_placement_group(hosts: Hosts) -> Iterator[str]:
    """A Capacity Block brings its own placement, and EC2 launches no host of it into a placement group."""
    if hosts.spec["placementGroup"].given and hosts.is_in_a_block:
        yield f"The hosts are in a Capacity Block. Remove {hosts.spec.at('placementGroup')}."


@rule(resources("aws.ec2.Instance"))
def instance_settings_are_accepted(host: Resource) -> Iterator[str]:
    """An instance needs an image and a type, and in a VPC it takes its groups by id."""
    if not host["launchTemplate"].given and (
        missing := [key for key in ("ami", "instanceType") if not host[key].given]
    ):
        yield f"The instance has no {' and no '.join(missing)}. Set it, or name a launch template."
    names = [] if host["securityGroups"].unknown else host["securityGroups"].items()
    if host["subnetId"].given and any(not each.unknown and not each.text().startswith("sg-") for each in names):
        yield "securityGroups takes names, which can't be used with a subnet. Use vpcSecurityGroupIds."
    extra = set_among(host.inputs, "subnetId", "vpcSecurityGroupIds", "associatePublicIpAddress")
    if extra and host.inputs.first("networkInterfaces", "primaryNetworkInterface").given:
        yield f"The instance's own interface decides {', '.join(extra)}. Remove it."


@rule(FLEETS)
def fleet_settings_are_accepted(fleet: Hosts) -> Iterator[str]:
    """Auto Scaling refuses a group that doesn't say what to launch and where, or says it twice."""
    spec = fleet.spec
    if len(set_among(spec, "launchTemplate", "launchConfiguration", "mixedInstancesPolicy")) != 1:
        yield "A group takes one of launchTemplate, launchConfiguration and mixedInstancesPolicy. Set just one."
    if len(set_among(spec, "vpcZoneIdentifiers", "availabilityZones")) != 1:
        yield "A group takes one of vpcZoneIdentifiers and availabilityZones. Set just the first."
    if 0 < spec["maxInstanceLifetime"].whole() < SHORTEST_LIFETIME:
        yield f"maxInstanceLifetime is {spec['maxInstanceLifetime']}. Give {SHORTEST_LIFETIME} seconds or more."
    overrides = spec.walk(OVERRIDES)
    if len({each["weightedCapacity"].given for each in overrides}) > 1:
        yield "Only some types have a weightedCapacity. Give all of them one, or none."
    types = [each["instanceType"].text() for each in overrides if each["instanceType"].given]
    if len(set(types)) < len(types):
        yield "A type is listed twice in the overrides. Remove one."
    shares = spec["mixedInstancesPolicy"]["instancesDistribution"]
    if shares["spotInstancePools"].whole() and shares["spotAllocationStrategy"].word("lowest-price") != "lowest-price":
        yield "spotInstancePools goes only with the strategy lowest-price. Remove it."
    if spec["warmPool"].given and shares["onDemandPercentageAboveBaseCapacity"].whole(100) < 100:
        yield "A group with spot hosts can't have a warm pool. Remove one of them."


@rule(ALL_HOSTS, whole_stack=True)
def templates_suit_the_group_that_uses_them(hosts: Hosts) -> Iterator[str]:
    """A group decides some things itself, and refuses a launch template that decides them too."""
    group, template = hosts.resource, template_of(hosts.resource)
    if template is None or template.kind != TEMPLATE or group.kind in INSTANCES:
        return
    named, options = f'Launch template "{template.name}"', template["instanceMarketOptions"]
    if options["marketType"].word() == "spot":
        if group.kind == EKS_GROUP or group["mixedInstancesPolicy"].given:
            yield f"{named} asks for spot, which the group decides. Remove its instanceMarketOptions."
        elif group.kind == FLEET and (
            options["spotOptions"]["spotInstanceType"].word() == "persistent" or group["warmPool"].given
        ):
            yield (
                f"{named} asks for spot hosts that stop, and Auto Scaling takes none. "
                "Use one-time ones, and no warm pool."
            )
    if template["securityGroupNames"].given and (group.kind != FLEET or group["vpcZoneIdentifiers"].given):
        yield f"{named} names its groups, which can't be used with subnets. Use vpcSecurityGroupIds."


@rule(ALL_HOSTS, advisory=True, whole_stack=True)
def templates_say_what_their_group_does_not(hosts: Hosts) -> Iterator[str]:
    """Between them, a group and its template name an image, a type and groups. A later version may complete it."""
    group, template = hosts.resource, template_of(hosts.resource)
    if template is None or template.kind != TEMPLATE:
        return
    named = f'Launch template "{template.name}"'
    if group.kind == BATCH_POOL and hosts.spec["securityGroupIds"].given and template["networkInterfaces"].given:
        yield f"{named} has interfaces, which take the groups. Move the pool's securityGroupIds onto them."
    if group.kind == FLEET and not template["instanceType"].given and not group["mixedInstancesPolicy"].given:
        yield f"{named} has no instanceType, and the group gives none. Set one."
    own_images = any(each["launchTemplateSpecification"].given for each in hosts.spec.walk(OVERRIDES))
    if group.kind == FLEET and not template["imageId"].given and not own_images:
        yield f"{named} has no imageId, and Auto Scaling chooses none. Set one."


@rule(ALL_HOSTS, whole_stack=True)
def cluster_placement_has_one_zone(hosts: Hosts) -> Iterator[str]:
    """A cluster placement group lies in one zone, and takes no burstable type."""
    site = Site(hosts.resource)
    holder, named = hosts.resource, hosts.spec["placementGroup"]
    if not named.given and site.template:
        holder, named = site.template, site.template["placement"].first("groupName", "groupId")
    group = one_of(holder, named, "aws.ec2.PlacementGroup")
    if group is None or group["strategy"].word() != "cluster":
        return
    zones = {*map(zone_of, site.subnets), *hosts.spec["availabilityZones"].texts()} - {""}
    if len(zones) > 1:
        yield f'Placement group "{group.name}" lies in one zone, and the hosts in {len(zones)}. Name one subnet.'
    for name in hosts.type_names:
        if ec2.series_of(name.text()) == "t":
            yield f"{name} can't be in a cluster placement group. Use another type, or no group."


def _stock_root_disks(hosts: Hosts) -> list[Value]:
    """The mappings of a template whose image Batch or EKS chooses."""
    template = template_of(hosts.resource)
    own_image = hosts.spec["imageId"].given or hosts.spec.walk("ec2Configurations.imageIdOverride")
    if hosts.resource.kind not in STOCK_IMAGE_GIB or template is None or own_image or template["imageId"].given:
        return []
    return (
        []
        if hosts.spec["amiType"].text().startswith(("BOTTLE", "WINDOWS"))
        else template["blockDeviceMappings"].items()
    )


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


@rule(ALL_HOSTS, whole_stack=True)
def public_images_suit_their_hosts(hosts: Hosts) -> Iterator[str]:
    """The path of one of AWS's image parameters says its architecture, and whether it has NVIDIA's driver."""
    template = template_of(hosts.resource)
    image = hosts.spec["ami"] if hosts.spec["ami"].given or template is None else template["imageId"]
    if not (path := text_if_known(image)).startswith("resolve:ssm:/aws/service/") or hosts.spec.walk(OVERRIDES):
        return
    arm = "arm64" in path or "aarch64" in path
    for machine in hosts.types:
        if arm != (machine.architecture == "arm64"):
            yield (
                f"{machine.name} is {machine.architecture}, and its image isn't. Use the {machine.architecture} image."
            )
        elif machine.gpu_maker == "NVIDIA" and "/optimized-ami/" in path and not re.search("gpu|nvidia", path):
            yield f"The image has no driver for the GPUs of {machine.name}. Use its gpu or nvidia variant."


@rule(parts("EC2 user data", USER_DATA), advisory=True)
def user_data_says_what_it_is(script: Value) -> Iterator[str]:
    """cloud-init skips user data whose first characters don't say what it is, and the host boots as if it had none."""
    text = script.decoded()
    if SPACE_BEFORE_THE_MARK.match(text):
        yield f"{script.path} starts with white space, so some images can't run it. Put #! first."
    elif text and Value(text).decoded() != text:
        yield f"{script.path} is encoded twice. Encode it once."
    elif text and not UNDERSTOOD.match(text):
        yield f"{script.path} would not be run. Start it with #!/bin/bash."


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


@rule(resources("aws.autoscaling.Policy", "aws.autoscaling.Schedule"))
def scaling_settings_are_accepted(scaling: Resource) -> Iterator[str]:
    """Each type of scaling policy takes its own settings, and a schedule takes a cron line of five fields."""
    if scaling.kind == "aws.autoscaling.Schedule":
        if scaling["recurrence"].given and len(scaling["recurrence"].text().split()) != 5:
            yield f"recurrence is {scaling['recurrence']}. Write five fields, such as 0 8 * * 1-5."
        return
    own = {"stepscaling": "stepAdjustments", "targettrackingscaling": "targetTrackingConfiguration"}
    kind = scaling["policyType"].word("simplescaling")
    for other, key in own.items():
        if (kind == other) != scaling[key].given:
            yield f"{key} and the policyType that takes it go together. Set both or neither."
    if kind != "simplescaling" and (extra := set_among(scaling.inputs, "cooldown", "scalingAdjustment")):
        yield f"Only simple scaling takes {', '.join(extra)}. Remove it."
