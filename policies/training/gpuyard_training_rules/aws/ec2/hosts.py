"""EC2: types, images, reservations and placement"""

import re
from collections.abc import Iterator

from gpuyard.limits import ec2
from gpuyard.policy.resources import Resource
from gpuyard.policy.rules import resources, rule
from gpuyard.policy.views.catalogue import aws_region, ec2_types
from gpuyard.policy.views.hosts import (
    ALL_HOSTS,
    BATCH_POOL,
    EKS_GROUP,
    INSTANCES,
    LAUNCHERS,
    OVERRIDES,
    TEMPLATE,
    Hosts,
)
from gpuyard.policy.views.networks import Site, template_of, zone_of
from gpuyard.policy.views.references import known_at, one_of, set_among, text_if_known
from gpuyard_training_rules.aws.ec2.user_data import code_of
from gpuyard_training_rules.aws.vpc.routes import joins_ecs

METADATA_TAG = re.compile(r"[\w+=,.:@-]+", re.ASCII)


@rule(resources(TEMPLATE, *LAUNCHERS), advisory=True)
def containers_reach_their_credentials(host: Resource) -> Iterator[str]:
    """Docker's bridge is a second hop, so a container gets no token from a host that allows one."""
    hops = host["metadataOptions"]["httpPutResponseHopLimit"]
    if hops.whole() == 1:
        code = code_of(host.inputs.first("userData", "userDataBase64"))
        if "docker run" in code and not re.search(r"--net(work)?[= ]host", code):
            yield f"The boot script's containers can't use the host's role. Set {hops.path} to 2."


@rule(resources(TEMPLATE, "aws.ec2.Instance"))
def hosts_ask_only_for_what_their_type_has(host: Resource) -> Iterator[str]:
    """No type with GPUs hibernates, and tags in metadata must be fit for a URL."""
    name = host["instanceType"].text()
    sleeps = host["hibernation"].flag() or host["hibernationOptions"]["configured"].flag()
    if sleeps and (machine := host.stack.catalogue.ec2(name)) and machine.gpus:
        yield f"{name} can't hibernate. Remove the option."
    if host["metadataOptions"]["instanceMetadataTags"].word() == "enabled":
        own = [each["tags"] for each in host["tagSpecifications"].items() if each["resourceType"].text() == "instance"]
        for key in (key for tags in (own if host.kind == TEMPLATE else [host["tags"]]) for key in tags.entries()):
            if not METADATA_TAG.fullmatch(key):
                yield (
                    f'With instanceMetadataTags, EC2 refuses the tag "{key:.128}". '
                    "Use no slash or space, or turn it off."
                )


@rule(ALL_HOSTS, whole_stack=True)
def agents_reach_their_hosts_metadata(hosts: Hosts) -> Iterator[str]:
    """The ECS agent and the kubelet learn who they are, and get their credentials, from the metadata service."""
    site, kind = Site(hosts.resource), hosts.resource.kind
    options = (site.template or hosts.resource)["metadataOptions"]
    if options["httpEndpoint"].word() == "disabled" and (kind in (BATCH_POOL, EKS_GROUP) or joins_ecs(site)):
        yield "The hosts have no metadata service, so they never join. Set metadataOptions.httpEndpoint to enabled."


@rule(ALL_HOSTS, whole_stack=True)
def hosts_start_where_they_are_told(hosts: Hosts) -> Iterator[str]:
    """A host's zone is its subnet's, and a reservation holds one type in one zone."""
    site = Site(hosts.resource)
    holder, zones = site.template or hosts.resource, {*map(zone_of, site.subnets)} - {""}
    named = holder["placement"]["availabilityZone"] if site.template else holder["availabilityZone"]
    if zones and text_if_known(named) and named.text() not in zones:
        yield f"The hosts are placed in {named}, and their subnet is in {min(zones):.40}. Name only the subnet."
    target = holder["capacityReservationSpecification"]["capacityReservationTarget"]["capacityReservationId"]
    if reservation := one_of(holder, target, "aws.ec2.CapacityReservation"):
        zone, reserved = text_if_known(reservation["availabilityZone"]), reservation["instanceType"].text()
        if zone and zones and zone not in zones:
            yield f'Reservation "{reservation.name}" is in {zone:.40}, and the hosts aren\'t. Use a subnet there.'
        if hosts.types and reserved not in (machine.name for machine in hosts.types):
            yield f'Reservation "{reservation.name}" holds {reserved:.40}, and the hosts are of another type. Use that.'


@rule(ALL_HOSTS, whole_stack=True)
def hosts_share_one_architecture(hosts: Hosts) -> Iterator[str]:
    """One machine image, and most container images, can't run on both Arm and x86. g5g is Arm."""
    overrides = hosts.spec.walk(OVERRIDES)
    sharing = [each["instanceType"] for each in overrides if not each["launchTemplateSpecification"].given]
    names = [name for name in sharing if name.given] if overrides else hosts.own_type_names
    by_architecture = {ec2_types(hosts.resource, name)[0].architecture: name for name in names if len(names) > 1}
    if len(by_architecture) > 1:
        yield f"{by_architecture['arm64']} is Arm and {by_architecture['x86_64']} is x86. Give each a pool of its own."


@rule(ALL_HOSTS, whole_stack=True)
def instance_types_are_offered(hosts: Hosts) -> Iterator[str]:
    """Not every region has every type, and a group of such types waits for ever."""
    region = aws_region(hosts.resource)
    for name in hosts.type_names if region else ():
        if all(machine.zones(region) == () for machine in ec2_types(hosts.resource, name)):
            yield f"{name} is not offered in {region}. Choose another type or region."


@rule(ALL_HOSTS, advisory=True, whole_stack=True)
def instance_types_are_in_their_zones(hosts: Hosts) -> Iterator[str]:
    """Not every zone has every type. Zone letters differ between accounts, so this can only warn."""
    named = hosts.spec.first("availabilityZone", "availabilityZones").texts()
    subnets = hosts.resource.targets(hosts.places if hosts.places.given else hosts.spec["subnetId"], "aws.ec2.Subnet")
    zones = set(named or (zone for subnet in subnets for zone in subnet["availabilityZone"].texts()))
    for machine in hosts.types if zones else ():
        offered = machine.zones(min(zones)[:-1])
        if not offered or zones & set(offered):
            return
    if zones and hosts.types:
        yield f"{hosts.types[0].name} may not be offered in {' or '.join(sorted(zones))}. Check, or add a zone."


@rule(resources(TEMPLATE, *INSTANCES), advisory=True)
def machine_images_do_not_move(host: Resource) -> Iterator[str]:
    """An image that follows a parameter changes drivers under a running experiment, and can replace its hosts."""
    image = host.inputs.first("imageId", "ami")
    # A template hands the parameter to EC2, which reads it at each launch whatever Pulumi ignores.
    settled = host.kind != TEMPLATE and host.ignores("ami")
    if not settled and image.text().startswith("resolve:ssm:") and image.text().count(":") == 2:
        yield f"{image.path} follows a parameter's newest value. Name an image, or a version of the parameter."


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
    missing = [key for key in ("ami", "instanceType") if not host[key].given]
    if missing and not host["launchTemplate"].given:
        yield f"The instance has no {' and no '.join(missing)}. Set it, or name a launch template."
    names = known_at(host.inputs, "securityGroups")
    if host["subnetId"].given and any(not each.text().startswith("sg-") for each in names):
        yield "securityGroups takes names, which can't be used with a subnet. Use vpcSecurityGroupIds."
    extra = set_among(host.inputs, "subnetId", "vpcSecurityGroupIds", "associatePublicIpAddress")
    if extra and host.inputs.first("networkInterfaces", "primaryNetworkInterface").given:
        yield f"The instance's own interface decides {', '.join(extra)}. Remove it."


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
