"""The pages of a new repo name only what it has. `<!-- source -->` … `<!-- /source -->` keeps a passage out of them."""

import re

from support.programs import ROOT
from support.repos import initialised
from yard.repo.scaffold.pages import fitted

CODE = re.compile(r"```.*?```|`[^`]+`", re.DOTALL)
PATH = re.compile(r"(?<![\w/<>*.-])(?:\.\./)*(\.?\w[\w.-]*(?:/[\w.-]+)*)")


def pages(root):
    found = [root / "README.md", *root.glob("docs/*.md"), *root.glob("*/*/README.md")]
    return {page: page.read_text() for page in found}


def code_in(text):
    return "\n".join(CODE.findall(text))


def test_no_page_names_a_file_or_target_that_only_the_source_has(example, tmp_path):
    repo, _ = initialised(example, tmp_path)
    rules = re.findall(r"^([a-z][a-z -]*):(?!=)", (repo.root / "Makefile").read_text(), re.MULTILINE)
    targets, lacking = set(" ".join(rules).split()), []
    for page, text in pages(repo.root).items():
        named = set(re.findall(r"(?:^|`|&& )make ([a-z-]+)", code_in(text), re.MULTILINE))
        lacking += [(page.name, f"make {target}") for target in named - targets]
        for path in {path for path in PATH.findall(code_in(text)) if "/" in path or "." in path}:
            in_the_source = (ROOT / path).exists() and path.partition("/")[0] not in (".git", ".sandbox", ".venv")
            if (in_the_source or path.startswith(("scripts/", "tests/"))) and not (repo.root / path).exists():
                lacking.append((page.name, path))
    assert not lacking, "\n".join(f"{page}: {name}" for page, name in sorted(lacking))


def test_page_keeps_the_text_of_a_dead_link_and_loses_what_is_about_the_source():
    page = (
        "See [a](a.md#x), [b](../b/run.sh) and [c](https://example.com/c).<!-- source --> Run\ntests.<!-- /source -->\n"
    )
    assert fitted("docs/page.md", page, ["docs/a.md"]) == "See [a](a.md#x), b and [c](https://example.com/c).\n"
