"""Which changes to a provider's settings mean another cluster, and so replace everything in it."""

from typing import Any

from gpuyard.properties import UNKNOWN
from gpuyard.properties.paths import dig
from yard_sandbox.kube.api import Object

LOCATORS = ("kubeconfig", "context", "cluster")
IDENTIFIER = "clusterIdentifier"


def is_on(settings: Object, name: str) -> bool:
    return settings.get(name) in (True, "true")


def changed_settings(old: Object, new: Object) -> tuple[list[str], list[str]]:
    """The settings that differ, and those among them that replace the provider."""
    changed = [name for name in old | new if old.get(name) != new.get(name)]
    if IDENTIFIER in old and IDENTIFIER in new:
        return changed, [IDENTIFIER] if IDENTIFIER in changed else []
    moved = [name for name in LOCATORS if name in changed]
    if not moved or any(new.get(name) == UNKNOWN for name in moved):
        return changed, moved
    before, after = _active_cluster(old), _active_cluster(new)
    return changed, moved if before and after and before != after else []


def _active_cluster(settings: Object) -> Any:
    """Finds the cluster that the settings choose. It reads no kubeconfig by path, which would be the user's."""
    import yaml

    try:
        config = yaml.safe_load(settings.get("kubeconfig", ""))
    except yaml.YAMLError:
        return None

    def entry(section: str, name: str) -> Any:
        return next(
            (dig(item, section) for item in dig(config, f"{section}s") or [] if dig(item, "name") == name), None
        )

    context = entry("context", settings.get("context") or dig(config, "current-context"))
    return entry("cluster", settings.get("cluster") or dig(context, "cluster"))
