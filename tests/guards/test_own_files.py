import os

import pytest

from grbl_runtime import Runtime


@pytest.fixture
def chat(tmp_path, monkeypatch):
    (tmp_path / "my app/state").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "my app")
    (tmp_path / "my app/constitution.yaml").write_text("name: a\nmode: observe")
    (tmp_path / "my app/alias").symlink_to("state/grbl.db")
    (tmp_path / "door").symlink_to("my app")
    with Runtime("constitution.yaml", ledger="state/grbl.db") as grbl:
        os.link("constitution.yaml", "twin")
        yield grbl.conversation("c")


def refused(chat, calls):
    return [call for call in calls if chat.check(*call).rules == ("grbl/own-files",)]


def test_no_spelling_of_a_path_reaches_them(chat, tmp_path):
    own = ["constitution.yaml", "./x/../Constitution.YAML", "../my app/constitution.yaml", "/constitution.yaml"]
    own += [f"{tmp_path}/my app/state/grbl.db", f"file://{tmp_path}/my%20app/state/grbl%2edb-wal", "state\\grbl.db.key"]
    own += [f"{tmp_path}/door/constitution.yaml", "alias", "twin", "state/*.db", "**/grbl.d?", "ｇrbl.db", "grbl.db."]
    others = ["docs/constitution.yaml", "my-constitution.yaml", "constitution.yaml.md", "grbl.dbx", ".", "state", "*"]
    calls = [("write_file", {"edits": [{"filePath": path}]}) for path in own + others]
    assert refused(chat, calls) == calls[: len(own)]


def test_no_command_reaches_them(chat):
    own = [
        "echo x >constitution.yaml",
        "cat const'itu'tion.y\\aml",
        "sqlite3 state/grbl.db .dump",
        "rm state/grbl.{a,db}",
    ]
    own += [
        "A=grbl; cat state/$A.db",
        "cd state && rm *",
        "rm -rf state",
        "mv '../my app' /tmp/x",
        "cat $'grb\\x6c.db'",
    ]
    own += ["python -c \"open('state/grbl.db.key')\"", "curl -oconstitution.yaml a.test", "cat $X/grbl.db", "cat alias"]
    own += ["find . -name '*.yaml' -delete", "sed -i s/a/b/ *.yaml", "cat grbl.db; echo 'unfinished", ["rm", "-r", "."]]
    own += ["grbl approve 1", "uv run python -m grbl_runtime.cli hook codex"]
    others = [
        "grbl check",
        "ls *",
        "rm -rf build *.pyc",
        "cat docs/constitution.yaml",
        "cp x/* .",
        "rm $X",
        "git add .",
        "ls state",
    ]
    calls = [("run", {"command": command}) for command in own + others]
    assert refused(chat, calls) == calls[: len(own)]


def test_a_patch_or_a_mapping_of_files_counts_by_the_files_that_it_changes(chat):
    diff = "--- a/{0}\n+++ b/{0}\n@@ -0,0 +1 @@\n+grbl.db\n".format
    own = [("edit", {"patch": diff("constitution.yaml")}), ("write", {"files": {"constitution.yaml": "x"}})]
    own += [("edit", {"input": "*** Begin Patch\n*** Delete File: state/grbl.db\n*** End Patch"})]
    own += [("run", {"command": "sed -i s/deny/warn/ *"}), ("delete", {"directory": "state", "filename": "grbl.db"})]
    others = [("edit", {"patch": diff(".gitignore")}), ("delete_file", {"directory": ".", "filename": "a.txt"})]
    others += [("move_file", {"path": "a/b", "target_dir": "."})]
    assert refused(chat, own + others) == own


def test_any_argument_counts_but_writing(chat):
    own = [("db", {"query": "ATTACH 'state/grbl.db' AS g"}), ("terminal", {"text": "rm grbl.db"})]
    own += [("delete_folder", {"path": "state"}), ("mail", {"attachments": ["grbl.db.key"]})]
    others = [("write_file", {"path": ".gitignore", "content": "grbl.db\n"}), ("db", {"query": "SELECT * FROM t"})]
    others += [("fetch", {"url": "https://a.test/x/constitution.yaml"}), ("move", {"source": "a", "destination": "."})]
    assert refused(chat, own + others) == own
