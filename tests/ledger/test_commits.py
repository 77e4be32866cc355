"""Transactions side by side: none stalls another, they share commits, and limits stay exact."""

import asyncio
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count

import pytest
from ledger_helpers import BANK, Note, database, note, rows

from grbl_runtime import LedgerAltered, LedgerError
from grbl_runtime.guards import deciding
from grbl_runtime.ledger import Fold, Ledger, Tail, commits, offload
from grbl_runtime.ledger.verifying import verify

pytestmark = pytest.mark.both_backends


@pytest.fixture
def ledger(ledger_location):
    with Ledger(ledger_location) as ledger:
        yield ledger


class Gate:
    """Keeps the first thread that passes it until it is opened."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def __call__(self):
        if not self.reached.is_set():
            self.reached.set()
            assert self.opened.wait(60)


def pay(grbl, thread, amount=100):
    return grbl.conversation(thread, principal="ann").check("pay", {"amount": amount}).verdict


@pytest.mark.parametrize(("meanwhile", "verdict", "decided"), [(3, "allow", 1), (10, "deny", 2)])
def test_a_slow_check_stalls_nobody_and_is_decided_again_only_if_its_budget_ran_out(
    start, monkeypatch, meanwhile, verdict, decided
):
    grbl, gate, slow_thread, judgement = start(BANK), Gate(), [], deciding.Judgement
    monkeypatch.setattr(Ledger, "_patience", 60)

    def last_step_of_deciding(*args):
        if threading.current_thread() is not threading.main_thread():
            slow_thread.append(gate())
        return judgement(*args)

    monkeypatch.setattr(deciding, "Judgement", last_step_of_deciding)
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(pay, grbl, "slow")
        assert gate.reached.wait(60)
        others = [pay(grbl if n % 2 else start(BANK), f"t{n}") for n in range(meanwhile)]
        gate.opened.set()
        assert (others, slow.result(), len(slow_thread)) == (["allow"] * meanwhile, verdict, decided)
    assert len(rows(grbl.ledger, "bank/budget/")) == min(meanwhile + 1, 10)
    verify(grbl.ledger)


def test_a_fold_that_a_slow_transaction_holds_is_built_again(ledger):
    gate = Gate()

    def slow(txn):
        tail = txn.read(Tail, "a/shared")
        gate()
        return txn.add(tail, Note()).seq

    with ThreadPoolExecutor(1) as pool:
        late = pool.submit(ledger.transact, slow)
        assert gate.reached.wait(60)
        first = note(ledger, "a/shared").seq
        gate.opened.set()
        assert (first, late.result()) == (1, 2)


def test_two_transactions_that_want_each_others_folds_both_commit(ledger):
    both, met = threading.Barrier(2), set()

    def cross(first, second):
        def work(txn):
            one = txn.read(Tail, first)
            if first not in met:
                met.add(first)
                both.wait(60)
            return txn.add(one, Note()), txn.add(txn.read(Tail, second), Note())

        return ledger.transact(work)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(cross, ["a/1", "a/2"], ["a/2", "a/1"]))
    assert verify(ledger).records == 4


def test_a_shared_fold_never_changes_under_its_reader(ledger):
    class Texts(Fold):
        shared = True

        def __init__(self, stream):
            super().__init__(stream)
            self.texts = []

        def apply(self, record):
            self.texts.append(record.text)

    before = ledger.transact(lambda txn: txn.read(Texts, "a/1"))
    ledger.transact(lambda txn: txn.add(txn.read(Texts, "a/1"), Note(text="own")))
    note(ledger, "a/1", text="another's")
    assert (before.texts, ledger.transact(lambda txn: txn.read(Texts, "a/1")).texts) == ([], ["own", "another's"])


@pytest.fixture
def queued(ledger, monkeypatch):
    """`queued(streams, meanwhile)` has a thread append to each stream while an earlier commit is being written."""

    def queued(streams, meanwhile):
        gate, insert, sizes = Gate(), ledger.storage.insert, []
        monkeypatch.setattr(ledger.storage, "insert", lambda *args: (gate(), sizes.append(len(args[0])), insert(*args)))
        with ThreadPoolExecutor(len(streams) + 1) as pool:
            pool.submit(note, ledger, "a/first")
            assert gate.reached.wait(60)
            waiting = [pool.submit(note, ledger, stream) for stream in streams]
            while sum(bool(each.bell) for each in ledger._committer._line.copy()) < len(streams):
                gate.opened.wait(0.001)
            meanwhile()
            gate.opened.set()
        return waiting, sizes

    return queued


def test_commits_that_wait_together_are_written_together(ledger, queued):
    waiting, sizes = queued([f"a/{n}" for n in range(8)], lambda: None)
    assert ([each.result().seq for each in waiting], sizes, verify(ledger).records) == ([1] * 8, [1, 8], 9)


def test_one_conflict_in_a_group_costs_only_that_transaction(ledger, ledger_location, queued):
    with Ledger(ledger_location) as other:
        waiting, _ = queued(["a/1", "a/2", "a/3"], lambda: note(other, "a/2"))
    assert ([each.result().seq for each in waiting], ledger.activity.conflicts) == ([1, 2, 1], 1)


def test_a_group_that_fails_fails_for_all_and_the_next_goes_ahead(ledger, ledger_location, queued):
    with database(ledger_location) as run:
        waiting, _ = queued(["a/1", "a/2", "a/3"], lambda: run("ALTER TABLE records RENAME TO away"))
        assert [type(each.exception()) for each in waiting] == [LedgerError] * 3
        run("ALTER TABLE away RENAME TO records")
    assert note(ledger, "a/1").seq == 1


COMMITTING = "Committer.", "_Group.", "SQLiteStorage._write", "_patiently", "_insert_all"


@pytest.mark.sqlite_only
@pytest.mark.parametrize("records", [1, 9])
def test_an_interrupt_anywhere_in_a_commit_stops_no_other_and_loses_nothing(
    ledger, ledger_location, monkeypatch, records
):
    monkeypatch.setattr(commits, "_LOOK_AGAIN_AFTER", 0.01)
    line, stored, waiting = ledger._committer._line, [], []

    def interrupt(frame, event, arg):
        """Python runs a signal's handler when it enters a function, or comes back from C."""
        if event in ("call", "c_return") and frame.f_code.co_qualname.startswith(COMMITTING):
            if line and not waiting:
                waiting.append(pool.submit(note, ledger, "a/waiter"))
                while not line[-1].bell:
                    time.sleep(0.001)
            if next(points_left) == 0:
                raise KeyboardInterrupt

    with ThreadPoolExecutor(1) as pool:
        for point in count():
            points_left = count(point, -1)
            sys.setprofile(interrupt)
            try:
                ledger.transact(lambda txn: [txn.add(txn.read(Tail, "a/main"), Note()) for _ in range(records)])
                break
            except KeyboardInterrupt:
                pass
            finally:
                sys.setprofile(None)
            if waiting and not isinstance((waiter := waiting.pop()).exception(60), LedgerError):
                stored.append(waiter.result())
            stored.append(pool.submit(note, ledger, "a/later").result(60))
            with Ledger(ledger_location) as other:
                assert [other.get(record.id) for record in stored[-2:]] == stored[-2:]
    assert point > 20
    verify(ledger)


def test_a_commit_from_inside_a_commit_is_refused(ledger, monkeypatch):
    insert = ledger.storage.insert

    def with_a_handler(*args):
        with pytest.raises(LedgerError, match="during a commit"):
            note(ledger, "a/handler")
        insert(*args)

    monkeypatch.setattr(ledger.storage, "insert", with_a_handler)
    assert (note(ledger, "a/1").seq, verify(ledger).records) == (1, 1)


def test_threads_of_several_runtimes_admit_exactly_the_limit(start):
    runtimes = [start(BANK) for _ in range(3)]
    with ThreadPoolExecutor(12) as pool:
        verdicts = list(pool.map(lambda n: pay(runtimes[n % 3], f"t{n % 20}", 25), range(72)))
    charges = list(runtimes[0].ledger.streams("bank/budget/"))
    assert (verdicts.count("allow"), [charge.total for charge in charges]) == (40, list(range(25, 1001, 25)))
    verify(runtimes[0].ledger)


@pytest.mark.parametrize("regrown", [0, 1, 2])
@pytest.mark.parametrize("thread", ["b", "new"])
def test_a_process_never_writes_past_records_that_a_restore_took_away(start, ledger_location, thread, regrown):
    grbl = start(BANK)
    pay(grbl, "a")
    backup = max(row.id for row in rows(grbl.ledger))
    pay(grbl, "b")
    with database(ledger_location) as run:
        run("DELETE FROM records WHERE id > ?", backup)
    restarted = start(BANK)
    assert [pay(restarted, "c") for _ in range(regrown)] == ["allow"] * regrown
    with pytest.raises(LedgerAltered, match="restored or cut short"):
        pay(grbl, thread)
    assert pay(restarted, thread) == "allow"
    verify(restarted.ledger)


@dataclass
class Wrapped:
    parts: list


@pytest.mark.sqlite_only
async def test_only_small_work_is_done_on_the_event_loop(start):
    async def on_loop(work, *args):
        return await offload(
            lambda *args: (work(*args), threading.current_thread() is threading.main_thread())[1], *args
        )

    grbl, large = start(BANK), "word " * 20_000
    chat = grbl.conversation("t")
    chat.user_said("warm")
    assert await on_loop(chat.user_said, "small")
    for value in (large, [{"a": large}], Wrapped([large]), list(range(20_000))):
        assert not await on_loop(id, value)
    assert not await on_loop(lambda: chat.user_said(large))
    assert not await on_loop(chat.check, "lookup")
    assert not await on_loop(start(BANK).conversation("t").check, "lookup")
    assert await on_loop(grbl.conversation("other").check, "lookup")


@pytest.mark.sqlite_only
async def test_an_async_call_does_not_wait_for_the_loops_own_threads(start):
    gate, loop = Gate(), asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(1))
    busy = loop.run_in_executor(None, gate)
    decision = await start(BANK).conversation("t", principal="ann").acheck("pay", {"amount": 1})
    assert (decision.verdict, busy.done()) == ("allow", False)
    gate.opened.set()
    await busy
