"""The packs of a repo and the names of their rules."""

from pathlib import Path

from gpuyard.errors import Refusal
from gpuyard.policy.host.packs import DECLARATION, is_ours, load_pack, rules_package

__all__ = ["names_in_pack", "pack_directories", "rule_names", "rules_package"]

MANIFEST = "PulumiPolicy.yaml"


def pack_directories(root: Path) -> list[Path]:
    for folder in root.glob("policies/*/"):
        if not (folder / MANIFEST).is_file() and ((folder / DECLARATION).is_file() or any(folder.glob("*_rules/*.py"))):
            raise Refusal(f"{folder} has no {MANIFEST}, so its rules would never run. Copy one from another pack.")
    return sorted(manifest.parent for manifest in root.glob(f"policies/*/{MANIFEST}"))


def rule_names(root: Path) -> set[str]:
    """Every rule that an exemption can name."""
    return {name for pack in pack_directories(root) for name in names_in_pack(pack)}


def names_in_pack(pack: Path) -> set[str]:
    return {rule.name for rule in load_pack(pack).rules} if is_ours(pack) else set()
