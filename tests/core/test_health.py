import re
from pathlib import Path

import pytest
from ledger_helpers import database
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from grbl_runtime import LedgerError
from grbl_runtime.core.webhooks import Announcer

ASKS = "rules: [{id: large, when: args.amount > 100, then: ask}]"


@pytest.fixture
def meters():
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader], shutdown_on_exit=False)
    provider.metrics = lambda: reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    provider.read = lambda name: {
        point.attributes["gen_ai.agent.name"]: point.value
        for metric in provider.metrics()
        if metric.name == f"grbl.{name}"
        for point in metric.data.data_points
    }
    return provider


def hold(grbl, thread):
    return grbl.conversation(thread).check("pay", {"amount": 500})


def test_each_agent_reports_its_queue_whichever_process_held_the_calls(start, clock, meters):
    a, b = (start(f"name: {name}\n{ASKS}", meter_provider=meters) for name in "ab")
    first = hold(start(f"name: a\n{ASKS}"), "1")
    clock.advance(100)
    hold(a, "2")
    clock.advance(20)
    assert meters.read("approvals.waiting") == {"a": 2, "b": 0}
    assert meters.read("approvals.longest_wait") == {"a": 120, "b": 0}
    a.approve(first.id, by="bo")
    b.close()
    assert (meters.read("approvals.waiting"), meters.read("approvals.longest_wait")) == ({"a": 1}, {"a": 20})


def test_events_that_nobody_accepts_count_as_unsent_and_then_for_a_day_as_dropped(start, clock, meters, monkeypatch):
    monkeypatch.setenv("GRBL_WEBHOOK_SECRET", "whsec_" + "A" * 32)
    monkeypatch.setattr(Announcer, "wake", lambda _: None)
    webhook = "approvals: {expire: 30d, webhook: {url: 'https://hooks.test/'}}"
    hold(start(f"name: a\n{ASKS}\n{webhook}", meter_provider=meters), "1")
    seen = []
    for days in (0, 3.5, 1):
        clock.advance(days * 86_400)
        seen.append((meters.read("webhooks.unsent")["a"], meters.read("webhooks.dropped")["a"]))
    assert seen == [(1, 0), (0, 1), (0, 0)]


@pytest.mark.sqlite_only
def test_the_ledgers_counters_go_on_while_it_cannot_be_read(start, meters, ledger_location):
    grbl = start(f"name: a\n{ASKS}", meter_provider=meters)
    hold(grbl, "1"), hold(start(f"name: a\n{ASKS}"), "2"), hold(grbl, "2")
    start(f"name: a\n{ASKS}").conversation("1").user_said("elsewhere")
    grbl.conversation("1").user_said("here")
    with database(ledger_location) as run, pytest.raises(LedgerError):
        run("DROP TABLE records")
        hold(grbl, "3")
    assert [meters.read(f"ledger.{name}")["a"] for name in ("commits", "conflicts")] == [3, 1]
    assert meters.read("ledger.failures")["a"] > 0 < meters.read("ledger.wait")["a"]
    assert meters.read("approvals.waiting") == {}


def test_the_example_alerts_and_dashboard_name_only_metrics_that_exist(start, meters):
    hold(start(f"name: a\n{ASKS}", meter_provider=meters), "1")
    folder = Path(__file__).parents[2] / "examples" / "monitoring"
    text = (folder / "alerts.yaml").read_text() + (folder / "dashboard.json").read_text()
    named = {re.sub("_total$|_bucket$", "", name) for name in re.findall(r"\b(grbl_\w+)[{\[)]", text)}
    exported = {metric.name.replace(".", "_") + "_seconds" * (metric.unit == "s") for metric in meters.metrics()}
    assert named - {"grbl_verdict", "grbl_rule"} == exported
