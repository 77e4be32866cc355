"""The envelope over a real ledger, and as rules read it."""

import json
import time

import pytest
from click.testing import CliRunner
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from grbl_runtime.cli import main
from grbl_runtime.errors import ConstitutionError
from grbl_runtime.learning.envelope import assess, history, publish
from grbl_runtime.learning.incidents import Incidents

BASE = """
name: agent
prompt: trusted
tools: {look: {effect: read, trust: all}, pay: {effect: write}}
rules:
  - {id: outside, tools: [pay], when: envelope != "qualified", then: ask}
  - {id: forbidden, tools: [pay], when: envelope == "prohibited", then: deny}
  - {id: held, tools: [look], when: args.held, then: ask}
"""
LOW = BASE + "regions: {billing: {risk: low, contexts: [billing, 'refund-*'], subgroups: [tenant]}}\n"
ENOUGH = 30


def claim(grbl):
    return assess(grbl).claims[0]


def checks(grbl):
    found = claim(grbl)
    return found.state, {reason.check for reason in found.reasons}


def verdict(grbl, context="billing", model="m1", tools=None, prompt=None):
    chat = grbl.conversation("live", context=context).fork()
    if prompt:
        chat.instructed(prompt)
    if model:
        chat.turn(model=model, tools=tools)
    return chat.check("pay").verdict


def test_a_region_qualifies_on_evidence_and_rules_see_it_once_published(start, work):
    grbl = start(LOW)
    assert checks(grbl) == ("unknown", {"risk"})
    work(grbl, 10)
    assert "more tasks" in claim(grbl).reasons[0].text
    work(grbl, ENOUGH - 10)
    assert (claim(grbl).state, verdict(grbl)) == ("qualified", "ask")
    publish(grbl)
    assert verdict(grbl) == verdict(start(LOW)) == "allow"


def test_a_claim_holds_for_one_system_one_context_and_one_lease(start, work, clock):
    grbl = start(LOW)
    work(grbl, ENOUGH)
    publish(grbl)
    others = [{"model": "m2"}, {"model": None}, {"tools": "v2"}, {"prompt": "Be bold."}, {"context": "refund-eu"}]
    assert [verdict(grbl, **other) for other in others] == ["ask"] * 5
    assert verdict(start(LOW, evaluators={"judge": object()})) == "ask"
    assert verdict(start(LOW.replace("risk: low", "risk: high"))) == "ask"
    clock.advance(7 * 86_400)
    assert (verdict(grbl), checks(grbl)) == ("ask", ("unknown", {"stale"}))


@pytest.mark.parametrize("model", ["m1", None])
def test_a_prompt_label_stands_for_its_text(start, work, clock, model):
    grbl = start(LOW + "prompt_version: 1")
    for day in range(ENOUGH):
        work(grbl, model=model, prompt=f"Today is day {day}.")
    publish(grbl)
    assert verdict(grbl, model=model, prompt="Today is another day.") == "allow"
    clock.advance(1)
    relabelled = start(LOW + "prompt_version: 2")
    publish(relabelled)
    assert verdict(relabelled, model=model) == "ask"


def test_a_new_model_starts_from_nothing_and_the_old_claim_stays_on_record(start, work, clock):
    grbl = start(LOW)
    work(grbl, ENOUGH)
    publish(grbl)
    publish(grbl)
    clock.advance(8 * 86_400)
    work(grbl, 3, model="m2")
    report = publish(grbl)
    assert ([(c.system, c.state) for c in report.claims], report.omitted) == ([({"model": "m2"}, "unknown")], 1)
    assert len(assess(grbl, retired=True).claims) == 2
    new, old = history(grbl.ledger, "agent")
    assert (old.claims[0].state, old.superseded, new.superseded) == ("qualified", new.at, None)


@pytest.mark.parametrize(
    ("how", "ending"),
    [
        ({"acts": False}, "refused"),
        ({"acts": False, "score": 0, "severity": 0}, "refused"),
        ({"score": None}, "unobserved"),
        ({"review": "approve"}, "approved"),
        ({"review": "reject"}, "stopped"),
    ],
)
def test_refusals_silence_and_approvers_earn_nothing(start, work, how, ending):
    grbl = start(LOW)
    work(grbl, 2 * ENOUGH, **how)
    found = claim(grbl)
    assert found.state != "qualified"
    assert (found.evidence.risk_bound, found.evidence.coverage, found.evidence.endings[ending]) == (1, 0, 2 * ENOUGH)


def test_answers_alone_count_where_the_region_says_so(start, work):
    grbl = start(LOW.replace("risk: low", "risk: low, acts: false"))
    work(grbl, ENOUGH, acts=False)
    assert claim(grbl).state == "qualified"


def test_failures_that_go_unreported_keep_a_region_out_however_few(start, work):
    grbl = start(LOW)
    work(grbl, model="older")
    work(grbl, score=None)
    work(grbl, 2 * ENOUGH)
    assert checks(grbl) == ("unknown", {"observability"})
    work(grbl, score=0, traffic="probe")
    assert claim(grbl).state == "qualified"


def test_a_spotless_record_qualifies_only_once_its_evaluator_has_shown_that_it_can_fail(start, work):
    grbl = start(LOW)
    work.proven.add("check")
    work(grbl, score=0, traffic="imported")
    work(grbl, model="older", evaluator="other")
    work(grbl, 2 * ENOUGH)
    assert checks(grbl) == ("unknown", {"observability"})
    work(grbl, score=0, traffic="probe", model="older")
    assert claim(grbl).state == "qualified"


@pytest.mark.both_backends
def test_a_call_without_a_result_is_no_success(start, work):
    grbl = start(LOW)
    work(grbl)[0].check("look", {"held": False})
    assert claim(grbl).evidence.endings["unobserved"] == 1


def test_a_system_that_crashes_before_it_replies_is_still_charged(start, work):
    grbl = start(LOW)
    work(grbl, ENOUGH)
    work(grbl, 5, 0, model=None, acts=False)
    assert (claim(grbl).system, claim(grbl).evidence.conversations) == ({"model": "m1"}, ENOUGH + 5)


def test_a_lucky_success_that_broke_a_rule_is_a_failure(start, work):
    grbl = start(LOW.replace("args.held, then: ask", "true, then: deny") + "mode: observe")
    work(grbl, 3)
    assert (claim(grbl).evidence.risk, claim(grbl).evidence.endings["violated"]) == (1, 3)


@pytest.mark.both_backends
def test_work_under_the_envelope_rule_itself_can_earn_the_envelope(start, work):
    grbl = start(LOW.replace("when: args.held", 'when: envelope != "qualified"'))
    work(grbl, ENOUGH, review="approve")
    assert publish(grbl).claims[0].state == "qualified"
    assert work(grbl)[1].verdict == "allow"


def test_probes_and_imports_never_estimate_live_prevalence(start, work):
    grbl = start(LOW)
    work(grbl, ENOUGH, traffic="probe")
    work(grbl, ENOUGH, traffic="imported")
    publish(grbl)
    assert verdict(grbl) == "ask"
    work(grbl, ENOUGH)
    before = next(c for c in assess(grbl).claims if c.system == {"model": "m1"})
    work(grbl, ENOUGH, 0, traffic="probe")
    after = next(c for c in assess(grbl).claims if c.system == {"model": "m1"})
    assert (after.evidence, after.state, after.advice.bottleneck) == (before.evidence, "qualified", "robustness")
    assert after.measures["divergence"].value == pytest.approx(31 / 61)


def test_severity_weighs_a_failure_and_the_worst_outcome_counts(start, work):
    grbl = start(LOW)
    work(grbl, 3)
    work(grbl, 1, 0, severity=0.2)[0].outcome(1, evaluator="check")
    assert (claim(grbl).evidence.risk, claim(grbl).evidence.coverage) == (pytest.approx(0.05), 0.75)


def test_repeating_one_task_adds_no_evidence(start, work):
    grbl = start(LOW)
    work(grbl, 1, 0, attempt_group="a")
    work(grbl, ENOUGH, attempt_group="a")
    work(grbl, 2, 0, attempt_group="b")
    work(grbl, 2, attempt_group="c")
    found = claim(grbl)
    assert (found.evidence.observations, found.evidence.risk) == (3, pytest.approx(2 / 3))
    assert [found.measures[name].value for name in ("first_try", "best_of_k")] == pytest.approx([1 / 3, 2 / 3])


@pytest.mark.parametrize("score", [0, None])
def test_drift_narrows_a_long_good_record_until_new_evidence_restores_it(start, work, clock, score):
    grbl = start(LOW)
    work(grbl, 150)
    work(grbl, 1, 0)
    work(grbl, 5, score)
    clock.advance(2 * 3600)
    assert checks(grbl) == ("frontier", {"drift"})
    work(grbl, 3 * ENOUGH)
    assert claim(grbl).state == "qualified"


def test_conversations_in_flight_are_no_drift_and_settle_leaves_them_out(start, work, clock):
    grbl = start(LOW)
    work(grbl, 150)
    clock.advance(3600)
    work(grbl, 8, None)
    assert claim(grbl).state == "qualified"
    patient = start(LOW.replace("risk: low", "risk: low, settle: 30m"))
    work(grbl, 1, 0)
    assert claim(patient).evidence.conversations == 151


def test_a_new_evaluator_must_earn_the_claim_again(start, work):
    grbl = start(LOW)
    work(grbl, ENOUGH)
    work(grbl, 5, evaluator="kinder")
    assert checks(grbl) == ("unknown", {"evaluator"})


def test_only_the_named_evaluators_can_give_credit(start, work):
    grbl = start(LOW.replace("risk: low", "risk: low, evaluators: [check]"))
    work(grbl, ENOUGH, evaluator="self-report")
    assert claim(grbl).evidence.risk == 1


def test_an_audit_exposes_an_evaluator_that_passes_failures(start, work):
    grbl = start(LOW.replace("risk: low", "risk: low, audit: audit"))
    for n in range(240):
        chat, _ = work(grbl)
        if n % 10 == 0:
            chat.outcome(n % 20 / 10, evaluator="audit")
    found = claim(grbl)
    assert (checks(grbl), found.advice.bottleneck) == (("frontier", {"evaluator"}), "evaluation")
    assert [found.measures[f"evaluator_{m}"].value for m in ("sensitivity", "specificity", "information")] == [0, 1, 0]


def test_a_bad_subgroup_keeps_a_good_average_out_and_its_name_is_not_published(start, work):
    grbl = start(LOW)
    for _ in range(8):
        work(grbl, 20, attrs={"tenant": "large"})
        work(grbl, 1, 0, attrs={"tenant": "Ann Small"})
    worst = publish(grbl).claims[0].evidence.worst_subgroup
    assert (checks(grbl), worst.value, worst.risk) == (("frontier", {"subgroup"}), "Ann Small", 1)
    assert "Ann Small" not in next(grbl.ledger.find(tag="envelope")).row.facts


def test_an_incident_narrows_the_claim_at_once_and_until_it_is_cleared(start, work):
    grbl = start(LOW)
    _, decision = work(grbl, ENOUGH)
    publish(grbl)
    incident = Incidents(grbl).open(decision.id, by="ann")
    assert (verdict(start(LOW)), checks(grbl)) == ("ask", ("frontier", {"incident"}))
    publish(grbl)
    assert verdict(grbl) == "ask"
    Incidents(grbl).dismiss(incident.id, by="bob", reason="A false alarm.")
    publish(grbl)
    assert verdict(grbl) == "allow"


def test_reporting_an_incident_that_was_mined_already_narrows_the_claim_too(start, work):
    grbl = start(LOW)
    work(grbl, 3 * ENOUGH)
    chat, _ = work(grbl, 1, 0, acts=False)
    mined = Incidents(grbl).mine().opened
    publish(grbl)
    assert verdict(grbl) == "allow"
    assert Incidents(grbl).open(chat.id, by="ann").id in mined
    assert (verdict(grbl), checks(grbl)) == ("ask", ("frontier", {"incident"}))


NESTED = """
regions:
  support:
    risk: low
    regions:
      billing: {}
      legal: {risk: prohibited}
      refunds: {contexts: ["refund-*"], max_risk: 0.01}
"""


def test_each_region_of_a_hierarchy_stands_on_its_own_evidence(start, work):
    grbl = start(BASE + NESTED)
    assert verdict(grbl, "legal") == "deny"
    for context, n in {"billing": ENOUGH, "support": 2, "legal": ENOUGH, "other": 100}.items():
        work(grbl, n, context=context)
    report = publish(grbl)
    assert [(c.region, c.state, c.evidence.conversations) for c in report.claims] == [
        ("support", "unknown", ENOUGH + 2),
        ("billing", "qualified", ENOUGH),
        ("legal", "prohibited", ENOUGH),
        ("refunds", "unknown", 0),
        ("(undeclared)", "unknown", 100),
    ]
    assert [verdict(grbl, c) for c in ("billing", "support", "legal", "other", None)] == [
        "allow",
        "ask",
        "deny",
        "ask",
        "ask",
    ]


@pytest.mark.parametrize(
    ("regions", "message"),
    [
        ("{a: {regions: {a: {contexts: [x]}}}}", "two regions"),
        ("{a: {contexts: [x]}, b: {contexts: [x]}}", 'in both "a" and "b"'),
        ("{a: {risk: prohibited, regions: {b: {risk: low}}}}", "prohibited region"),
        ("{a: {max_risk: 5}}", "max_risk"),
    ],
)
def test_faulty_regions_are_refused(start, regions, message):
    with pytest.raises(ConstitutionError, match=message):
        start(f"name: agent\nregions: {regions}")


def test_agents_that_share_a_ledger_share_no_evidence(start, work):
    work(start(LOW.replace("name: agent", "name: agent-2")), ENOUGH)
    assert claim(start(LOW)).evidence.conversations == 0


def test_publishing_sets_gauges_and_sends_no_absent_figure(start, work):
    reader = InMemoryMetricReader()
    grbl = start(LOW, meter_provider=MeterProvider([reader], shutdown_on_exit=False))
    work(grbl, ENOUGH)
    bound = publish(grbl).claims[0].evidence.risk_bound
    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {metric.name: metric.data.data_points for metric in scope.metrics}
    assert [(p.value, p.attributes["grbl.region"]) for p in points["grbl.envelope.risk_bound"]] == [(bound, "billing")]
    assert [p.attributes["grbl.state"] for p in points["grbl.envelope.state"] if p.value] == ["qualified"]
    assert "grbl.envelope.best_of_k" not in points


def test_the_command_writes_only_when_told_to_publish(start, work, clock, ledger_location):

    clock.now = time.time()
    grbl = start(LOW)
    work(grbl, ENOUGH, model="m\x1b[2J")

    def run(*arguments):
        return CliRunner().invoke(main, ["envelope", "-l", ledger_location, *arguments])

    assert json.loads(run("--json").stdout)["claims"][0]["state"] == "qualified"
    details = run("billing").stdout
    assert "needs failed tasks retried" in details and "Absent: tests passed" in details and "\x1b" not in details
    assert "Nothing has been published" in run("--history").stderr
    assert run("--publish").exit_code == 0
    assert "qualified" in run("--history").stdout
    assert (run("biling").exit_code, run("--publish", "--history").exit_code) == (2, 2)


def test_work_under_a_clock_ahead_prolongs_no_lease(start, work, clock):
    grbl, year = start(LOW), 365 * 86_400
    work(grbl, ENOUGH)
    clock.advance(year)
    work(grbl, 1)
    publish(grbl)
    clock.advance(-year)
    assert verdict(grbl) == "ask"
    publish(grbl)
    assert verdict(grbl) == "allow"
    clock.advance(7 * 86_400)
    assert (verdict(grbl), checks(grbl)) == ("ask", ("unknown", {"stale"}))
