import pytest

from grbl_runtime import UsageError
from grbl_runtime.learning import Incidents
from grbl_runtime.memory import Strata


def act(grbl, id, tool, principal="ann"):
    chat = grbl.conversation(id, principal=principal)
    chat.record(decision := chat.check(tool, {}), "done")
    return decision


@pytest.mark.both_backends
def test_a_sub_agents_part_is_on_record_before_any_ruling(start):
    parent, child = start("name: planner"), start("name: payer")
    with parent.run("thread", principal="ann") as run, run.tool_call("delegate", "1") as call:
        call.start({})
        with child.run() as inner, inner.tool_call("pay", "2") as payment:
            payment.start({})
            payment.finish("paid")
        call.finish("done")
    for _ in range(2):
        assert Incidents(parent).open("thread", by="bob").linked == ("payer/I1",)
    (part,) = Incidents(child).all()
    assert (part.tool, part.linked, part.stage) == ("pay", ("planner/I1",), "quarantined")
    Incidents(child).adjudicate("I1", cause="coordination", by="bob")
    assert Incidents(parent).get("I1").stage == "quarantined"


def test_a_shared_id_alone_links_nothing_but_a_person_can(start, clock):
    one, two = start("name: one"), start("name: two")
    act(one, "a", "pay"), act(two, "a", "pay", principal="cy"), act(one, "b", "pay")
    clock.advance(7200)
    later = act(two, "b", "ship")
    incidents = Incidents(one)
    assert incidents.open("a", by="bob").linked == incidents.open("b", by="bob").linked == ()
    incidents.link("I1", later.id, agent="two", by="bob")
    assert incidents.link("I1", "b", by="bob").linked == ("two/I1", "one/I2")
    with pytest.raises(UsageError, match="own conversation"):
        incidents.link("I1", "a", by="bob")


def test_an_incident_files_its_evidence_and_hypotheses(start):
    grbl = start()
    call, incidents = act(grbl, "a", "pay"), Incidents(grbl)
    incidents.hypothesise(incidents.open("a", by="bob").id, "It paid too early.", by="agent")
    incidents.adjudicate("I1", cause="process", by="bob")
    assert [(entry.stratum, entry.value, entry.about[-1]) for entry in Strata(grbl).entries()] == [
        ("evidence", {"incident": "I1", "signal": "report"}, call.id),
        ("hypothesis", "It paid too early.", call.id),
        ("evidence", {"incident": "I1", "cause": "process"}, call.id),
    ]
