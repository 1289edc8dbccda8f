import re
from pathlib import Path

import typer.main

from yard import cli, commands


def pages(command, *words):
    yield words
    for name, inner in getattr(command, "commands", {}).items():
        yield from pages(inner, *words, name)


def test_no_page_shows_a_python_type(example):
    found = {words: example.run(*words, "--help") for words in pages(typer.main.get_command(cli.build([])))}
    assert ("job", "submit") in found
    for words, page in found.items():
        assert page.status == 0
        assert page.out.startswith(" ".join(["Usage: yard", *words, "[OPTIONS]"]))
        assert not re.search(r"[<{]\w|\[\[|\b(TEXT|INTEGER)\b", page.out), page.out


def test_usage_line_reads_as_it_is_typed(example):
    assert "yard up [OPTIONS] ENV [PROJECT]...\n" in example.run("up", "--help").out
    assert "yard job submit [OPTIONS] ENV NAME [-- COMMAND...]\n" in example.run("job", "submit", "--help").out


def test_every_command_is_listed_once_under_who_uses_it(example):
    sections = dict(re.findall(r"^(For .*):\n((?: .*\n)+)", example.run("--help").out, re.MULTILINE))
    listed = {heading: re.findall(r"^  (\w+)", rows, re.MULTILINE) for heading, rows in sections.items()}
    modules = [path.stem for path in Path(commands.__file__).parent.glob("*.py") if "\napp = " in path.read_text()]
    assert sorted(name for names in listed.values() for name in names) == sorted(modules)
    assert "job" in listed["For researchers"]
    assert "comment" in listed["For CI"]
