import pytest

from gpuyard.errors import Refusal
from yard.deploy.bootstrap.yaml_edits import set_keys

URL = "s3://state?region=us-east-2"


def edited(tmp_path, content, top, config=None):
    (tmp_path / "f.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    set_keys(tmp_path, "f.yaml", top, config or {})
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
