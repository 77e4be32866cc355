import pytest

from grbl_runtime.guards.helpers.content import holds, texts


def test_texts_refuses_a_missing_or_mistyped_argument():
    assert texts({"a": "x", "b": ["y", "z"], "c": 1}, ["a", "b", "d"]) == ["x", "y", "z"]
    with pytest.raises(ValueError, match="no argument named a or b"):
        texts({"a": None}, ["a", "b"])
    with pytest.raises(ValueError, match="must be text"):
        texts({"a": {"path": "x"}}, ["a"])


def test_holds_looks_at_every_depth():
    assert holds({"rows": [{"n": 4111111111111111}]}, ["card"])
    assert holds({"ann@acme.test": 1}, ["personal"])
    assert not holds(["4111 1111", "1111 1111"], ["card"])
