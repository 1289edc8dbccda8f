"""Every relative link leads to a file, and to a heading if it names one: here, and in a new repo."""

import functools
import itertools
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from support.programs import ROOT
from support.repos import git, initialised
from yard.repo.scaffold import shipped

parse = functools.cache(MarkdownIt("commonmark").enable("table").parse)
MENTION = re.compile(r"(?<![\w/])docs/[\w-]+\.md(?:#[\w-]+)?")


def files(root, *patterns):
    """Those that git has or would add."""
    names = git(root, "ls-files", "--cached", "--others", "--exclude-standard", "--", *patterns).splitlines()
    return [root / name for name in names if (root / name).is_file()]


def links(page):
    parts = [part for token in parse(page.read_text()) for part in token.children or ()]
    found = [part.attrs.get("href") or part.attrs["src"] for part in parts if part.type in ("link_open", "image")]
    return [link for link in found if not urlsplit(link).scheme]


def anchors(page):
    """As GitHub makes them."""
    found = []
    for opening, heading in itertools.pairwise(parse(page.read_text())):
        if opening.type == "heading_open":
            text = "".join(part.content for part in heading.children if part.type in ("text", "code_inline"))
            found.append(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-"))
    return {
        f"{anchor}-{repeats}" if (repeats := found[:index].count(anchor)) else anchor
        for index, anchor in enumerate(found)
    }


def resolves(root, page, link):
    path, _, anchor = unquote(link).partition("#")
    # The README of a new repo is written for its place at the top.
    folder = root if page.parent == shipped.FILES else page.parent
    target = (folder / path).resolve() if path else page
    if not (target.exists() and target.is_relative_to(root.resolve())):
        return False
    return not anchor or (target.suffix == ".md" and anchor in anchors(target))


def broken_links(root):
    found = [(page, link) for page in files(root, "*.md") for link in links(page)]
    assert found
    return [f"{page.relative_to(root)}: {link}" for page, link in found if not resolves(root, page, link)]


def test_links_of_this_repo():
    assert broken_links(ROOT) == []


@pytest.mark.parametrize("options", [(), ("--cloud", "aws"), ("--cloud", "aws", "--project", "k8s-jobs")])
def test_links_of_a_new_repo(example, tmp_path, options):
    repo, _ = initialised(example, tmp_path, *options)
    git(repo.root, "init")
    assert broken_links(repo.root) == []


def test_pages_that_messages_and_comments_name_are_in_a_new_repo(example, tmp_path):
    """That is where users read the messages. `shipped` names the pages that it leaves out."""
    repo, _ = initialised(example, tmp_path)
    sources = files(ROOT, "shared", "projects", "policies", "scripts/yard", "scripts/yard_sandbox", ".github")
    found = [
        (file, mention)
        for file in sources
        if file.suffix in (".py", ".sh", ".yaml", ".yml") and file != Path(shipped.__file__)
        for mention in MENTION.findall(file.read_text())
    ]
    assert found
    assert [(file, name) for file, name in found if not resolves(repo.root, repo.root / "README.md", name)] == []


def test_missing_file_and_missing_heading_are_found(tmp_path):
    good = ["b.md", "b.md#use-yard-up-in-010", "b.md#twice-1", "#own", "https://example.com/c.md"]
    bad = ["c.md", "b.md#own", "b.md#twice-2", "b.md#a-comment", "#twice", "../"]
    (tmp_path / "a.md").write_text("# Own\n\n| a |\n| - |\n" + "".join(f"| [x]({link}) |\n" for link in good + bad))
    (tmp_path / "b.md").write_text(
        "# Use `yard up`, in 0.1.0\n## Twice\n## Twice\n```sh\n# a comment\n[x](d.md)\n```\n"
    )
    git(tmp_path, "init")
    assert broken_links(tmp_path) == [f"a.md: {link}" for link in bad]
