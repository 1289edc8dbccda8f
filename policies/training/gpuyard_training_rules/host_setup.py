"""Disks, metadata and boot steps that keep a host from working"""

import re
from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import parts, resources, rule
from gpuyard.policy.views.hosts import (
    ALL_HOSTS,
    BATCH_POOL,
    BATCH_POOLS,
    EKS_GROUP,
    LAUNCHERS,
    TEMPLATE,
    USER_DATA,
    Hosts,
)
from gpuyard.policy.views.networks import Site, zone_of
from gpuyard.policy.views.references import one_of, text_if_known
from gpuyard_training_rules.boot_scripts import code_of
from gpuyard_training_rules.reach import joins_ecs

ROOT_DEVICES = ("/dev/xvda", "/dev/sda1", "/dev/sda", "/dev/xvdb", "/dev/xvdcz")
"""What images call the disks that they bring, whose sizes a mapping needn't repeat."""
SCRIPTS = parts("EC2 user data", USER_DATA)
WAITS_FOR_ECS = re.compile(
    r"^(?!.*(--no-block|&\s*$)).*\b(systemctl (re)?start ecs|systemctl enable --now ecs|service ecs (re)?start)\b",
    re.MULTILINE,
)
REPLACES_ECS_CONFIG = re.compile(r"(?<!>)>\s*/etc/ecs/ecs\.config|tee /etc/ecs/ecs\.config|ECS_CLUSTER=")
NETWORK_FSTAB = re.compile(r"^(?!.*_netdev).*\s(efs|lustre)\s+[\w,=.-]+(\s+\d){0,2}.{0,20}/etc/fstab", re.MULTILINE)
METADATA_TAG = re.compile(r"[\w+=,.:@-]+", re.ASCII)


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


@rule(SCRIPTS)
def boot_scripts_do_not_wait_for_ecs(script: Value) -> Iterator[str]:
    """The agent's service starts only after cloud-init has finished, so a script that waits for it never does."""
    if WAITS_FOR_ECS.search(code_of(script)):
        yield f"{script.path} waits for the ECS agent, which waits for it. Remove that line, or add --no-block."


@rule(BATCH_POOLS, advisory=True, whole_stack=True)
def batch_hosts_keep_their_agents_settings(pool: Hosts) -> Iterator[str]:
    """Batch writes its own cluster's name into `ecs.config`. A host that loses it joins another, or none."""
    if REPLACES_ECS_CONFIG.search(Site(pool.resource).boot_script):
        yield (
            "The user data replaces Batch's settings for the agent. Append to ecs.config with >>, and name no cluster."
        )


@rule(SCRIPTS, advisory=True)
def boot_scripts_mount_what_they_can(script: Value) -> Iterator[str]:
    """A stock image has no Lustre client, a mount at boot must wait for the network, and a shell reads no CRLF."""
    text, code = script.decoded(), code_of(script)
    if re.match(r"#!.*\r\n", text):
        yield f"{script.path} has Windows line ends, so its interpreter isn't found. Save it with LF."
    if re.search(r"-t lustre\b", code) and not re.search(r"lustre-client|lustre2|extras.*lustre|modprobe", code):
        yield f"{script.path} mounts Lustre and installs no client. Install lustre-client, unless the image has it."
    if NETWORK_FSTAB.search(code):
        yield f"{script.path} adds a network file system to fstab, so a reboot can hang. Give it the option _netdev."
