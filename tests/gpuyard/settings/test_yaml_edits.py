import pytest

from gpuyard.errors import Refusal
from gpuyard.settings import settings_file
from gpuyard.settings.yaml_edits import set_keys, with_ciphertext

URL = "s3://state?region=us-east-2"


def edited(tmp_path, content, top, config=None):
    (tmp_path / "f.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    set_keys(tmp_path / "f.yaml", "f.yaml", top, config)
    assert [each.name for each in tmp_path.iterdir()] == ["f.yaml"]
    return (tmp_path / "f.yaml").read_bytes().decode()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("# Ünï 🙂\na:  [1,2]  # why\n", f"# Ünï 🙂\na:  [1,2]  # why\nbackend: {URL}\n"),
        ("a: 1", f"a: 1\nbackend: {URL}\n"),
        ("a: 1 # end", f"a: 1 # end\nbackend: {URL}\n"),
        ("a: 1\r\nb:\r\n  c: 2\r\n", f"a: 1\r\nb:\r\n  c: 2\r\nbackend: {URL}\r\n"),
        ("---\n  a: 1\n...\n", f"---\n  a: 1\n  backend: {URL}\n...\n"),
        ("Backend:  # later\na: 1\n", f"Backend: {URL}  # later\na: 1\n"),
        ("backend: null\n", f"backend: {URL}\n"),
        ('{"a": 1}', f'{{"backend": "{URL}", "a": 1}}'),
        ("a: é\n".encode("utf-16"), f"a: é\nbackend: {URL}\n"),
        ("a: é\n".encode("utf-8-sig"), f"a: é\nbackend: {URL}\n"),
    ],
)
def test_key_is_set_and_the_rest_stays_as_it_was_typed(tmp_path, before, after):
    assert edited(tmp_path, before, {"backend": URL}) == after


def test_stack_file_swaps_its_key_and_gains_a_setting(tmp_path):
    before = "encryptionsalt: v1:a=\nconfig:\n    # ours\n    p:repository: a/b\n\n# imports\nenvironment: [x]\n"
    assert edited(tmp_path, before, {"encryptedkey": "k+/=", "encryptionsalt": None}, {"p:number": "0123"}) == (
        'config:\n    # ours\n    p:repository: a/b\n    p:number: "0123"\n\n# imports\nenvironment: [x]\n'
        'encryptedkey: "k+/="\n'
    )


@pytest.mark.parametrize("before", ['{"salt": "a", "b": 1}', '{"b": 1, "salt": "a"}'])
def test_key_leaves_a_file_in_braces(tmp_path, before):
    assert "salt" not in edited(tmp_path, before, {"salt": None})


def test_edit_that_would_change_another_value_is_left_to_the_user(tmp_path):
    with pytest.raises(Refusal, match=r"backend: s3://state"):
        edited(tmp_path, before := "backend: &none\nprefix: *none\n", {"backend": URL})
    assert (tmp_path / "f.yaml").read_text() == before


@pytest.mark.parametrize(
    "before",
    [
        "",
        "# Nothing yet.",
        "---\n",
        "{}",
        "config:",
        "config: {}\n",
        "config: ~ # none\nx-a: 1\n",
        "environment:\n  - a\n  - b  # why\n\n# Ours.\nconfig:\n  p:a: 1\n",
        "config:\n  p:a: |\n    # text\n\nenvironment:\n- a\n",
        "environment:\r\n  imports: [a]\r\nconfig:\r\n  p:a:\r\n    b:\r\n",
        "  config:\n    p:a: 1\n  environment: [a]\n",
        "x-base: &base {p:a: 1}\nconfig:\n  <<: *base\n",
        "x-base: &base [1]\nconfig:\n  p:a: *base\n",
        "config:\n  source: ours\n  p:source: theirs\n",
        '{"config": {"p:a": 1}, "environment": ["a"]}',
    ],
)
def test_stack_file_of_any_shape_gains_and_loses_keys(tmp_path, before):
    path = tmp_path / "f.yaml"
    path.write_bytes(before.encode())
    config = settings_file.read(path).values.get("config") or {}
    edited(tmp_path, before, {"encryptionsalt": "v1:a=", "environment": None}, {"gpuyard:source": "dev"})
    after = {key: value for key, value in settings_file.read(path).values.items() if not key.startswith("x-")}
    assert after == {"encryptionsalt": "v1:a=", "config": config | {"gpuyard:source": "dev"}}


def test_every_ciphertext_is_replaced_and_nothing_else():
    before = "a: &a {secure: x}\nb: *a\nc:\n  - secure: >-\n      y\nd: {secure: z, also: 1}  # secure: no\n"
    after = 'a: &a {secure: "new"}\nb: *a\nc:\n  - secure: "new"\nd: {secure: z, also: 1}  # secure: no\n'
    assert with_ciphertext(before, "new") == after
