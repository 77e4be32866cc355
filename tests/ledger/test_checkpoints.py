import logging
import queue
import threading

import pytest
from ledger_helpers import BANK, database, note, rows, traffic
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.trace import NoOpTracer

from grbl_runtime import LedgerAltered
from grbl_runtime.ledger import Ledger, checkpoints
from grbl_runtime.ledger.checkpoints import Sealer, short_seal
from grbl_runtime.ledger.seals import Seal
from grbl_runtime.ledger.storage import CHECKPOINTS
from grbl_runtime.ledger.verifying import verify

pytestmark = pytest.mark.both_backends


class Seals(SpanProcessor):
    def __init__(self):
        self.sent = queue.Queue()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(self)

    def on_end(self, span):
        if span.name == "grbl.seal":
            self.sent.put(Seal.model_validate_json(span.attributes["grbl.seal"]))


@pytest.fixture
def ledger(ledger_location, monkeypatch):
    monkeypatch.setattr(checkpoints, "_IN_FLIGHT", -0.001)
    with Ledger(ledger_location) as ledger:
        yield ledger


def listed(ledger):
    return [sorted(record.heads) for record in ledger.stream(CHECKPOINTS)]


def test_a_checkpoint_lists_only_what_grew_and_an_idle_ledger_gets_none(ledger, monkeypatch):
    monkeypatch.setattr(checkpoints, "_HEADS_PER_RECORD", 2)
    monkeypatch.setattr(checkpoints, "first_id", lambda _: max((row.id for row in rows(ledger)), default=0))
    assert short_seal(ledger).heads == {}
    note(ledger, "a/1", "a/2", "a/3")
    short_seal(ledger)
    note(ledger, "a/2")
    assert short_seal(ledger).heads == short_seal(ledger).heads
    assert listed(ledger) == [["a/1", "a/2"], ["a/3"], ["a/2"]]


def test_a_record_from_a_host_whose_clock_is_behind_is_sealed_too(ledger, ledger_location, monkeypatch):
    note(ledger, "a/1")
    short_seal(ledger)
    with Ledger(ledger_location) as slow, monkeypatch.context() as patch:
        patch.setattr("time.time_ns", lambda: 10**18)
        note(slow, "a/late")
    sealed = short_seal(ledger)
    with database(ledger_location) as run:
        run("DELETE FROM records WHERE stream = 'a/late'")
    with pytest.raises(LedgerAltered, match="a/late"):
        verify(ledger, sealed)


def test_a_commit_is_followed_by_a_seal_and_no_thread_comes_before(ledger):
    seals, before = Seals(), set(threading.enumerate())
    sealer = Sealer(ledger, seals.provider.get_tracer("test"), every=0.01)
    assert set(threading.enumerate()) <= before
    for stream in ("a/1", "a/2"):
        note(ledger, stream)
        assert verify(ledger, seals.sent.get(timeout=60)).sealed_at
        assert stream in listed(ledger)[-1]
    sealer.close()
    assert not [thread for thread in set(threading.enumerate()) - before if thread.name == "grbl-sealer"]


def test_a_failed_seal_is_logged_and_tried_again(ledger, ledger_location, caplog):
    seals, failed = Seals(), threading.Event()
    caplog.handler.addFilter(lambda record: failed.set() or True)
    sealer = Sealer(ledger, seals.provider.get_tracer("test"), every=0.01)
    with database(ledger_location) as run, caplog.at_level(logging.WARNING, "grbl_runtime.seal"):
        run("INSERT INTO meta VALUES ('key', 'of another host')")
        note(ledger, "a/1")
        assert failed.wait(60)
        run("DELETE FROM meta WHERE name = 'key'")
        assert verify(ledger, seals.sent.get(timeout=60)).records == 2
    sealer.close()
    assert "was not sealed" in caplog.text


def test_closing_writes_nothing_if_nobody_would_get_the_seal(ledger):
    sealer = Sealer(ledger, NoOpTracer())
    note(ledger, "a/1")
    sealer.close()
    assert listed(ledger) == []


def test_a_runtime_that_closes_sends_a_seal_of_all_it_wrote(start):
    seals = Seals()
    grbl = start(BANK, tracer_provider=seals.provider)
    traffic(grbl)
    grbl.close()
    assert verify(grbl.ledger, seals.sent.get_nowait()).streams == 4
    assert len(listed(grbl.ledger)[0]) == 3
