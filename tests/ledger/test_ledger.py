import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from ledger_helpers import BANK, Note, database, grbl_command, note, rows, traffic

from grbl_runtime import LedgerError
from grbl_runtime.ledger import Ledger, Tail
from grbl_runtime.ledger.verifying import verify

pytestmark = pytest.mark.both_backends


@pytest.fixture
def ledger(ledger_location):
    with Ledger(ledger_location) as ledger:
        yield ledger


def test_concurrent_writers_never_fork_a_chain(ledger, ledger_location):
    barrier = threading.Barrier(4)

    def write(seed):
        rng = random.Random(seed)
        with Ledger(ledger_location) as own:
            barrier.wait()
            for _ in range(15):
                streams = rng.sample(["a/1", "a/2", "a/3"], 2)
                (own if seed % 2 else ledger).transact(
                    lambda txn, streams=streams: [txn.add(txn.read(Tail, name), Note()) for name in streams]
                )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    assert verify(ledger).records == 120


@pytest.mark.parametrize("streams", [1, 40])
def test_a_commit_runs_again_if_any_stream_that_it_read_has_moved(ledger, ledger_location, streams):
    def total(txn):
        seen = sum(txn.read(Tail, f"a/{n}").seq for n in range(streams))
        return txn.add(txn.read(Tail, "a/total"), Note(text=str(seen))).text

    assert ledger.transact(total) == "0"
    with Ledger(ledger_location) as other:
        note(other, f"a/{streams - 1}")
    assert ledger.transact(total) == "1"


def test_streams_sort_bytewise(ledger):
    names = ["a/b", "a/B", "a-b/c", "A/b", "a/é", "a/_", "ab/c", "a/z", "a/🙂"]
    for name in names:
        note(ledger, name)
    assert [row.stream for row in rows(ledger)] == sorted(names)
    assert [row.stream for row in rows(ledger, "a/")] == sorted(name for name in names if name.startswith("a/"))


def test_any_text_comes_back_as_it_went_in(ledger):
    text = "\x00\n\\ ' \" %s ? \u2028 🙂"
    record = ledger.transact(lambda txn: txn.add(txn.read(Tail, "a/1"), Note(text=text), {"t": text}))
    assert ledger.get(record.id).row == record.row
    assert verify(ledger).records == 1


def test_a_newer_format_is_refused_untouched(ledger, ledger_location, tmp_path):
    ledger.close()
    with database(ledger_location) as run:
        run("UPDATE meta SET value = '3' WHERE name = 'format'")
    before = {file: file.read_bytes() for file in tmp_path.glob("grbl.db*")}
    with pytest.raises(LedgerError, match=r"has format 3.*Upgrade"):
        Ledger(ledger_location)
    assert {file: file.read_bytes() for file in tmp_path.glob("grbl.db*")} == before
    assert ledger.storage.setting("format") == "3"


def test_another_key_is_refused(start, monkeypatch):
    start(BANK)
    monkeypatch.setenv("GRBL_LEDGER_KEY", "k" * 40)
    with pytest.raises(LedgerError, match="another key"):
        start(BANK)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("content", [b"", b"name: agent\n" * 100])
def test_a_report_leaves_a_file_that_is_no_ledger_alone(tmp_path, content):
    (tmp_path / "other").write_bytes(content)
    assert grbl_command("verify", "-l", tmp_path / "other").exit_code in (1, 2)
    assert (tmp_path / "other").read_bytes() == content


@pytest.mark.sqlite_only
def test_the_files_are_private(start, tmp_path):
    traffic(start(BANK))
    assert {file.stat().st_mode & 0o777 for file in tmp_path.glob("grbl.db*")} == {0o600}


@pytest.mark.sqlite_only
@pytest.mark.parametrize("accepts", [False, True])
def test_a_dead_collector_stops_neither_calls_nor_closing(start, monkeypatch, accepts):
    with socket.socket() as collector:
        collector.bind(("127.0.0.1", 0))
        if accepts:
            collector.listen()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{collector.getsockname()[1]}")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.05")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        grbl = start(BANK)
        traffic(grbl)
        grbl.close()
    assert [record.verdict for record in grbl.ledger.find(kind="decision")] == ["allow", "allow"]


@pytest.mark.sqlite_only
def test_a_writer_that_never_lets_go_is_waited_for_only_so_long(ledger_location, monkeypatch):
    monkeypatch.setattr("grbl_runtime.ledger.sqlite.BUSY_TIMEOUT", 0.02)
    with Ledger(ledger_location) as ledger, database(ledger_location) as run, ThreadPoolExecutor(4) as pool:
        run("BEGIN IMMEDIATE")
        for attempt in [pool.submit(note, ledger, f"a/{n}") for n in range(4)]:
            assert "Cannot write to the ledger" in str(attempt.exception())
        run("ROLLBACK")
        assert note(ledger, "a/1").seq == 1
