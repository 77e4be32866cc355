import posixpath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grbl_runtime.guards.helpers.paths import inside, is_sensitive, path_like, paths_in


@pytest.mark.parametrize(
    ("folder", "within", "outside"),
    [
        (
            "/srv/drafts/",
            ["/srv/drafts", "/srv//drafts/./a/../50% off.txt", "/srv/x/../drafts/..a"],
            ["/srv/drafts-old/a", "/srv/drafts/../a", "a", "srv/drafts/a", "/srv/Drafts/a", "/srv/drafts/%2e%2e/a"],
        ),
        ("/srv", [], ["/srv/..\\etc", "/srv/．．/etc", "/srv/.. ", "~/../srv"]),
        (".", ["a/b", "./a", "a/.."], ["..", "a/../../b", "/a", " /a", "~/a", "$HOME/a", "C:\\a", "file:///a", "\\a"]),
        ("~/notes", ["~/notes/a"], ["~/notes/../a", "~ann/notes/a", "notes/a", "~/../notes/a"]),
        ("C:\\Work", ["c:/work/a", "C:\\Work\\a\\..\\b"], ["D:\\Work\\a", "C:\\Work\\..\\a", "C:Work\\a", "\\Work\\a"]),
        ("/", ["/a", "/.."], ["a"]),
    ],
)
def test_inside(folder, within, outside):
    assert [path for path in within + outside if inside(path, folder)] == within


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["srv", "drafts", "drafts2", "..", ".", "a"]), max_size=7))
def test_inside_agrees_with_normpath(parts):
    path = "/srv/" + "/".join(parts)
    assert inside(path, "/srv/drafts") == (posixpath.normpath(path) + "/").startswith("/srv/drafts/")


def test_path_like():
    matching = ["/a/.SSH/config", "b/server.pem", "a/.git/x/../hooks/pre-commit", "C:\\a\\.ssh.\\x", "/etc/shadow"]
    others = ["a/ssh/config", "pem.txt", ".git/HEAD", "docs/etc/shadow", ".ssh/../a"]
    patterns = [".ssh", "*.pem", ".git/hooks", "/etc/shadow"]
    assert [path for path in matching + others if path_like(path, patterns)] == matching


def test_is_sensitive():
    sensitive = [".env.qa", "a/.ENV.bak", ".envrc", "prod.env~", "id_rsa.old", ".ssh/x.example", "//etc/shadow"]
    sensitive += [".env.example/../.env", ".git/hooks/x", "infra/terraform.tfstate.backup", ".env:x.example"]
    others = [".env.example", ".env.production.sample", "example.env", "id_rsa.pub", ".environment.md", "env.py"]
    assert [path for path in sensitive + others if is_sensitive(path)] == sensitive


def test_a_path_is_known_by_its_name_or_its_look():
    paths = {"src": "a", "outputDir": "b", "jobs": [{"file_name": "c"}], "to": "d/e", "where": "../f", "x": "/g"}
    others = {"content": "/etc", "pattern": "/api", "max_files": 3, "output": "json", "dirs_first": True, "mode": "w"}
    assert paths_in(paths | others) == ["a", "b", "c", "d/e", "../f", "/g"]


def test_keys_and_globs_can_be_paths_and_code_is_none():
    paths = {"files": {"/etc/a": "hi"}, "save_as": ".git/hooks/b", "to": "$HOME", "pattern": "../**/*.key"}
    others = {"old": "// TODO", "new": "/* done */", "query": "/api/users", "replace": "/v2/"}
    assert paths_in(paths | others) == ["/etc/a", ".git/hooks/b", "$HOME", "../**/*.key"]


def test_a_path_that_is_given_alone_is_read_whole():
    assert paths_in("/etc/shadow") == paths_in(["/etc/shadow"]) == ["/etc/shadow"]
    with pytest.raises(ValueError, match="no argument"):
        paths_in(5)
