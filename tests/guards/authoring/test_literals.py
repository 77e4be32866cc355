import pytest

from grbl_runtime.guards.authoring.definition import ToolDefinition
from grbl_runtime.guards.authoring.lint import lint
from grbl_runtime.guards.constitution.loading import load

PROPERTIES = {
    "text": {"type": "string"},
    "speed": {"enum": ["fast", "slow"]},
    "tags": {"type": "array", "items": {"$ref": "#/$defs/Tag"}},
    "page": {"anyOf": [{"type": "object", "properties": {"size": {"type": "integer"}}}, {"type": "null"}]},
}
SCHEMA = {"properties": PROPERTIES, "required": [*PROPERTIES], "$defs": {"Tag": {"type": "string", "enum": ["bug"]}}}


def errors(when):
    rules = [{"id": "r", "when": when, "then": "deny"}]
    constitution = load({"name": "a", "values": {"hosts": ["a.test", "B.test"]}, "rules": rules})
    problems = lint(constitution, [ToolDefinition("submit", schema=SCHEMA)], 0)
    return [problem.message for problem in problems if problem.level == "error"]


@pytest.mark.parametrize(
    ("when", "dead", "alive"),
    [
        ("tool in ['%s']", "submti", "submit"),
        ("called_since('submit', '%s')", "submti", "submit"),
        ("called('submit', {'%s': args.text})", "txet", "text"),
        ("'%s' in sql_actions(args.text, 'postgres')", "DROP", "drop"),
        ("sql_actions(args.text, 'postgres').exists(a, !(a in ['%s']))", "read", "select"),
        ("sql_risks(args.text, '%s') != []", "postgresql", "postgres"),
        ("'%s' in shell_risks(args.text)", "destuctive", "destructive"),
        ("domains(args.text).exists(d, '%s' == d)", "*.a.test", "a.test"),
        ("host(args.text) != '%s'", "https://a.test/", "a.test"),
        ("host(args.text).endsWith('%s')", ".COM", ".com"),
        ("host_in(args.text, ['%s'])", "a.test/x", "*.A.test"),
        ("host(args.text) in %s", "values.hosts", "['b.test']"),
        ("scheme(args.text) == '%s'", "https://", "https"),
        ("args.text.lowerAscii() == '%s'", "Yes", "yes"),
        ("holds(args, ['%s'])", "cards", "card"),
        ("envelope == '%s'", "qualifed", "qualified"),
        ("args.speed == '%s'", "Fast", "fast"),
        ("'%s' in args.tags", "Bug", "bug"),
        ("args.?page.size.orValue(0) > %s", "'5'", "5.0"),
    ],
)
def test_a_literal_that_can_never_match_is_an_error(when, dead, alive):
    assert len(errors(when % dead)) == 1
    assert errors(when % alive) == []
