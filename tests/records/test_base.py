import lzma
import sqlite3
from contextlib import closing
from pathlib import Path

import orjson
import pytest

from grbl_runtime.errors import LedgerAltered
from grbl_runtime.ledger import Ledger, Tail
from grbl_runtime.records import Row, read_record
from grbl_runtime.records.base import UnknownRecord
from grbl_runtime.records.conversation import PausedRecord, ResultRecord


@pytest.fixture(scope="module")
def format_1_rows(tmp_path_factory):
    path = tmp_path_factory.mktemp("format-1") / "whole.sqlite"
    path.write_bytes(lzma.decompress((Path(__file__).parents[1] / "ledger/format-1/whole.sqlite.xz").read_bytes()))
    with closing(sqlite3.connect(path)) as db:
        return [Row(*row) for row in db.execute(f"SELECT {', '.join(Row._fields)} FROM records")]


def test_every_format_1_record_is_read_with_all_its_facts(format_1_rows):
    for row in format_1_rows:
        record, stored = read_record(row), orjson.loads(row.facts)
        assert not isinstance(record, UnknownRecord), row.kind
        assert stored.keys() <= set(record.__struct_encode_fields__), row.kind
        again = record.as_json()
        assert again == {name: fact for name, fact in stored.items() if name in again}
        assert not any(fact for name, fact in stored.items() if name not in again), row.kind


def test_a_record_reads_back_as_it_was_added(tmp_path):
    result = ResultRecord(decision="1", source="inbox", status="ok", rules={"pii": "redact"})
    with Ledger(tmp_path / "l.db") as ledger:
        added = ledger.transact(lambda txn: txn.add(txn.read(Tail, "a/conversation/x"), result, {"result": 1}))
        [found] = ledger.find(tag="screened")
    assert found == result and found.row == added.row and found.payload == {"result": 1}
    assert found.without_payload().erased and not found.erased


def test_an_unknown_kind_keeps_its_facts(format_1_rows):
    record = read_record(format_1_rows[0]._replace(kind="later", facts='{"a":1}'))
    assert (record.kind, record.as_json()) == ("later", {"a": 1})


@pytest.mark.parametrize("facts", ['{"decision":7}', "{}", "[]", "{"])
def test_facts_that_do_not_fit_their_kind_are_an_alteration(facts):
    with pytest.raises(LedgerAltered, match="Record 3 of stream a/conversation/x"):
        read_record(Row(1, "a/conversation/x", 3, PausedRecord.kind, 0, None, facts, None, None, ""))
