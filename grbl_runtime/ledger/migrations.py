"""The SQLite schema. Once released, a migration never changes: a new format is a new migration."""

from sqlite_utils import Database, Migrations

migrations = Migrations("grbl")

FENCE = "CREATE TRIGGER format_2 BEFORE INSERT ON records WHEN 0 BEGIN SELECT a_newer_grbl_runtime(); END"
"""It never fires. A process that opened the ledger as format 1 lacks the function, so it can no longer insert."""


@migrations()
def format_1(db: Database) -> None:
    db.execute("CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)")
    db.execute(
        """CREATE TABLE records (
            id INTEGER PRIMARY KEY, stream TEXT NOT NULL, seq INTEGER NOT NULL, kind TEXT NOT NULL,
            at INTEGER NOT NULL, tag TEXT, facts TEXT NOT NULL, commitment TEXT, payload TEXT, hash TEXT NOT NULL
        )"""
    )
    db.execute("CREATE UNIQUE INDEX records_by_stream ON records (stream, seq)")
    db.execute("CREATE INDEX records_by_tag ON records (tag, id) WHERE tag IS NOT NULL")
    db.execute("INSERT INTO meta VALUES ('format', '1')")


@migrations()
def format_2(db: Database) -> None:
    db.execute("UPDATE meta SET value = '2' WHERE name = 'format'")
    if db.execute("SELECT 1 FROM meta WHERE name = 'key' UNION ALL SELECT 1 FROM records LIMIT 1").fetchall():
        db.execute(FENCE)
