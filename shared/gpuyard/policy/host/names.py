"""Lists the packs of a repo and the names of their rules."""

from pathlib import Path

from gpuyard.errors import Refusal
from gpuyard.policy.host.packs import DECLARATION, is_ours, load_pack

MANIFEST = "PulumiPolicy.yaml"


def pack_directories(root: Path) -> list[Path]:
    for folder in root.glob("policies/*/"):
        if not (folder / MANIFEST).is_file() and ((folder / DECLARATION).is_file() or any(folder.glob("*_rules/*.py"))):
            raise Refusal(f"{folder} has no {MANIFEST}, so its rules would never run. Copy one from another pack.")
    return sorted(manifest.parent for manifest in root.glob(f"policies/*/{MANIFEST}"))


def rule_names(root: Path) -> set[str]:
    """Every rule that an exemption can name."""
    return {rule.name for pack in filter(is_ours, pack_directories(root)) for rule in load_pack(pack).rules}
