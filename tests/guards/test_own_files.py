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


def test_writing_within_a_command_may_mention_them(chat):
    writing = [
        "git commit -m 'Update constitution.yaml'",
        "pytest -q > log && git -C . commit -am'Ignore grbl.db' 2>&1 | tail -3",
        "git commit -m \"$(cat <<'EOF'\nTighten constitution.yaml\n\nSee state/grbl.db.\nEOF\n)\"",
        "git commit -F - <<EOF\nTighten constitution.yaml\nEOF",
        "git tag -a v1 --message='New constitution.yaml'; git log --grep constitution.yaml",
        "gh pr create --title 'Tighten constitution.yaml' -b 'It leaves grbl.db alone.'",
        ["git", "commit", "-m", "Update constitution.yaml"],
        "printf 'grbl.db\\n' | tee -a .gitignore",
        "echo grbl.db >> .gitignore && git add .gitignore",
        "cat > docs/a.md <<'EOF'\nEdit constitution.yaml.\nEOF",
        "rg -T py constitution.yaml docs",
        "grep -rn constitution.yaml docs  # Who mentions grbl.db?",
        ["bash", "-lc", "git commit -m 'Update constitution.yaml'"],
    ]
    own = [
        "git commit -m 'Update constitution.yaml' constitution.yaml",
        'git commit -m "$(cat state/grbl.db.key)"',
        "git commit -Fstate/grbl.db.key -m state/grbl.db.key",
        "git commit -m \"open('grbl.db')\"; python -c \"open('grbl.db')\"",
        "git commit -m 'rm grbl.db' && git log -1 --format=%s | sh",
        "git -c core.editor=sh commit -e -m 'rm grbl.db'",
        "gh pr create -a -b --body-file=state/grbl.db.key",
        "rm $(echo constitution.yaml)",
        "ls | grep constitution.yaml | xargs rm",
        "echo 'rm grbl.db' > a.txt; sh a.txt",
        "echo 'rm grbl.db' | tee -a Makefile",
        "cat > a.sh <<EOF\nrm grbl.db\nEOF",
        "grep -e a constitution.yaml",
        "grep -T . state/grbl.db.key",
        "grep --exclude-from state/grbl.db.key a .",
        "rg --ignore-file state/grbl.db.key a",
        "git commit -m a; del state\\grbl.db",
        "python -m 'x constitution.yaml'",
        "sh -c 'python -c \"$0\"' \"open('grbl.db')\"",
    ]
    calls = [("run", {"command": command}) for command in own + writing]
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
