"""What differs between an object and its declaration, and which differences replace it."""

from collections.abc import Iterator
from typing import Any

from gpuyard.limits.kubernetes import quantity
from gpuyard.properties.paths import Path, is_within, parse_path
from yard_sandbox.kube.api import Object

# The fields on which the official plugin replaces an object.
REPLACING = {
    "ClusterRoleBinding": ["roleRef"],
    "ConfigMap": ["data", "binaryData"],
    "DaemonSet": ["spec.selector"],
    "Deployment": ["spec.selector"],
    "Job": ["spec.completions", "spec.parallelism", "spec.selector", "spec.template"],
    "PersistentVolume": ["spec.csi", "spec.gcePersistentDisk", "spec.hostPath", "spec.local", "spec.nfs"],
    "PersistentVolumeClaim": ["spec.accessModes", "spec.selector", "spec.storageClassName", "spec.volumeName"],
    "Pod": ["spec"],
    "ResourceQuota": ["spec.scopes"],
    "RoleBinding": ["roleRef"],
    "Secret": ["type", "data", "stringData"],
    "Service": ["spec.clusterIP"],
    "StatefulSet": ["spec.podManagementPolicy", "spec.selector", "spec.serviceName", "spec.volumeClaimTemplates"],
    "StorageClass": ["parameters", "provisioner"],
}
QUANTITY_HOLDERS = {"requests", "limits", "hard", "capacity", "sizeLimit", "default", "defaultRequest", "min", "max"}


def changes(old: Object, new: Object, ignored: list[str], mutable_kinds: set[str]) -> dict[Path, str]:
    """Each changed property with its kind of change, as `detailed_diff` takes them."""
    fields = [] if new["kind"] in mutable_kinds and not old.get("immutable") else REPLACING.get(new["kind"], [])
    replacing = [parse_path(field) for field in ("metadata.name", "metadata.namespace", *fields)]
    found = {}
    for path, kind in _differences(old, new, ()):
        if not any(is_within(path, parse_path(field)) for field in ignored):
            # A parent that is unknown, added or removed takes its replacing fields with it.
            replaces = any(is_within(path, field) or is_within(field, path) for field in replacing)
            found[path] = f"{kind}_REPLACE" if replaces else kind
    return found


def as_declared(live: Any, declared: Any, path: Path = ()) -> Any:
    """The part of a live value that was declared, in the declaration's spelling where the two mean the same."""
    if isinstance(live, dict) and isinstance(declared, dict):
        parts = {key: as_declared(live.get(key), item, (*path, key)) for key, item in declared.items()}
        return {key: part for key, part in parts.items() if part is not None}
    if isinstance(live, list) and isinstance(declared, list):
        return [as_declared(*pair, (*path, index)) for index, pair in enumerate(zip(live, declared, strict=False))]
    return declared if _mean_the_same(live, declared, path) else live


def _differences(old: Any, new: Any, path: Path) -> Iterator[tuple[Path, str]]:
    if isinstance(old, list) and isinstance(new, list):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key), new.get(key), (*path, key))
    elif old is None and new is not None:
        yield path, "ADD"
    elif new is None and old is not None:
        yield path, "DELETE"
    elif not _mean_the_same(old, new, path):
        yield path, "UPDATE"


def _mean_the_same(live: Any, declared: Any, path: Path) -> bool:
    if live is None:
        return not declared  # The server leaves out empty values.
    if live == declared:
        return True
    if QUANTITY_HOLDERS.isdisjoint(path[-2:]) or path[0] != "spec":
        return False
    amount = quantity(str(live))
    return amount is not None and amount == quantity(str(declared))
