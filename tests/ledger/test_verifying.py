import json

import pytest
from ledger_helpers import BANK, database, grbl_command, put, rewrite, rows, traffic

from grbl_runtime import LedgerAltered, LedgerError
from grbl_runtime.ledger import Ledger
from grbl_runtime.ledger.checkpoints import short_seal
from grbl_runtime.ledger.records import chain_hash
from grbl_runtime.ledger.seals import seal
from grbl_runtime.ledger.verifying import verify
from grbl_runtime.records import Row

pytestmark = pytest.mark.both_backends


@pytest.fixture
def grbl(start):
    grbl = start(BANK)
    traffic(grbl)
    return grbl


@pytest.fixture
def run(grbl, ledger_location):
    with database(ledger_location) as run:
        yield run


def altered(ledger, sealed=None, **options):
    with pytest.raises(LedgerAltered) as caught:
        verify(ledger, sealed, **options)
    return caught.value


def test_a_seal_holds_as_the_ledger_grows(grbl):
    before = len(rows(grbl.ledger))
    full, short = seal(grbl.ledger), short_seal(grbl.ledger)
    traffic(grbl)
    traffic(grbl, "Bo", "thread-bo")
    for sealed in (None, full, short):
        found = verify(grbl.ledger, sealed)
        assert (found.records, found.streams, found.erased) == (before + 1 + 7 + 8, 6, 0)


def test_an_edit_to_any_column_of_any_record_is_found(grbl, run):
    sealed = seal(grbl.ledger)
    for row in rows(grbl.ledger):
        for column, value in zip(Row._fields, row, strict=True):
            edits = [value + 100 if isinstance(value, int) else f"{value or ''} "]
            if column in ("tag", "commitment", "payload"):
                edits.append("-" if value is None else None)
            for edit in edits:
                run(f"UPDATE records SET {column} = ? WHERE id = ?", edit, row.id)
                error = altered(grbl.ledger, sealed)
                if column not in ("stream", "seq"):
                    assert (error.stream, error.seq) == (row.stream, row.seq), column
                run(f"UPDATE records SET {column} = ? WHERE id = ?", value, edit if column == "id" else row.id)
    assert verify(grbl.ledger, sealed).streams == 3


@pytest.mark.parametrize("make", [seal, short_seal])
def test_deleting_any_record_is_found_even_with_fresh_hashes(grbl, run, make):
    sealed = make(grbl.ledger)
    for row in rows(grbl.ledger):
        stream = rows(grbl.ledger, row.stream)
        run("DELETE FROM records WHERE id = ?", row.id)
        assert altered(grbl.ledger, sealed).stream == row.stream
        rewrite(run, row.stream, [other for other in stream if other != row])
        assert altered(grbl.ledger, sealed).stream == row.stream
        rewrite(run, row.stream, stream)
    assert verify(grbl.ledger, sealed).sealed_at == "2027-01-15T08:00:00Z"


def test_a_cut_log_and_a_dropped_stream_need_a_seal_to_be_seen(grbl, run):
    sealed, name = seal(grbl.ledger), grbl.conversation("thread-ann").stream
    for kept in (4, 0):
        run("DELETE FROM records WHERE stream = ? AND seq > ?", name, kept)
        assert verify(grbl.ledger).sealed_at is None
        error = altered(grbl.ledger, sealed)
        assert (error.stream, error.seq) == (name, kept + 1)


def test_a_checkpoint_shows_a_cut_log_without_a_seal(grbl, run):
    short_seal(grbl.ledger)
    run("DELETE FROM records WHERE kind = 'outcome'")
    assert "checkpoint" in str(altered(grbl.ledger))


def test_reordering_is_found_even_with_fresh_hashes(grbl, run):
    sealed, stream = seal(grbl.ledger), rows(grbl.ledger, "bank/conversation/")
    one, two = stream[2:4]
    run("DELETE FROM records WHERE id IN (?, ?)", one.id, two.id)
    put(run, one._replace(seq=4), two._replace(seq=3))
    assert altered(grbl.ledger).seq == 3
    rewrite(run, one.stream, [*stream[:2], two, one, *stream[4:]])
    assert "rewritten" in str(altered(grbl.ledger, sealed))


def test_a_doctored_budget_snapshot_stops_calls_and_fails_the_seal(grbl, run, start):
    sealed, (charge,) = seal(grbl.ledger), rows(grbl.ledger, "bank/budget/")
    refilled = charge._replace(facts=charge.facts.replace('"400"', '"0"'))
    run("UPDATE records SET facts = ? WHERE id = ?", refilled.facts, charge.id)
    with pytest.raises(LedgerAltered):
        start(BANK).conversation("next", principal="Annabel Quist").check("pay", {"amount": 1})
    rewrite(run, charge.stream, [refilled])
    assert altered(grbl.ledger, sealed).stream == charge.stream


def test_a_sandbox_refuses_doctored_history(grbl, run):
    run("UPDATE records SET facts = replace(facts, '\"exposes\":true', '\"exposes\":false')")
    with pytest.raises(LedgerAltered):
        grbl.conversation("thread-ann").fork().check("pay", {"to": "XX99", "amount": 1})


def test_an_erasure_cannot_be_claimed_without_the_key(grbl, run):
    sealed, stream = seal(grbl.ledger), rows(grbl.ledger, "bank/conversation/")
    victim, last = stream[2], stream[-1]
    run("UPDATE records SET payload = NULL WHERE id = ?", victim.id)
    facts = json.dumps({"records": [f"{victim.id:016x}"], "signature": "00" * 64})
    claim = (last.id + 1, last.stream, last.seq + 1, "erased", last.at, "erased", facts, None)
    put(run, Row(*claim, None, chain_hash(last.hash, *claim)))
    assert "did not sign" in str(altered(grbl.ledger, sealed))


@pytest.mark.parametrize(
    "edit",
    [
        "DELETE FROM meta WHERE name = 'key'",
        "UPDATE meta SET value = 'abc' WHERE name = 'key'",
        "DELETE FROM meta WHERE name = 'format'",
        "UPDATE meta SET value = '0' WHERE name = 'format'",
    ],
)
def test_a_doctored_meta_table_fails_the_seal_and_the_next_start(grbl, run, edit, ledger_location, tmp_path, start):
    (tmp_path / "seal").write_text(seal(grbl.ledger).model_dump_json())
    run(edit)
    assert grbl_command("verify", "-l", ledger_location, "--seal", tmp_path / "seal").exit_code == 1
    assert grbl_command("verify", "-l", ledger_location).exit_code == 1
    with pytest.raises(LedgerError, match=r"key|format"):
        start(BANK)


def test_a_trigger_that_swallows_capsules_is_found(grbl, run, backend):
    if backend == "sqlite":
        run("CREATE TRIGGER quiet BEFORE INSERT ON records BEGIN SELECT RAISE(IGNORE); END")
    else:
        run("CREATE FUNCTION drop_it() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'")
        run("CREATE TRIGGER quiet BEFORE INSERT ON records FOR EACH ROW EXECUTE FUNCTION drop_it()")
    assert "quiet" in str(altered(grbl.ledger))


def test_an_added_index_is_harmless_and_a_weakened_one_is_found(grbl, run):
    run("CREATE INDEX mine ON records (kind)")
    assert verify(grbl.ledger).streams == 3
    run("DROP INDEX records_by_stream")
    run("CREATE INDEX records_by_stream ON records (stream, seq)")
    assert "records_by_stream" in str(altered(grbl.ledger))


@pytest.mark.sqlite_only
def test_an_index_that_hides_records_is_found(grbl, run, ledger_location):
    (original,) = run("SELECT sql FROM sqlite_master WHERE name = 'records_by_tag'").fetchone()
    run("DROP INDEX records_by_tag")
    run(f"{original} AND tag <> 'outcome'")
    run("PRAGMA writable_schema = ON")
    run("UPDATE sqlite_master SET sql = ? WHERE name = 'records_by_tag'", original)
    with Ledger(ledger_location) as ledger:
        assert not list(ledger.find(tag="outcome"))
        assert "records_by_tag" in str(altered(ledger))


@pytest.mark.sqlite_only
@pytest.mark.parametrize("column", Row._fields[1:])
@pytest.mark.parametrize("value", ["CAST({} AS BLOB)", "CAST(x'ff' AS TEXT)"])
def test_a_column_of_another_type_is_an_alteration_and_no_crash(grbl, run, column, value):
    run(f"UPDATE records SET {column} = {value.format(column)} WHERE kind = 'opened'")
    assert "Annabel" not in str(altered(grbl.ledger))


@pytest.mark.sqlite_only
def test_a_seal_must_be_intact_and_of_this_ledger(grbl, start, tmp_path):
    sealed = seal(grbl.ledger)
    assert "signature" in str(altered(grbl.ledger, sealed.model_copy(update={"heads": {}})))
    assert "another ledger" in str(altered(grbl.ledger, seal(start(BANK, ledger=tmp_path / "other.db").ledger)))
    assert "signed by" in str(altered(grbl.ledger, sealed, key="0" * 64))


def test_an_auditor_needs_no_key_and_nothing_is_written(grbl, ledger_location, tmp_path):
    before, key_file = rows(grbl.ledger), grbl.ledger.storage.key_file
    printed = grbl_command("seal", "-l", ledger_location).stdout
    assert key_file.read_text().strip() not in printed + repr(list(grbl.ledger.storage.query("SELECT * FROM meta")))
    (tmp_path / "seal").write_text(printed, encoding="utf-16")  # As PowerShell redirects.
    key_file.unlink()
    report = json.loads(grbl_command("verify", "-l", ledger_location, "--seal", tmp_path / "seal", "--json").stdout)
    assert (report["ok"], report["records"], report["key"]) == (True, len(before), json.loads(printed)["key"])
    assert rows(grbl.ledger) == before
    assert not key_file.exists()


@pytest.mark.sqlite_only
def test_the_command_exits_1_for_damage_and_2_for_misuse(grbl, run, ledger_location, tmp_path):
    for text in ("", "[]", '{"seal": 2}'):
        (tmp_path / "seal").write_text(text)
        result = grbl_command("verify", "-l", ledger_location, "--seal", tmp_path / "seal")
        assert (result.exit_code, "Cannot read a seal" in result.stderr) == (2, True)
    run("UPDATE records SET at = 1 WHERE kind = 'outcome'")
    result = grbl_command("verify", "-l", ledger_location, "--json")
    assert (result.exit_code, json.loads(result.stdout)["seq"]) == (1, 7)
    assert grbl_command("verify", "-l", tmp_path / "none.db").exit_code == 2
    assert not (tmp_path / "none.db").exists()
