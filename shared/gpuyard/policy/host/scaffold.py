"""The policies/ folder of a new repo."""

from pathlib import Path

from gpuyard.policy.host.packs import BUILT_IN, DECLARATION

TEMPLATE = Path(__file__).with_name("template")
"""The company's own pack, whose entry point every pack shares."""


def pack_files(requirement: str) -> dict[str, str]:
    """Each file's text by its path in the repo. `requirement` says where pip gets this gpuyard."""
    own = {
        source.relative_to(TEMPLATE).as_posix(): source.read_text(encoding="utf-8")
        for source in sorted((*TEMPLATE.rglob("*.py"), *TEMPLATE.glob("*.yaml")))
    }
    own["requirements.txt"] = f"{requirement}\n"
    files = {f"policies/company/{path}": text for path, text in own.items()}
    for name, package in BUILT_IN.items():
        files[f"policies/{name}/{DECLARATION}"] = f"name: {name}\nrules: [{package}]\n"
        for path in ("PulumiPolicy.yaml", "__main__.py", "requirements.txt"):
            files[f"policies/{name}/{path}"] = own[path]
    return files
