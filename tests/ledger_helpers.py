"""What the ledger's tests share: some traffic, and direct access to the database."""

import os
import sqlite3
from contextlib import closing, contextmanager

from click.testing import CliRunner

from grbl_runtime.cli import main
from grbl_runtime.ledger import Record, Tail
from grbl_runtime.ledger.records import COLUMNS, GENESIS, chain_hash
from grbl_runtime.records import Row


class Note(Record, kw_only=True):
    """A record for any stream."""

    kind = "test note"

    text: str = ""
    conversation: str | None = None
    conversations: list[str] = []  # noqa: RUF012
    principal: str | None = None
    principals: list[str] = []  # noqa: RUF012


def note(ledger, *streams, **facts):
    """Append a note to each stream, in one transaction. Returns the last."""
    return ledger.transact(lambda txn: [txn.add(txn.read(Tail, stream), Note(**facts)) for stream in streams])[-1]


BANK = """
name: bank
tools:
  lookup: {effect: read, trust: all}
  inbox: {effect: read}
  pay: {effect: send, free: [amount]}
rules:
  - {id: large, tools: [pay], when: args.amount > 500, then: ask}
limits:
  - {id: spend, tools: [pay], sum: args.amount, max: 1000, per: principal, window: 24h}
"""


def traffic(grbl, principal="Annabel Quist", conversation="thread-ann"):
    """Seven records in a conversation that ends exposed, and one charge of 400."""
    chat = grbl.conversation(conversation, principal=principal)
    chat.user_said(f"Pay DE02 for {principal}")
    chat.record(chat.check("pay", {"to": "DE02", "amount": 400}), f"receipt for {principal}")
    chat.record(chat.check("inbox"), f"a letter to {principal}")
    chat.outcome(1, evaluator="judge")
    return chat


def grbl_command(*args):
    return CliRunner().invoke(main, [str(arg) for arg in args], catch_exceptions=False)


def rows(ledger, prefix=""):
    return [record.row for record in ledger.streams(prefix)]


@contextmanager
def database(location):
    """Yields `run(sql, *params)` on a connection of its own, as an administrator would have."""
    if location.startswith("postgres"):
        import psycopg

        options = psycopg.conninfo.conninfo_to_dict(location).get("options")
        with psycopg.connect(os.environ["GRBL_TEST_POSTGRES"], options=options, autocommit=True) as db:
            yield lambda sql, *params: db.execute(sql.replace("?", "%s"), params or None)
    else:
        with closing(sqlite3.connect(location, isolation_level=None)) as db:
            db.execute("PRAGMA synchronous = OFF")
            yield lambda sql, *params: db.execute(sql, params)


def put(run, *changed):
    for row in changed:
        run(f"INSERT INTO records ({COLUMNS}) VALUES ({', '.join('?' * len(Row._fields))})", *row)


def rewrite(run, stream, changed):
    """Replace a stream with these rows, numbered and hashed afresh, as a careful forger would."""
    run("DELETE FROM records WHERE stream = ?", stream)
    previous = GENESIS
    for seq, row in enumerate(changed, 1):
        row = row._replace(seq=seq)
        previous = chain_hash(previous, *row[:8])
        put(run, row._replace(hash=previous))
