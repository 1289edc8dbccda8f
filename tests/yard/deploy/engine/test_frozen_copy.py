"""What programs see of a frozen repo after the real one has changed."""

import os
import subprocess
import venv
from pathlib import Path
from types import SimpleNamespace

import pytest

from yard.deploy.engine import mirror, secrets_key
from yard.deploy.engine.frozen_copy import freeze
from yard.repo import Repo


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(mirror, "ROOM", 20 * mirror.BYTES_A_FILE)
    root = tmp_path / "company/infra"
    write(root, {"projects/p/Pulumi.yaml": "name: p", "shared/environments/dev.yaml": "", "shared/customise.py": "old"})
    venv.create(root / ".venv", symlinks=True)
    return root


def frozen(root):
    (scratch := root.parents[1] / "scratch").mkdir()
    return freeze(SimpleNamespace(repo=Repo(root), stack="dev", variables={"PATH": os.defpath}), scratch)


def test_files_that_programs_read_stay_as_they_were_wherever_they_lie(root):
    names = ("shared/customise.py", "src/train.py", "data/labels.txt", "../tools/boot.sh", "../elsewhere/linked.py")
    write(root, dict.fromkeys(names, "old") | {f"data/{number}.jpg": "" for number in range(50)})
    write(root, {"projects/p/Pulumi.dev.yaml": "config: {a: [../../data/labels.txt], b: ../../../tools/boot.sh}"})
    (root / "shared/linked.py").symlink_to("../../elsewhere/linked.py")
    copy = frozen(root).repo.root
    write(root, dict.fromkeys(names, "new") | {"shared/added.py": "new"})
    assert {(copy / name).read_text() for name in (*names[:-1], "shared/linked.py")} == {"old"}
    assert not (copy / "shared/added.py").exists()


def test_tools_folders_and_bulky_data_are_not_copied_unless_git_tracks_them(root):
    write(root, {f"{folder}/{number}": "" for folder in ("data", "src") for number in range(50)} | {".sandbox/a": ""})
    write(root, {"model.pt": "x" * (mirror.ROOM + 1)})
    for command in (["init", "-q"], ["add", "src"]):
        subprocess.run(["git", *command], cwd=root, check=True)
    copy = frozen(root).repo.root
    linked = {str(path.relative_to(copy)) for path in (*copy.glob("*"), *copy.glob("src/*")) if path.is_symlink()}
    assert linked == {".git", ".sandbox", ".venv", "data", "model.pt"}


@pytest.mark.parametrize("installed", ["in site-packages", "editable, from the repo", "editable, from elsewhere"])
def test_programs_import_gpuyard_as_it_was_however_it_is_installed(root, installed):
    [site] = root.glob(".venv/lib/*/site-packages")
    folder = site if "site" in installed else root / "shared" if "repo" in installed else root.parent / "checkout"
    write(site, {"gpuyard.pth": str(folder)})
    write(folder, {"gpuyard_network/__init__.py": "print('old')"})
    files = frozen(root)
    write(folder, {"gpuyard_network/__init__.py": "print('newer')"})
    python = [files.repo.root / ".venv/bin/python", "-c", "import gpuyard_network"]
    assert subprocess.run(python, env=files.variables, capture_output=True, text=True, check=True).stdout == "old\n"


def test_messages_name_the_real_files(root):
    files = frozen(root)
    assert files.with_real_paths(f"{files.repo.root}/shared/customise.py") == f"{root}/shared/customise.py"


BEFORE, SALT = "config:\n  p:a: 1\n", "encryptionsalt: v1:abc\n"


@pytest.mark.parametrize(
    ("meanwhile", "after"),
    [
        (BEFORE, SALT + BEFORE),
        ("config:\n  p:a: 2  # why", 'config:\n  p:a: 2  # why\nencryptionsalt: "v1:abc"\n'),
        ("encryptionsalt: v1:other\n", None),
        ("{config: {}}", '{"encryptionsalt": "v1:abc", config: {}}'),
    ],
)
def test_key_that_pulumi_writes_reaches_the_real_file_and_overwrites_no_edit(tmp_path, meanwhile, after):
    write(tmp_path, {"frozen.yaml": SALT + BEFORE, "real.yaml": meanwhile})
    [note] = secrets_key.keep(BEFORE.encode(), tmp_path / "frozen.yaml", tmp_path / "real.yaml", "real.yaml")
    assert Path(tmp_path, "real.yaml").read_text() == (after or meanwhile)
    assert ("v1:abc" in note) is (after is None)
