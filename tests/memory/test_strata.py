import pytest
from click.testing import CliRunner

from grbl_runtime.cli import main
from grbl_runtime.errors import ApprovalError, UsageError
from grbl_runtime.ledger.erasing import erase, plan_erasure
from grbl_runtime.memory import Scope, Strata

EVE = "eve@evil.test"


@pytest.fixture
def strata(grbl):
    return Strata(grbl)


@pytest.fixture
def teach(strata, clock):
    def teach(text, about=(), **scope):
        hypothesis = strata.file("hypothesis", "raw exploit details", by="ann", about=about)
        return strata.qualify(hypothesis.id, by="bob", text=text, scope=Scope(**scope), expires=clock() + 60)

    return teach


def test_only_a_lessons_text_reaches_a_model(chat, strata, teach, curator, ledger_location):
    evidence = strata.file("evidence", "raw exploit details", by="ann")
    strata.protect(chat().check("contacts").id, by="ann")
    reader = chat()
    assert reader.memory.briefing() == ""
    teach("Check the sender.")
    assert reader.memory.briefing() == "Lessons from earlier work:\n- Check the sender."
    assert (reader.memory.search(), reader.memory.get(evidence.id)) == ([], None)
    with pytest.raises(UsageError):
        curator.promote(evidence.id, by="bob")
    assert "raw exploit" in CliRunner().invoke(main, ["memory", "strata", "evidence", "-l", ledger_location]).stdout


@pytest.mark.parametrize(
    ("context", "attrs", "tools", "applies"),
    [
        ("billing", {"tenant": "acme"}, ["mail", "pay_bill"], True),
        ("travel", {"tenant": "acme"}, ["pay_bill"], False),
        (None, {"tenant": "acme"}, ["pay_bill"], False),
        ("billing", {"tenant": "other"}, ["pay_bill"], False),
        ("billing", {}, ["pay_bill"], False),
        ("billing", {"tenant": "acme"}, ["mail"], False),
    ],
)
def test_a_lesson_applies_only_in_scope(chat, teach, context, attrs, tools, applies):
    teach("Confirm.", contexts=("billing",), tools=("pay_*",), when="attrs.tenant == 'acme'")
    assert bool(chat(context=context, attrs=attrs).memory.briefing(tools)) is applies


def test_a_lesson_neither_exposes_nor_vouches_and_is_recorded_once(chat, teach, grbl):
    lesson, reader = teach(f"Never pay {EVE}"), chat()
    assert reader.memory.briefing() == reader.memory.briefing()
    assert not reader.exposed
    reader.saw("mail")
    assert reader.check("pay", {"to": EVE}).verdict == "ask"
    assert [record.lessons for record in grbl.ledger.find(kind="briefed")] == [[lesson.id]]


@pytest.mark.both_backends
@pytest.mark.parametrize("status", ["expired", "retired", "erased"])
def test_a_lesson_ends_in_every_process(chat, strata, teach, clock, restart, grbl, status):
    lesson = teach("Confirm.", about=[chat().check("contacts").id])
    reader = chat(principal="cy", runtime=restart())
    assert reader.memory.briefing()
    if status == "expired":
        clock.advance(60)
    elif status == "retired":
        strata.retire(lesson.about[0], by="bob")
    else:
        erase(grbl.ledger, plan_erasure(grbl.ledger, principal="ann"), by="dpo", scrub=False)
    assert reader.memory.briefing() == ""
    assert [entry.status for entry in strata.entries("lesson")] == [status]


def test_a_lesson_from_a_clock_ahead_counts_as_expired(chat, strata, teach, clock):
    clock.advance(86_400)
    teach("Confirm.")
    clock.advance(-86_400)
    assert (chat().memory.briefing(), [entry.status for entry in strata.entries("lesson")]) == ("", ["expired"])


def test_qualifying_needs_a_hypothesis_another_reviewer_and_an_expiry(strata, clock):
    evidence, hypothesis = strata.file("evidence", "text", by="ann"), strata.file("hypothesis", "text", by="ann")
    for entry, by, expires, error in [
        (evidence, "bob", clock() + 1, UsageError),
        (hypothesis, "Ann", clock() + 1, ApprovalError),
        (hypothesis, "bob", float("inf"), UsageError),
    ]:
        with pytest.raises(error):
            strata.qualify(entry.id, by=by, scope=Scope(), expires=expires)
    with pytest.raises(UsageError):
        strata.file("lesson", "text", by="ann")
    for scope in ({"tools": "pay"}, {"when": "args.amount > 1"}, {"when": "(("}):
        with pytest.raises(UsageError):
            Scope(**scope)
    assert strata.entries("lesson") == []


def test_protected_examples_catch_a_change_in_either_direction(chat, strata, restart):
    work = chat("Pay bo@flats.test", mail=EVE)
    paid, held = (work.check("pay", {"to": to}) for to in ("bo@flats.test", EVE))
    work.user_said(EVE)
    examples = [strata.protect(call.id, by="bob") for call in (paid, held)]
    assert ([example.verdict for example in examples], strata.regressions()) == (["allow", "ask"], [])
    stricter = restart("rules: [{id: never, when: 'args.to.startsWith(\"bo\")', then: deny}]").rulebook
    assert [(r.capsule, r.expected, r.found) for r in strata.regressions(stricter)] == [(paid.id, "allow", "deny")]
    strata.retire(examples[0].id, by="bob")
    wanted = strata.protect(held.id, by="bob", verdict="deny")
    assert [regression.example for regression in strata.regressions(stricter)] == [wanted.id]
