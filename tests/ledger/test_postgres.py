import os
import shutil
import socket
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import quote, urlencode

import pytest
from ledger_helpers import BANK, Note, database, grbl_command, rows, traffic

from grbl_runtime import GrblError, LedgerError
from grbl_runtime.ledger import Ledger, Tail
from grbl_runtime.ledger.erasing import erase, plan_erasure

psycopg = pytest.importorskip("psycopg")
pytestmark = pytest.mark.postgres_only


class Network:
    """A relay to the test server that can be "up", "down" or "silent", or "lose the reply" to one commit."""

    def __init__(self, folder, server):
        self.state, self._server, self._sockets = "up", server, []
        self._listener = socket.create_server(f"{folder}/.s.PGSQL.5432", family=socket.AF_UNIX)
        self._threads = [threading.Thread(target=self._accept, daemon=True)]
        self._threads[0].start()

    def cut(self):
        for end in list(self._sockets):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.state = "closing"
        with socket.socket(socket.AF_UNIX) as knock:
            knock.connect(self._listener.getsockname())
            self._threads[0].join()
        self.cut()
        for thread in self._threads:
            thread.join()
        for end in (self._listener, *self._sockets):
            end.close()

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            if self.state in ("down", "closing"):
                client.close()
                if self.state == "closing":
                    return
                continue
            host, port = self._server
            server = socket.socket(socket.AF_UNIX) if host.startswith("/") else socket.socket()
            server.connect(f"{host}/.s.PGSQL.{port}" if host.startswith("/") else (host, port))
            self._sockets += client, server
            for pair in ((client, server), (server, client)):
                self._threads.append(threading.Thread(target=self._relay, args=pair, daemon=True))
                self._threads[-1].start()

    def _relay(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if self.state == "lose the reply" and b"\x06stored" in data:
                    self.state = "up"
                    break
                if self.state != "silent":
                    sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def relayed(ledger_location, start):
    """A runtime behind a Network, and that Network."""
    info = psycopg.conninfo.conninfo_to_dict(ledger_location)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        network = Network(folder, (info["host"], int(info.get("port", 5432))))
        options = info | {"host": folder, "port": 5432}
        grbl = start(BANK, ledger=f"postgresql://?{urlencode(options, quote_via=quote)}")
        yield grbl, network
        grbl.close()
        network.close()


def pay(grbl, amount=100):
    return grbl.conversation("t", principal="ann").check("pay", {"amount": amount}).verdict


def charges(grbl):
    return [str(record.total) for record in grbl.ledger.streams("bank/budget/")]


def test_a_lost_server_refuses_calls_and_work_resumes_by_itself(relayed):
    grbl, network = relayed
    assert pay(grbl) == "allow"
    network.cut()
    assert pay(grbl) == "allow"
    network.state = "down"
    network.cut()
    for _ in range(2):
        with pytest.raises(LedgerError, match="Cannot write to the ledger postgresql://"):
            pay(grbl)
    network.state = "up"
    assert pay(grbl) == "allow"
    assert charges(grbl) == ["100", "200", "300"]


def test_a_silent_server_is_given_up_on(relayed, monkeypatch):
    grbl, network = relayed
    pay(grbl)
    with monkeypatch.context() as patch:
        patch.setattr("grbl_runtime.ledger.postgres_pool.REPLY_TIMEOUT", 0.05)
        network.state = "silent"
        with pytest.raises(LedgerError, match="did not answer"):
            pay(grbl)
    network.state = "up"
    assert (pay(grbl), charges(grbl)) == ("allow", ["100", "200"])


def test_a_commit_whose_reply_is_lost_counts_once(relayed):
    grbl, network = relayed
    network.state = "lose the reply"
    assert (pay(grbl), network.state, charges(grbl)) == ("allow", "up", ["100"])


def test_a_commit_waits_for_an_uncommitted_change_to_a_stream_that_it_only_read(ledger_location):
    """Under READ COMMITTED a plain existence check would miss that change, and act on the old state."""
    seen = []

    def copy(txn):
        seen.append(txn.read(Tail, "a/source").seq)
        txn.add(txn.read(Tail, "a/copy"), Note())

    with Ledger(ledger_location) as one, Ledger(ledger_location) as other, database(ledger_location) as run:
        run("CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS"
            " 'BEGIN PERFORM pg_advisory_xact_lock(TG_RELID::bigint); RETURN NEW; END'")  # fmt: skip
        run("CREATE TRIGGER h AFTER INSERT ON records FOR EACH ROW WHEN (NEW.facts ~ 'slow') EXECUTE FUNCTION hold()")
        run("SELECT pg_advisory_lock('records'::regclass::oid::bigint)")
        waiting = (
            "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
            " AND 'records'::regclass::oid IN (classid, objid)"
        )
        writers = [
            threading.Thread(
                target=one.transact, args=[lambda txn: txn.add(txn.read(Tail, "a/source"), Note(text="slow"))]
            ),
            threading.Thread(target=other.transact, args=[copy]),
        ]
        for blocked, writer in enumerate(writers, 1):
            writer.start()
            while writer.is_alive() and run(waiting).fetchone()[0] < blocked:
                pass
        run("SELECT pg_advisory_unlock_all()")
        for writer in writers:
            writer.join()
    assert seen == [0, 1]


def test_the_servers_default_isolation_does_not_matter(start, ledger_location):
    if os.environ.get("GRBL_TEST_POOLER"):
        pytest.skip("a pooler refuses the option")
    grbl = start(BANK, ledger=ledger_location + quote(" -cdefault_transaction_isolation=serializable"))
    assert pay(grbl) == "allow"


async def test_nothing_waits_on_the_event_loop(start, monkeypatch):
    from grbl_runtime.ledger.postgres_pool import Connection

    chat, threads, wait = start(BANK).conversation("t"), set(), Connection.wait
    monkeypatch.setattr(Connection, "wait", lambda *a, **k: threads.add(threading.current_thread()) or wait(*a, **k))
    await chat.arecord(await chat.acheck("lookup"), "found")
    assert threads
    assert threading.current_thread() not in threads


def test_the_first_host_makes_a_key_and_the_next_is_told_to_fetch_it(start, monkeypatch, tmp_path):
    first = start(BANK)
    traffic(first)
    key_file = first.ledger.storage.key_file
    assert (key_file.parent, key_file.stat().st_mode & 0o777) == (tmp_path / "config" / "grbl", 0o600)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "second host"))
    with pytest.raises(LedgerError, match="set GRBL_LEDGER_KEY"):
        start(BANK)
    monkeypatch.setenv("GRBL_LEDGER_KEY", key_file.read_text())
    assert start(BANK).conversation("thread-ann").exposed


def test_another_programs_tables_are_left_alone(ledger_location):
    with database(ledger_location) as run:
        run("CREATE TABLE records (title text)")
        with pytest.raises(LedgerError, match="schema of its own"):
            Ledger(ledger_location)
        assert run("SELECT to_regclass('meta')").fetchone() == (None,)


def test_long_reads_stream_and_give_their_connections_back(ledger_location):
    with Ledger(ledger_location) as ledger:
        ledger.transact(lambda txn: [txn.add(txn.read(Tail, "a/1"), Note()) for _ in range(1100)])
        for _ in range(20):
            assert next(ledger.stream("a/1")).seq == 1
        assert [row.seq for row in rows(ledger)] == list(range(1, 1101))
        assert list(ledger.storage.query("SELECT '?%', ?, 7 % 4", ["'; --"])) == [("?%", "'; --", 3)]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ann:hunter2@/db?host={}",
        "postgres://ann@/db?host={}&password=hunter2",
        "postgresql://ann:x@hunter2@/db?host={}",
        "postgresql://ann:hunter2/x@/db?host={}",
        "postgresql://ann:hunter2%zz@/db?host={}",
        "postgresql://ann:hunter2@/db?host={}&nonsense=1",
        "postgresql+psycopg://ann:hunter2@/db?host={}",
        "postgresql:/ann:hunter2@/db?host={}",
        "host={} password=hunter2",
    ],
)
def test_no_message_holds_the_password(url, tmp_path):
    url = url.format(tmp_path)
    with pytest.raises(GrblError) as caught:
        Ledger(url)
    result = grbl_command("verify", "-l", url)
    assert "hunter2" not in f"{caught.value} {result.output}"
    assert result.exit_code in (1, 2)


def test_many_threads_and_nested_long_reads_share_a_few_connections(start, ledger_location):
    grbl = start(BANK)
    grbl.ledger.transact(lambda txn: [txn.add(txn.read(Tail, "a/1"), Note()) for _ in range(600)])
    all_reading = threading.Barrier(12)

    def work(n):
        outer = grbl.ledger.stream("a/1")
        next(outer)
        all_reading.wait(60)
        return grbl.conversation(f"t{n}").check("lookup").verdict, len(rows(grbl.ledger, "a/1")), len(list(outer))

    with ThreadPoolExecutor(12) as pool:
        assert set(pool.map(work, range(12))) == {("allow", 600, 599)}
    assert grbl.ledger.storage._pool._pool.get_stats()["connections_num"] <= 4


@pytest.fixture
def owner(postgres_server, ledger_location):
    """The URL of the ledger for an ordinary role, which owns the schema."""
    server, url = postgres_server
    options = psycopg.conninfo.conninfo_to_dict(ledger_location)["options"]
    name = options.rpartition("=")[2]
    server.execute(f"CREATE ROLE {name} LOGIN; GRANT ALL ON SCHEMA {name} TO {name}")
    parts = psycopg.conninfo.conninfo_to_dict(url) | {"user": name, "options": options}
    yield f"postgresql://?{urlencode(parts, quote_via=quote)}"
    server.execute(f"DROP OWNED BY {name}; DROP ROLE {name}")


def holds_ann(location):
    with database(location) as run:
        run("CHECKPOINT")
        return b"Annabel" in run("SELECT pg_read_binary_file(pg_relation_filepath('records'))").fetchone()[0]


def forget_ann(ledger):
    erase(ledger, plan_erasure(ledger, principal="Annabel Quist"), by="dpo")


def test_an_ordinary_role_erases_while_another_table_is_vacuumed(start, owner, ledger_location):
    grbl = start(BANK, ledger=owner)
    traffic(grbl)
    with database(ledger_location) as slow, database(ledger_location) as run, ThreadPoolExecutor(1) as pool:
        slow("CREATE TABLE other AS SELECT generate_series(1, 100000)")
        slow("SET vacuum_cost_delay = 100; SET vacuum_cost_limit = 1")
        (pid,) = slow("SELECT pg_backend_pid()").fetchone()
        vacuum = pool.submit(slow, "VACUUM other")
        try:
            while not run("SELECT FROM pg_stat_progress_vacuum WHERE pid = ?", pid).rowcount:
                assert not vacuum.done()
            forget_ann(grbl.ledger)
            assert not vacuum.done()
        finally:
            run("SELECT pg_cancel_backend(?)", pid)
    assert not holds_ann(ledger_location)


def test_a_role_that_does_not_own_the_tables_is_told_so(start, owner, ledger_location):
    traffic(start(BANK))
    with database(ledger_location) as run:
        run("GRANT ALL ON records, meta TO PUBLIC")
    with Ledger(owner) as ledger, pytest.raises(LedgerError, match=r"role that owns.*erase again"):
        forget_ann(ledger)


@pytest.fixture
def standby(postgres_server):
    """A connection to a real standby of the test server, which reports back what its queries may still read."""
    server, url = postgres_server
    (tools,) = server.execute("SELECT setting FROM pg_config WHERE name = 'BINDIR'").fetchone()
    if not Path(tools, "pg_basebackup").exists():
        pytest.skip("the server's programs are on another host")
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, ExitStack() as stack:

        def tool(name, *args):
            command = [f"{tools}/{name}", "--pgdata", f"{folder}/data", *args]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        if user:
            shutil.chown(folder, user)
        tool("pg_basebackup", "--dbname", url, "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
        settings = "listen_addresses='' hot_standby_feedback=on wal_receiver_status_interval=1 max_connections=1000"
        tool("pg_ctl", "--log", "log", "-o", " -c ".join([f"-k {folder}", "fsync=off", *settings.split()]), "start")
        stack.callback(tool, "pg_ctl", "--mode=immediate", "stop")
        yield stack.enter_context(psycopg.connect(url, host=folder, autocommit=True))


def test_erasure_reports_no_success_while_a_standby_keeps_the_rows(
    start, owner, ledger_location, standby, postgres_server, monkeypatch
):
    grbl = start(BANK, ledger=owner)
    traffic(grbl)
    standby.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    while not postgres_server[0].execute("SELECT FROM pg_stat_replication WHERE backend_xmin IS NOT NULL").rowcount:
        postgres_server[0].execute("SELECT pg_sleep(0.05)")
    with monkeypatch.context() as patch, pytest.raises(LedgerError, match=r"a standby.*erase again"):
        patch.setattr("grbl_runtime.ledger.postgres.SCRUB_TIMEOUT", 0.2)
        forget_ann(grbl.ledger)
    standby.execute("END")
    forget_ann(grbl.ledger)
    assert not holds_ann(ledger_location)
