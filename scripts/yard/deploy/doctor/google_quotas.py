"""Checks GKE's pools against a Google project's quotas for GPUs, CPUs and disks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from gpuyard.settings.costs import CostLine
from gpuyard.settings.environment import Gcp
from yard.deploy.doctor.findings import Demand, Finding, Status, against_quota
from yard.repo.check import Checked

ALL_REGIONS = {"GPUS": "GPUS_ALL_REGIONS", "CPUS": "CPUS_ALL_REGIONS"}
SHARED_CPU_FAMILIES = ("e2", "n1")
DISKS = {"pd-balanced": "SSD_TOTAL_GB", "hyperdisk-balanced": "HDB_TOTAL_GB"}
# GKE makes a new cluster with an e2-medium of 100 GB in each of three zones, and these go before our pools come.
DEFAULT_POOL = {"SSD_TOTAL_GB": 300, "CPUS": 6, "CPUS_ALL_REGIONS": 6}


def examine(
    checked: Checked, gcp: Gcp, lines: Mapping[str, CostLine], quotas: Mapping[str, Any], *, is_new: bool
) -> Iterator[Finding]:
    """Compares each quota with the pools' needs. What is in use counts only while none of it is the cluster's own."""
    console = f"https://console.cloud.google.com/iam-admin/quotas?project={gcp.project}"
    demands: dict[str, list[Demand]] = defaultdict(list)
    for pool, line in lines.items():
        for metric, one_host, most in _taken(checked, line, quotas):
            demands[metric].append(Demand(pool, one_host, most, one_host * line.hosts_at_once))
    temporary = [
        (metric, [Demand("the new cluster's temporary default pool", amount, amount, amount)])
        for metric, amount in DEFAULT_POOL.items()
        if is_new and metric in quotas
    ]
    for metric, listed in (*temporary, *demands.items()):
        most = sum(each.most for each in listed)
        if metric not in quotas:
            message = (
                f"{metric}: {', '.join(d.pool for d in listed)} can reach {most:g}. gcloud doesn't list this quota."
            )
            yield Finding("quota", Status.WARNING, message, f"Look it up at {console}")
        elif (limit := quotas[metric]["limit"]) >= 0:
            used = quotas[metric].get("usage", 0) if is_new else 0
            yield against_quota(metric, limit, listed, f"Ask for {most + used:g} at {console}", used)


def _taken(checked: Checked, line: CostLine, quotas: Mapping[str, Any]) -> Iterator[tuple[str, float, float]]:
    """Yields each quota's metric, with what one host of the pool takes and what all its hosts can."""
    machine, hosts = checked.environment.catalogue.gce(line.types[0]), line.hosts

    def of_machines(kind: str, metric: str, spot_metric: str, most: float) -> Iterator[tuple[str, float, float]]:
        # Spot machines draw on the ordinary quota until the project is given one of their own.
        own = line.spot and quotas.get(spot_metric, {}).get("limit")
        everywhere = [ALL_REGIONS[kind]] if ALL_REGIONS[kind] in quotas else []
        for each in (spot_metric if own else metric, *everywhere):
            yield each, most / hosts if hosts else 1, most

    if line.gpus and line.accelerator:
        metric = f"{line.accelerator.replace('tesla-', '').replace('-', '_').upper()}_GPUS"
        yield from of_machines("GPUS", metric, f"PREEMPTIBLE_{metric}", line.gpus)
    if machine is None or not hosts:
        return
    # A type with GPUs of its own needs no quota for its CPUs.
    if not machine.gpus:
        metric = "CPUS" if machine.family in SHARED_CPU_FAMILIES else f"{machine.family.upper()}_CPUS"
        if machine.family not in SHARED_CPU_FAMILIES and metric not in quotas:
            metric = f"CPUS_PER_VM_FAMILY for {machine.family.upper()}"
        yield from of_machines("CPUS", metric, "PREEMPTIBLE_CPUS", machine.vcpus * hosts)
    yield DISKS[machine.boot_disk_type], line.disk_gib, line.disk_gib * hosts
