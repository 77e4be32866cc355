import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from grbl_runtime.guards.authoring.yaml_text import inline, with_key
from grbl_runtime.guards.constitution.document import read_document


@pytest.mark.parametrize(
    ("before", "value", "after"),
    [
        ("a:\n  x: 1  # one\n\n# next\nc: 2\n", 5, "a:\n  x: 1  # one\n  b: 5\n\n# next\nc: 2\n"),
        ("a:\r\n    x: é\r\n", 5, "a:\r\n    x: é\r\n    b: 5\r\n"),
        ("a:\n  x: >\n    long\n\nc: 2", 5, "a:\n  x: >\n    long\n  b: 5\n\nc: 2"),
        ("a: {x: 1,}  # flow", 5, "a: {x: 1, b: 5,}  # flow"),
        ("a: {}", 5, "a: {b: 5}"),
        ("c: 2 # last", 5, "c: 2 # last\na: {b: 5}"),
        ("a:\n  b: none  # why", ["ids"], "a:\n  b: [ids]  # why"),
        ("a:\n  b: [p,  # first\n      q]", ["p", "q", "r"], "a:\n  b: [p,  # first\n      q, r]"),
        ("a:\n  b:\n    - p  # first\n  x: 1", ["p", "q"], "a:\n  b:\n    - p  # first\n    - q\n  x: 1"),
        ("a:\n  b:\n  - p\n  x: 1", ["p", "q"], "a:\n  b:\n  - p\n  - q\n  x: 1"),
    ],
)
def test_only_the_key_changes(before, value, after):
    assert with_key(before, ["a", "b"], {"a": {"b": value}}) == after
    assert yaml.safe_load(after)["a"]["b"] == value


TEXT = st.text(st.characters(min_codepoint=1, codec="utf-8"), max_size=6) | st.sampled_from(
    ["null", "1e3", "a: b", "*a"]
)


@given(st.dictionaries(TEXT, TEXT | st.lists(TEXT, max_size=2) | st.booleans(), min_size=1, max_size=3))
def test_any_text_stays_text(tmp_path, value):
    (tmp_path / "a.yaml").write_text(inline(value), encoding="utf-8")
    assert read_document(tmp_path / "a.yaml").data == value
