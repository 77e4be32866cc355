"""Constitutions as people paste them, and as a fuzzer mangles them."""

import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grbl_runtime import ConstitutionError
from grbl_runtime.guards.constitution.loading import load

EXAMPLES = Path(__file__).parents[3] / "examples"
TOKENS = [
    re.findall(r"\w+|\s+|.", (EXAMPLES / name / "constitution.yaml").read_text()) for name in ("support", "coding")
]
PIECES = [*"[]{}:,-?!*&|>'\"#\n\t ", "<<: ", "&a ", "*a", "---\n", "null", "true", "1e999", "-1", "[]", "{}", "\0", "é"]


@pytest.fixture
def loaded(tmp_path):
    def loaded(text):
        (tmp_path / "c.yaml").write_text(text, encoding="utf-8")
        return load(tmp_path / "c.yaml")

    return loaded


def test_only_a_bare_key_merges(loaded):
    values = loaded("name: a\nvalues: {a: &a {x: 1, y: 1}, b: {y: 2, <<: [*a, {x: 3}]}, c: {'<<': *a}}").values
    assert values["b"] == {"x": 1, "y": 2}
    assert values["c"] == {"<<": {"x": 1, "y": 1}}


def test_a_stray_document_marker_adds_nothing(loaded):
    assert loaded("---\n---\nname: a\n---\n").name == "a"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("values: {blocked: [KP,\u00a0IR]}", "non-breaking"),
        ("values: {blocked: [“KP”]}", "curly quotes"),
        ("values:\n\u00a0\u00a0cap: 1", "non-breaking"),
        ("mode:\u00a0observe\nprompt: trusted", "non-breaking"),
        ("values:\n\tcap: 1", "not tabs"),
        ("```", "``` lines"),
        ("limits: [{id: a, max: 2,000}]", "comma has cut a number"),
        ("values: {cap: 1e999}", "too large"),
        ("tools: {mail: {free: body}}", "a list such as"),
        (f"values: {{a: &a {dict.fromkeys(range(1500), 1)}, b: {{<<: [{'*a,' * 1500}]}}}}", "merged more than"),
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_the_error_names_the_cause(loaded, text, cause):
    with pytest.raises(ConstitutionError, match=rf"c\.yaml:[23]: .*{cause}"):
        loaded(f"name: a\n{text}")


@given(st.sampled_from(TOKENS), st.data())
def test_a_mangled_file_loads_or_is_refused_cleanly(tmp_path_factory, tokens, data):
    tokens, path = list(tokens), tmp_path_factory.getbasetemp() / "mangled.yaml"
    for at in data.draw(st.lists(st.integers(0, len(tokens) - 1), min_size=1, max_size=3)):
        tokens[at] = data.draw(st.sampled_from(PIECES) | st.sampled_from(tokens))
    path.write_text("".join(tokens), encoding="utf-8")
    with suppress(ConstitutionError):
        constitution = load(path)
        assert load(constitution.text).hash == constitution.hash
