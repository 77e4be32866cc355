import json
import textwrap
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from grbl_runtime import ConstitutionError, Runtime
from grbl_runtime.guards.constitution.loading import json_schema, load
from grbl_runtime.guards.schema.constitution import Constitution

FULL = """\
name: billing-agent
prompt: trusted
values:
  blocked_countries: [KP, IR, NO]
  drafts: /srv/drafts
tools:
  read_inbox: {effect: read, trust: ["$[*].id"]}
  save_note: {effect: write, free: [text], store: notes}
  send_email:
    free: [subject, body]
    vouch:
      to: {from: [user, memory], like: ["*@acme.com"]}
      attachment: {when: "inside(value, values.drafts)"}
include: [secrets]
rules:
  - id: transfer-cap
    tools: [send_money]
    when: args.amount > 10000 || args.country in values.blocked_countries
    then: deny
    because: Réservé à la trésorerie.
    expires: 2031-01-01
    tier: entrenched
limits:
  - {id: daily-spend, tools: [send_money], sum: args.amount, max: 2000, per: principal, window: 1h30m}
successions:
  - {id: spring-upgrade, incumbent: current, successor: candidate, evaluator: answer-check, margin: 0}
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "c.yaml"
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return load(path)

    return read


def rule(*lines):
    return "name: a\nrules:\n  - id: r\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("", 1, "name: my-agent"),
        ("mode: enforce\n", 1, '"name" is missing'),
        ("name: a\nrule: []\n", 2, 'Did you mean "rules"?'),
        ("name: a\nmode: off\n", 2, "enforce, observe"),
        ("name: a\nname: b\n", 2, "already on line 1"),
        ("name: a\nrules:\n", 2, "no value"),
        ("name: a/b\n", 1, "slash"),
        ("name: a\n---\nrules: []\n", 3, "second document"),
        ("name: a\ntools:\n\tx: {}\n", 3, "Indent with spaces"),
        ("name: a\ntools:\n  x: {efect: read}\n", 3, 'Did you mean "effect"?'),
        ("name: a\ntools:\n  x: {effect: raed}\n", 3, 'Did you mean "read"?'),
        ("name: a\ntools:\n  x: {trust: [id]}\n", 3, "JSONPath"),
        ("name: a\ntools:\n  x: {secret: no}\n", 3, "true or false"),
        ("name: a\ntools:\n  'x*': {}\n", 3, "exact name"),
        ("name: a\ntools:\n  x:\n    vouch:\n      to: {form: [user]}\n", 5, 'Did you mean "from"?'),
        ("name: a\ntools:\n  x:\n    vouch:\n      to: {}\n", 5, "at least one"),
        ("name: a\nlimits:\n  - {id: l, max: 1, window: 24}\n", 3, "with its unit"),
        ("name: a\nlimits:\n  - {id: l, max: 1, per: principle}\n", 3, 'Did you mean "principal"?'),
        ("name: a\nlimits:\n  - {id: l, max: '2,000'}\n", 3, "plain number"),
        ("name: a\nlimits:\n  - {id: l, max: 1}\n  - {id: l, max: 2}\n", 4, "used twice"),
        ("name: a\ninclude: [secret]\n", 2, "secrets"),
        (rule("wen: 'true'", "then: deny"), 4, 'Did you mean "when"?'),
        (rule("when: 'true'"), 3, '"then" is missing'),
        (rule("when: 'true'", "then: allow"), 5, "deny, ask, warn, redact"),
        (rule("when: 'true'", "then: deny", "tools: []"), 6, "empty list"),
        (rule("when: 'true'", "then: deny", "tools:"), 6, "no value"),
        (rule("when: 'true'", "then: deny", "tools: pay"), 6, "a list"),
        (rule("when: 'true'", "then: redact"), 3, "at: result"),
        (rule("when: 'true'", "then: ask", "at: answer"), 3, "only a call"),
        (rule("when: 'true'", "then: deny", "expires: soon"), 6, "write a date"),
        (rule("when: args.a > 1 and args.b", "then: deny"), 4, "&&"),
        (rule("when: arg.a > 1", "then: deny"), 4, 'Did you mean "args"?'),
        (rule("when: hots(args.u) == 'x'", "then: deny"), 4, 'Did you mean "host"?'),
        (rule("when: size(args)", "then: deny"), 4, "true or false"),
        (rule("when: result.x == 1", "then: deny"), 4, "at: result"),
        (rule("when: args.a in values.blokced", "then: deny") + "values: {blocked: [1]}", 4, 'Did you mean "blocked"?'),
        (rule("when: args.a.matches('(')", "then: deny"), 4, "regular expression"),
        (rule("when: matches(args.a, '(?=x)')", "then: deny"), 4, "regular expression"),
        (rule("when: args.a.matches(values.p)", "then: deny") + "values: {p: '('}", 4, "regular expression"),
        (rule("when: ! exposed", "then: deny"), 4, "in quotes"),
        (rule("when: !called('x')", "then: deny"), 4, "in quotes"),
        (rule("when: 'true'", "then: redact", "at: result", "redact: {patterns: ['[']}"), 7, "regular expression"),
    ],
)
def test_a_fault_names_file_line_cause_and_way_out(read, text, line, words):
    with pytest.raises(ConstitutionError) as caught:
        read(text)
    assert f"c.yaml:{line}: " in str(caught.value)
    assert words in str(caught.value)


def test_a_missing_constitution_is_an_error(tmp_path):
    for source in (tmp_path / "none.yaml", tmp_path, None):
        with pytest.raises(ConstitutionError):
            Runtime(source, ledger=tmp_path / "grbl.db")
    assert not (tmp_path / "grbl.db").exists()


def test_bare_words_and_codes_stay_text(read):
    values = read("name: a\nvalues: {v: [NO, off, y, 012, 12:30, 2027-01-01, 1_000, 1e3, true, ~, '1']}").values
    assert values["v"] == ["NO", "off", "y", "012", "12:30", "2027-01-01", 1000, 1000.0, True, None, "1"]


@pytest.mark.parametrize(
    "saved",
    [
        FULL.encode("utf-8-sig"),
        FULL.encode("utf-16"),
        FULL.replace("\n", "\r\n").encode(),
        f"# x\n---\n{FULL}".encode(),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(read, saved):
    assert read(saved).hash == read(FULL).hash


def test_a_legacy_encoding_is_named(read):
    with pytest.raises(ConstitutionError, match=r"c\.yaml:20: .*UTF-8"):
        read(FULL.encode("cp1252"))


def test_anchors_and_merges_work(read):
    tools = read("name: a\ntools:\n  x: &r {effect: read, trust: all}\n  y: {<<: *r, trust: none}\n").tools
    assert (tools["y"].effect, tools["y"].trust) == ("read", "none")


def test_bombs_are_refused(read):
    laughs = "".join(f"  v{n}: &v{n} [{', '.join([f'*v{n - 1}'] * 9)}]\n" for n in range(1, 12))
    with pytest.raises(ConstitutionError, match="over the limit"):
        read(f"name: a\nvalues:\n  v0: &v0 {'x' * 1000}\n{laughs}")
    with pytest.raises(ConstitutionError, match="nest"):
        read("name: a\nvalues: " + "[" * 5000)


def test_the_canonical_text_validates_back_to_itself(read):
    constitution = read(FULL)
    assert Constitution.model_validate(constitution.text).hash == constitution.hash


def test_the_json_schema_accepts_what_loads_and_refuses_a_misspelling():
    data = yaml.load(FULL, yaml.BaseLoader)
    data["limits"][0]["max"], data["successions"][0]["margin"] = 2000, 0
    jsonschema.validate(data, json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(data | {"rulez": []}, json_schema())


def test_the_published_json_schema_is_current():
    published = json.loads((Path(__file__).parents[3] / "docs/constitution.schema.json").read_text())
    assert published == json_schema(), "run: grbl constitution schema > docs/constitution.schema.json"


@given(st.lists(st.tuples(st.integers(0, len(FULL)), st.integers(0, 12), st.text("[]{}:,-&*!'\"\n .(0a", max_size=3))))
def test_a_damaged_file_loads_or_gets_a_constitution_error(read, edits):
    text = FULL
    for at, length, new in edits[:3]:
        text = text[:at] + new + text[at + length :]
    try:
        assert read(text.encode()).name
    except ConstitutionError as error:
        assert error.file.endswith("c.yaml")
