"""Compute Engine"""

from collections.abc import Iterator

from gpuyard.limits import gke
from gpuyard.policy.resources import Resource
from gpuyard.policy.rules import resources, rule
from gpuyard.policy.views.node_pools import GPU_FAMILY, ZONE, google_host
from gpuyard.policy.views.references import one_of, text_if_known
from gpuyard_training_rules.gcp.gke.clusters import SUBNETWORK, region_of
from gpuyard_training_rules.gcp.gke.machines import accelerators_match_their_machine, offers_in

INSTANCE, DISK = "gcp.compute.Instance", "gcp.compute.Disk"
HOSTS = resources(INSTANCE, "gcp.compute.InstanceTemplate", "gcp.compute.RegionInstanceTemplate")
SMALLEST_IMAGE_GB = 10


@rule(HOSTS)
def gpu_machines_stop_for_maintenance(host: Resource) -> Iterator[str]:
    """A machine with GPUs can't be migrated while it runs, which is what Compute Engine does by default."""
    scheduling, machine = host["scheduling"], google_host(host)
    interruptible = scheduling["preemptible"].flag() or scheduling["provisioningModel"].text("STANDARD") != "STANDARD"
    has_gpus = GPU_FAMILY.match(machine.machine_type) or machine.accelerators
    default = "TERMINATE" if interruptible else "MIGRATE"
    if (has_gpus or interruptible) and scheduling["onHostMaintenance"].text(default) != "TERMINATE":
        yield "The machine can't be migrated. Set scheduling.onHostMaintenance to TERMINATE."


@rule(HOSTS)
def spot_machines_are_accepted(host: Resource) -> Iterator[str]:
    """The provider restarts a machine by default, which Google refuses for one that it may take back."""
    scheduling = host["scheduling"]
    model, preemptible = scheduling["provisioningModel"].text("STANDARD"), scheduling["preemptible"].flag()
    if model == "SPOT" and not preemptible:
        yield "A spot machine is also preemptible. Set scheduling.preemptible to true."
    if (preemptible or model == "SPOT") and scheduling["automaticRestart"].flag(True):
        yield "A spot machine can't restart by itself. Set scheduling.automaticRestart to false."
    if scheduling["maxRunDuration"].given and not scheduling["instanceTerminationAction"].given:
        yield "The machine has a time limit and no action at its end. Set scheduling.instanceTerminationAction."
    if model == "STANDARD" and not preemptible and host["reservationAffinity"]["type"].text() != "SPECIFIC_RESERVATION":
        yield from gke.on_demand_problems(google_host(host).machine_type)


@rule(HOSTS, whole_stack=True)
def google_machines_are_offered_as_asked(host: Resource) -> Iterator[str]:
    """A machine's family fixes its GPUs and its disks, and each zone has only some families."""
    machine, zone = google_host(host), host["zone"].text()
    yield from accelerators_match_their_machine.evaluate(machine)
    for what, offered in offers_in(machine, region_of(zone)) if ZONE.fullmatch(zone) else ():
        yield from gke.zone_problems(what, [zone], offered)
    for disk in (host["bootDisk"]["initializeParams"], *host["disks"].items()):
        yield from gke.disk_problems(machine.machine_type, disk.first("diskType", "type").text().rpartition("/")[2])
        size = disk.first("size", "diskSizeGb")
        if 0 < size.whole() < SMALLEST_IMAGE_GB and disk.first("image", "sourceImage").given:
            yield f"{size.path} is {size}, less than any image. Give {SMALLEST_IMAGE_GB} or more."
    known = host.stack.catalogue.gce(machine.machine_type)
    for card in host.inputs.walk("networkInterfaces.nicType"):
        if known and known.needs_gvnic and card.text() == "VIRTIO_NET":
            yield f"{known.name} has only gVNIC. Set {card.path} to GVNIC."
    image = host["bootDisk"]["initializeParams"]["image"]
    public = text_if_known(image).startswith(("debian-cloud/", "ubuntu-os-cloud/", "cos-cloud/"))
    if known and public and ("arm64" in image.text()) != (known.architecture == "arm64"):
        yield f"{known.name} is {known.architecture}, and {image} isn't. Use an image for it."


@rule(resources(INSTANCE, "gcp.compute.AttachedDisk"), whole_stack=True)
def google_machines_share_a_place_with_their_parts(resource: Resource) -> Iterator[str]:
    """A disk attaches only within its zone, and a subnetwork serves one region."""
    host = resource if resource.kind == INSTANCE else one_of(resource, resource["instance"], INSTANCE)
    if host is None or not (zone := text_if_known(host["zone"])):
        return
    if not ZONE.fullmatch(zone) and "-ai" not in zone:
        yield f"{host['zone']} is no zone. Add the zone's letter, as in us-central1-a."
        return
    sources = [
        resource["disk"],
        resource["bootDisk"]["source"],
        *(each["source"] for each in resource["attachedDisks"].items()),
    ]
    for disk in (each for source in sources if source.given for each in resource.targets(source, DISK)):
        if text_if_known(disk["zone"]) not in ("", zone):
            yield f'Disk "{disk.name}" is in {disk["zone"]}, and the machine in {zone}. Use one zone.'
    for card in resource["networkInterfaces"].items():
        subnetwork = one_of(resource, card["subnetwork"], SUBNETWORK)
        if subnetwork and text_if_known(subnetwork["region"]) not in ("", region_of(zone)):
            yield (
                f'Subnetwork "{subnetwork.name}" is in {subnetwork["region"]}, and the machine in {zone}. '
                "Use one region."
            )
