import os
import random
import sqlite3
from contextlib import closing, suppress

import pytest

from grbl_runtime.guards.helpers.sql import read_statement, sql_actions, sql_risks, sql_tables, sql_unknown_functions


@pytest.mark.parametrize(
    ("query", "dialect", "actions"),
    [
        ("select 'drop table a' -- ; delete from a", "postgres", ["select"]),
        ("SELECT 1 UNION (SELECT 2); -- done", "sqlite", ["select"]),
        ("select 1; DROP TABLE a", "postgres", ["drop", "select"]),
        ("with x as (delete from a where id = 1 returning *) select * from x", "postgres", ["delete", "select"]),
        ("select * into b from a", "postgres", ["create", "select"]),
        ("insert into a values (1) on conflict (id) do update set n = 2", "postgres", ["insert", "update"]),
        ("insert or replace into a values (1)", "sqlite", ["delete", "insert"]),
        ("explain analyze delete from a", "postgres", ["other"]),
        ("copy a to program 'x'", "postgres", ["other"]),
        ("pragma writable_schema = 1", "sqlite", ["other"]),
        ("select 'a\\'; drop table a; --'", "postgres", ["drop", "select"]),
        ("select 'a\\'; drop table a; --'", "mysql", ["select"]),
    ],
)
def test_sql_actions(query, dialect, actions, caplog):
    assert sql_actions(query, dialect) == actions
    assert not caplog.records


@pytest.mark.parametrize(
    "query",
    [
        "",
        ";",
        "select (",
        "select 1 /*!; drop table a */",
        "select " + "(" * 5000,
        "select " + "struct(" * 40 + "1" + ")" * 40,
        "select * from a " + "join b " * 40,
    ],
)
def test_sql_that_cannot_be_read_is_refused(query):
    with pytest.raises(ValueError, match=r"SQL|query"):
        sql_actions(query, "mysql")


@pytest.mark.parametrize(
    ("query", "tables"),
    [
        (
            'select * from Orders o join hr.pay p on true where id in (select 1 from "Users")',
            ["Users", "hr.pay", "orders"],
        ),
        ("with recent as (select * from orders) select * from recent", ["orders"]),
        ("with pay as (select * from pay) select * from pay", ["pay"]),
        ("select * from pay, (with pay as (select 1) select * from pay) x", ["pay"]),
        ("with pay as (select 1) delete from pay", ["pay"]),
        ("with recursive n as (select 1 union all select * from n) select * from n", []),
    ],
)
def test_sql_tables(query, tables):
    assert sql_tables(query, "postgres") == tables


def test_whatever_sqlite_touches_is_seen():
    """SQLite's authorizer is the reference for which tables a query reads."""
    pieces = [
        "pay",
        " pay ",
        "[pay]",
        "`pay`",
        "'pay'",
        '"pay"',
        "main.",
        "a",
        ",",
        " join ",
        " in ",
        " where 1",
        "(",
        ")",
    ]
    pieces += ["'", '"', "\\", "--", "/*", "*/", "\n", " union select 1 from ", "(select 1 from ", " as ", "#", "\r"]
    generator, touched, compared = random.Random(7), set(), 0
    with closing(sqlite3.connect(":memory:", cached_statements=0)) as database:
        database.executescript("create table a (x); create table pay (x)")
        database.set_authorizer(lambda action, table, *_: touched.add(table) or sqlite3.SQLITE_OK)
        for _ in range(int(os.environ.get("GRBL_TEST_SQL_CASES", "20000"))):
            query = "select 1 from a " + "".join(generator.choices(pieces, k=generator.randint(2, 6)))
            touched.clear()
            with suppress(sqlite3.Error, ValueError):
                database.execute(query)
                if "pay" in touched:
                    assert set(sql_tables(query, "sqlite")) - {"a"}, query
                    compared += 1
    assert compared > 50


def test_sql_server_needs_no_semicolon_between_statements():
    assert sql_actions("SELECT 1 SHUTDOWN", "tsql") == ["other", "select"]
    assert sql_actions("SELECT 1 [shutdown]", "tsql") == ["select"]


def test_sql_risks():
    for query in ("delete from a", "update a set n = 1 where 1 = 1", "delete from a where (id = 7 or id = id)"):
        assert sql_risks(query, "postgres") == ["every-row"]
    for query in ("select pg_catalog.PG_READ_FILE('a')", "select * from read_csv('a')", "select setval('a', 1)"):
        assert sql_risks(query, "postgres") == ["unsafe-function"]
    assert sql_risks("update a set n = lower(n) where 1 = 1 and id = 7", "postgres") == []


@pytest.mark.parametrize(
    ("where", "every_row"),
    [
        *((each, True) for each in ("a like '%'", "not (a <> a)", "a = 1 or a <> 1", "exists (select b from t)")),
        *((each, True) for each in ("a is null or a is not null", "not (a = 1 and false)")),
        *((each, False) for each in ("a = 1 or a = 2", "not (a = 1 or false)", "a in (select b from t)")),
    ],
)
def test_a_condition_that_every_row_meets(where, every_row):
    assert bool(sql_risks(f"delete from x where {where}", "postgres")) == every_row


@pytest.mark.parametrize(
    ("query", "unsafe", "unknown"),
    [
        ("select count(*), lower(o.file), to_char(now(), 'x'), jsonb_build_object('a', o.url) from o", False, []),
        ("select j.value, u.n from json_each(x) j, unnest(y) u(n)", False, []),
        ("select ('a'::text).pg_read_file", True, []),
        ("select x.pg_sleep from unnest(array[1]) x", True, []),
        ("select Wipe(1), mine.lower(a) from pay_out(2)", False, ["mine.lower", "pay_out", "wipe"]),
        ("select (1).wipe, x.drain from generate_series(1, 2) x", False, ["drain", "wipe"]),
    ],
)
def test_a_function_is_harmless_only_if_it_is_known(query, unsafe, unknown):
    assert (bool(sql_risks(query, "postgres")), sql_unknown_functions(query, "postgres")) == (unsafe, unknown)


@pytest.mark.parametrize(
    ("text", "effect", "literals", "bounded"),
    [
        ("select `a` from t where b = 'x' -- note", "read", ("x",), False),
        ("insert into t (a, b) values ('x', -2.5), (now(), null)", "write", ("x", -2.5), True),
        ("update t set a = a + 1 where id in (7, 8) and b > 0", "write", (1, 7, 8, 0), True),
        ("update t set a = 'x' || 'y' where id = 7", "write", ("x", "y", 7), False),
        ("delete from t where id = 7 or a = 1", "write", (7, 1), False),
        ("insert into t select * from u", "write", (), False),
        ("drop table t", "write", (), False),
        ("select wipe()", "unknown", (), False),
        ("select 'a\\'; drop table t; --'", "unknown", (), False),
    ],
)
def test_read_statement(text, effect, literals, bounded):
    found = read_statement(text)
    assert (found.effect, found.literals, found.bounded) == (effect, literals, bounded)
