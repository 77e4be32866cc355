import pytest

from grbl_runtime import ConstitutionError, Runtime
from grbl_runtime.guards.constitution.loading import load
from grbl_runtime.guards.rules import json_paths
from grbl_runtime.guards.rules.json_paths import compile_path
from grbl_runtime.guards.schema.constitution import Constitution


@pytest.mark.parametrize(
    "test",
    [
        r"search(@, '\\d{4}')",
        "search(@, '(?i)CARD')",
        r"match(@, '.*\\p{Nd}{4}')",
        r"search(@, '(?<=card )(?!0)')",
        r"search(@, '(42)\\1')",
        r"match(@, '\\w+ \\w+ \\w+')",
    ],
)
def test_patterns_read_as_pythons_do(test):
    assert compile_path(f"$[?{test}]").findall(["José card 4242", "a" * 50, 4242]) == ["José card 4242"]


def test_a_bad_pattern_is_refused_in_a_file_and_matches_nothing_in_a_stored_text_or_the_data():
    text = {"name": "a", "tools": {"t": {"trust": ["$[?search(@, '(')]"]}}}
    with pytest.raises(ConstitutionError, match="pattern is faulty"):
        load(text)
    assert compile_path(Constitution.model_validate(text).tools["t"].trust[0]).findall(["("]) == []
    assert compile_path("$[?search(@, @)]").findall(["(", "a"]) == ["a"]


def test_a_pattern_that_runs_out_of_time_trusts_nothing_and_redacts_everything(monkeypatch):
    monkeypatch.setattr(json_paths, "SECONDS_TO_MATCH", 0.01)
    path, result = "$[?!match(@, '(a|aa)+')]", ["a" * 200 + "!", "bob@acme.test"]
    rule = {"id": "r", "tools": ["hidden"], "at": "result", "when": True, "then": "redact", "redact": {"paths": [path]}}
    tools = {"hidden": {"effect": "read"}, "trusted": {"effect": "read", "trust": [path]}}
    with Runtime({"name": "a", "tools": tools, "rules": [rule]}, ledger=":memory:") as grbl:
        chat = grbl.conversation("c")
        assert chat.record(chat.check("hidden", {}), result) == "[redacted]"
        chat.record(chat.check("trusted", {}), result)
        assert chat.check("send", {"to": "bob@acme.test"}).verdict == "ask"


@pytest.mark.parametrize(
    "path", ["$", "$.a", "$.*", "$[*].a", "$.a[*].b.*", "$['0']", "$.*[0]", "$..a", "$.*['a','b']", "$.*[?@.b]"]
)
def test_select_finds_what_the_library_finds(path):
    compiled = compile_path(path)
    for value in ({"a": [{"b": {"c": 1}}, {"b": "text"}, 3], "0": {"a": None}}, [{"a": [1]}, ["a"], "a", {}]):
        found = [(match.parts, match.obj) for match in compiled.finditer(value)]
        assert list(json_paths.select(compiled, value).items()) == found
