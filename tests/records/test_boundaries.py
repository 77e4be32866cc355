"""Only `records` knows how facts are written, and only `ledger` writes SQL."""

import ast
import re
from pathlib import Path

import pytest

import grbl_runtime

ROOT = Path(grbl_runtime.__file__).parent
SQL = re.compile(r"\b(FROM|INTO|UPDATE) (records|meta)\b")
LIKE = re.compile(r"\b(facts|payload)\)? (NOT )?I?LIKE\b")


def trespasses(package, source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(attr="facts") if package not in ("records", "ledger"):
                yield "reads the facts column"
            case ast.Call(func=ast.Attribute(attr="loads"), args=[ast.Attribute(attr="facts")]) if package != "records":
                yield "parses facts"
            case ast.Attribute(attr="query" | "query_one", value=ast.Attribute(attr="storage")) if package != "ledger":
                yield "queries the database"
            case ast.Constant(value=str(text)) if LIKE.search(text) or (package != "ledger" and SQL.search(text)):
                yield "has SQL that it should not"


def test_no_module_reaches_past_the_typed_records_or_the_queries():
    found = {
        f"{path.relative_to(ROOT)} {trespass}"
        for path in ROOT.rglob("*.py")
        for trespass in trespasses(path.relative_to(ROOT).parts[0], path.read_text(encoding="utf-8"))
    }
    assert found == set()


@pytest.mark.parametrize(
    ("package", "source"),
    [
        ("core", "record.row.facts"),
        ("ledger", "orjson.loads(row.facts)"),
        ("memory", "ledger.storage.query(sql)"),
        ("cli", "f'SELECT {x} FROM records'"),
        ("ledger", "'WHERE facts LIKE ?'"),
    ],
)
def test_each_way_past_them_is_noticed(package, source):
    assert list(trespasses(package, source))
