"""The manual's examples run, its links lead somewhere, and its figures agree."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest
import yaml

from grbl_runtime.cli import main
from grbl_runtime.guards.constitution.loading import load

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for pattern in ("*.md", "docs/*.md", "grbl_runtime/**/*.md", "tests/*/*.md")
    for page in sorted(ROOT.glob(pattern))
]
QUICKSTART = ROOT / "docs/quickstart.md"
BLOCK = re.compile(r"(<!-- not run -->\n)?^```(python|yaml)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SAVED_AS = re.compile(r"# ([\w.-]+\.yaml)\n")


def script(page):
    """A page's Python blocks in order, each after the YAML files that stand before it."""
    steps, runs = [], False
    for skipped, language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            compile(code, page.name, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            steps += [] if skipped else [code]
            runs |= not skipped
        elif name := SAVED_AS.match(code):
            steps.append(f"__import__('pathlib').Path({name[1]!r}).write_text({code!r}, encoding='utf-8')")
    return "\n".join(steps) if runs else None


@pytest.mark.parametrize(
    "page", [page for page in PAGES if script(page) and page != QUICKSTART], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path):
    (tmp_path / "page.py").write_text(script(page), encoding="utf-8")
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_yaml_examples_load_as_constitutions(page):
    for _, language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        # Neither a file for `grbl test` nor a shortened key would load.
        if language == "yaml" and "..." not in code and "tests" not in (data := yaml.safe_load(code)):
            load({"name": "agent"} | ({"rules": data} if isinstance(data, list) else data))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.name != "ledger-format.md"], ids=lambda page: page.name
)
def test_commands_and_their_options_exist(page):
    for line in re.findall(r"(?m)(?:^|`|\$ )grbl ([a-z][^`\n#|]*)", page.read_text(encoding="utf-8")):
        command, words = main, line.split(" -- ")[0].split()
        while isinstance(command, click.Group) and words and words[0].isalpha():
            command = command.get_command(click.Context(command), words.pop(0))
            assert command, line
        options = {option for param in command.params for option in param.opts}
        assert {word for word in words if word.startswith("-")} <= options, line


def slug(title):
    return re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in map(slug, titles), anchor


def figures(text):
    """The numbers in a text, with their separators, outside its links' addresses."""
    return set(re.findall(r"\d+(?:[.,/]\d+)*", re.sub(r"\]\(.*?\)", "", text)))


def passages(text):
    """Each table row, list item and paragraph."""
    return re.split(r"\n(?=[|\n]|- )", text)


def test_the_readme_repeats_figures_as_the_benchmarks_give_them():
    """A claim links to its section. Each sentence's figures stand together there, in one row or one paragraph."""
    parts = re.split(r"(?m)^#+ (.*)", (ROOT / "docs/benchmarks.md").read_text(encoding="utf-8"))
    sections = dict(zip(map(slug, parts[1::2]), parts[2::2], strict=True))
    measured = (ROOT / "README.md").read_text(encoding="utf-8").split("\n## Measured\n")[1].split("\n## ")[0]
    claims = list(filter(figures, passages(measured)))
    assert claims
    for claim in claims:
        [anchor] = re.findall(r"docs/benchmarks.md#([\w-]+)", claim)
        for sentence in re.split(r"[.;]\s", claim):
            assert any(figures(sentence) <= figures(source) for source in passages(sections[anchor])), sentence


def test_the_quick_start_works_as_it_is_written(tmp_path):
    """Files are saved under the names that they give. Each command succeeds, and prints the lines shown after it."""
    text = QUICKSTART.read_text(encoding="utf-8")
    for name, code in re.findall(r"```(?:python|yaml)\n# (\S+)\n(.*?)```", text, re.DOTALL):
        (tmp_path / name).write_text(code, encoding="utf-8")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    commands = re.findall(r"^\$ (.*)\n((?:[^$`].*\n)*)", text, re.MULTILINE)
    assert len(commands) > 5
    for command, shown in commands:
        done = subprocess.run(command, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, (command, done.stdout, done.stderr)
        assert shown.strip() in done.stdout, (command, done.stdout)
        assert ("paid" in done.stdout) == ("paid" in shown), command
