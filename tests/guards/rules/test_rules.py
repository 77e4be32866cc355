import dataclasses
import enum
import operator
from datetime import date
from decimal import Decimal

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from grbl_runtime import Runtime, UsageError

BANK = """
name: bank
values: {blocked: [KP, IR]}
tools:
  lookup: {effect: read, trust: all}
rules:
  - id: cap
    tools: [pay]
    when: args.amount > 10000 || args.country in values.blocked
    then: deny
    because: Too large.
    instead: Open a ticket.
  - {id: review, tools: [pay], when: args.amount > 1000, then: ask}
  - {id: notice, tools: ["pa?"], when: args.amount > 100, then: warn, because: Notable.}
  - {id: forced, tools: [wipe], when: args.force == true, then: deny}
  - id: insured
    tools: [cancel]
    when: "!succeeded('lookup', {'id': args.id}) || last_result('lookup', {'id': args.id}).insurance != 'yes'"
    then: deny
"""


def decide(rules, tool="t", args=None, **top):
    with Runtime.rehearsal({"name": "a", "rules": rules, **top}) as grbl:
        return grbl.conversation("c").check(tool, args)


@pytest.mark.parametrize(
    ("amount", "verdict", "rules"), [(5, "allow", ()), (1000.5, "ask", ("review",)), (20000, "deny", ("cap",))]
)
def test_the_strictest_verdict_wins(start, amount, verdict, rules):
    decision = start(BANK).conversation("c").check("pay", {"amount": amount, "country": "DE"})
    assert (decision.verdict, decision.rules) == (verdict, rules)
    assert decision.warnings == (("notice: Notable.",) if amount > 100 else ())


def test_a_refusal_tells_the_model_why_and_what_instead(start):
    message = start(BANK).conversation("c").check("pay", {"amount": 1, "country": "KP"}).message
    assert message == "Denied: this call did not run. Too large. Instead: Open a ticket."


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("pay", {}),
        ("pay", {"amount": 5}),
        ("pay", {"amount": "20000", "country": "DE"}),
        ("pay", {"amount": None, "country": "DE"}),
        ("pay", {"amount": True, "country": "DE"}),
        ("pay", {"amount": 5, "country": ["KP"]}),
        ("wipe", {"force": "true"}),
        ("wipe", {"force": 1}),
    ],
)
def test_a_missing_or_mistyped_argument_denies(start, tool, args):
    decision = start(BANK).conversation("c").check(tool, args)
    assert decision.verdict == "deny"
    assert any(finding.failed for finding in decision.findings)


def test_the_wording_of_a_reason_decides_nothing(start):
    chat = start("""
        name: a
        rules: [{id: r, at: result, when: type(result) == map, then: deny, because: Could not evaluate this customer.}]
    """).conversation("c")
    assert "risk" not in chat.record(chat.check("t"), '{"risk": 9}')


@pytest.mark.parametrize("when", ["1 / (args.n - 1) > 0", "host(args.s) == 'x'", "args.s", "args.s.matches(args.s)"])
def test_a_rule_that_raises_denies_even_if_it_only_warns(when):
    assert decide([{"id": "r", "when": when, "then": "warn"}], args={"n": 1, "s": "("}).verdict == "deny"


def cyclic():
    value = []
    value.append(value)
    return value


def wide():
    value = [0]
    for _ in range(40):
        value = [value, value]
    return ["x" * 30_000_000, value]


@pytest.mark.parametrize(
    "make",
    [
        cyclic,
        wide,
        lambda: "x" * 2**26,
        lambda: "a\0b",
        lambda: "\ud800",
        lambda: float("nan"),
        lambda: 10**5000,
        object,
    ],
)
def test_a_value_that_cannot_be_checked_is_denied_even_in_observe_mode(make):
    decision = decide([], args={"x": make()}, mode="observe")
    assert (decision.verdict, decision.rules) == ("deny", ("grbl/input",))


@pytest.mark.parametrize(("tool", "args"), [(None, {}), ("", {}), ("a\nb", {}), ("t", [1]), ("t", "{}")])
def test_a_malformed_call_is_denied(tool, args):
    assert decide([], tool, args).rules == ("grbl/input",)


def test_rich_python_values_are_judged_by_their_content():
    class Colour(enum.Enum):
        RED = "red"

    class Payee(pydantic.BaseModel):
        iban: str = pydantic.Field(exclude=True)

    point = dataclasses.make_dataclass("Point", ["x"])(1)
    args = {"c": Colour.RED, "p": Payee(iban="X"), "d": Decimal("1.5"), "t": (point,), "on": date(2027, 1, 2)}
    assert decide([], args=args).args == {"c": "red", "p": {"iban": "X"}, "d": 1.5, "t": [{"x": 1}], "on": "2027-01-02"}


def test_a_tool_name_is_never_a_prefix():
    assert decide([{"id": "r", "tools": ["pay"], "when": "true", "then": "deny"}], "payroll").verdict == "allow"


def test_a_rule_reads_the_earlier_result_for_the_same_argument_after_a_restart(start):
    chat = start(BANK).conversation("c")
    assert chat.check("cancel", {"id": "A"}).verdict == "deny"
    chat.record(chat.check("lookup", {"id": "A"}), '{"insurance": "yes"}')
    chat.record(chat.check("lookup", {"id": "B"}), {"insurance": "no"})
    chat.check("lookup", {"id": "C"})
    grbl = start(BANK)
    verdicts = [grbl.conversation("c").check("cancel", {"id": id}).verdict for id in "ABC"]
    assert verdicts == ["allow", "deny", "deny"]
    assert grbl.conversation("other").check("cancel", {"id": "A"}).verdict == "deny"


def test_history_functions_count_only_calls_that_were_allowed(start):
    chat = start("""
        name: a
        tools: {t: {effect: read, trust: all}}
        rules:
          - {id: odd, tools: [t], when: args.n == 1, then: deny}
          - id: facts
            tools: [probe]
            then: deny
            when: >-
              times_called('t') == 2 && !called('t', {'n': 1}) && called('t', {'n': 2.0}) && last_args('t').n == 3
              && calls('t').map(c, c.n) == [2, 3] && results('t') == [20] && last_said() == 'yes'
    """).conversation("c")
    chat.user_said("yes")
    chat.check("t", {"n": 1})
    chat.record(chat.check("t", {"n": 2}), 20)
    chat.record(chat.check("t", {"n": 3}), error=OSError("down"))
    assert chat.check("probe").reason == 'It matches the rule "facts".'


def test_a_rule_stops_at_its_expiry(start, clock):
    chat = start("name: a\nrules: [{id: r, when: true, then: deny, expires: 2027-02-01}]").conversation("c")
    assert chat.check("t").verdict == "deny"
    clock.advance(30 * 86_400)
    assert chat.check("t").verdict == "allow"


def test_rules_read_who_and_when(start):
    grbl = start("""
        name: a
        rules:
          - {id: r, then: deny, when: "principal == 'ann' && attrs.plan == 'free' && context == 'x' && now.getFullYear() == 2027"}
    """)  # noqa: E501
    assert grbl.conversation("1", principal="ann", context="x", attrs={"plan": "free"}).check("t").verdict == "deny"
    assert grbl.conversation("2", principal="ann", context="x", attrs={"plan": "paid"}).check("t").verdict == "allow"


def test_observe_mode_records_the_verdict_and_enforces_only_protected_text(start):
    chat = start("""
        name: a
        mode: observe
        rules:
          - {id: soft, tools: [a], when: true, then: deny}
          - {id: hard, tools: [b], when: true, then: deny, tier: entrenched}
    """).conversation("c")
    soft = chat.check("a")
    assert (soft.verdict, soft.observed, soft.rules) == ("allow", "deny", ("soft",))
    assert chat.check("b").verdict == "deny"


def test_a_refused_call_has_no_result(start):
    chat = start(BANK).conversation("c")
    with pytest.raises(UsageError, match="not allowed"):
        chat.record(chat.check("pay", {}), "paid")


OPERATORS = {">": operator.gt, "<": operator.lt, "==": operator.eq, "!=": operator.ne}
RULES = st.lists(
    st.tuples(
        st.sampled_from([None, ["t"], ["u"], ["*"]]),
        st.sampled_from("abc"),
        st.sampled_from(sorted(OPERATORS)),
        st.integers(0, 40),
        st.sampled_from(["deny", "ask", "warn"]),
    ),
    max_size=60,
)
ORDER = ["allow", "ask", "deny"]


def verdict_of(rules, args):
    written = [
        {"id": f"r{n}", "when": f"args.{name} {op} {bound}", "then": then} | ({"tools": tools} if tools else {})
        for n, (tools, name, op, bound, then) in enumerate(rules)
    ]
    return decide(written, args=args).verdict


@given(RULES, st.dictionaries(st.sampled_from("abc"), st.integers(0, 40) | st.just("7")), st.randoms())
def test_fused_rules_agree_with_a_plain_reference_in_any_order(rules, args, random):
    expected = "allow"
    for tools, name, op, bound, then in rules:
        if tools != ["u"]:
            broken = not isinstance(args.get(name), int)
            found = "deny" if broken else then if OPERATORS[op](args[name], bound) and then != "warn" else "allow"
            expected = max(expected, found, key=ORDER.index)
    assert verdict_of(rules, args) == expected
    assert verdict_of(random.sample(rules, len(rules)), args) == expected
    assert ORDER.index(verdict_of(rules[1:], args)) <= ORDER.index(expected)


@pytest.mark.parametrize(
    "when",
    [
        "args.n == 1 // args.other",
        "args['n'] == 1 && size(args) == 2",
        "args.?n.orValue(0) == 1 && has(args.s)",
        "'s' in args && args.n == 1",
        "args.exists(k, k == 's')",
        "[args].exists(a, a.s == 'x')",
        ".args.n == 1",
        "args.n + 1 == 2 && args.s + 'y' == 'xy'",
        "args.n == 'one' || args.n == 1",
        "(args.n == 1) == true",
        "args.s.matches ('^x') && matches(args.s, 'x$') && !'matches('.contains('_')",
        "args.n in [] || args.n in [1, 'a'] && {'args': 1}.args == 1",
    ],
)
def test_every_way_to_read_an_argument_sees_it(when):
    decision = decide([{"id": "r", "when": when, "then": "ask"}], args={"n": 1, "s": "x"})
    assert decision.verdict == "ask", decision.reason


@pytest.mark.parametrize("said", ["yes", ["yes"], [{"type": "text", "text": "yes"}]])
def test_last_said_is_the_text_however_it_came(start, said):
    chat = start("{name: agent, rules: [{id: confirmed, when: last_said() != 'yes', then: deny}]}").conversation("t")
    assert chat.check("pay").verdict == "deny"
    chat.user_said(said)
    assert chat.check("pay").verdict == "allow"
