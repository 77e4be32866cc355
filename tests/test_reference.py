"""docs/commands.md and docs/keys.md are written from the code. GRBL_TEST_WRITE_DOCS=1 rewrites them."""

import os
import re
import textwrap
from pathlib import Path

import click
import pytest

from grbl_runtime.cli import COMMANDS, main
from grbl_runtime.guards.constitution.loading import json_schema

DOCS = Path(__file__).parents[1] / "docs"
COMMON_OPTIONS = {"--constitution", "--ledger", "--json", "--by"}  # The page's opening describes these.


def wrapped(text, indent=""):
    return textwrap.fill(
        " ".join(text.split()), 120, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def item(name, text):
    return wrapped(f"- {name}: {text}".removesuffix(": "), "  ")


def code(names, separator=", "):
    return separator.join(f"`{name}`" for name in names)


# Commands


def commands(command, path):
    yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def describe_command(path, command):
    context = click.Context(command)
    arguments = [param.make_metavar(context) for param in command.params if isinstance(param, click.Argument)]
    options = [
        param.opts[0]
        for param in command.params
        if isinstance(param, click.Option) and not param.hidden and param.opts[0] not in COMMON_OPTIONS
    ]
    summary = re.split(r"(?<=\.)\s", command.help)[0]
    return item(f"**`{' '.join([path, *arguments])}`**", f"{summary} {f'({code(options)})' if options else ''}")


def command_reference():
    for title, section in COMMANDS.items():
        yield f"\n## {title}\n"
        for name in section:
            for path, command in commands(main.get_command(click.Context(main), name), name):
                if not isinstance(command, click.Group) or command.invoke_without_command:
                    yield describe_command(path, command)


# Keys


def alternatives(schema):
    """A schema, and every schema that its value or its value's items may have instead."""
    yield schema
    for inner in filter(
        None, [*schema.get("anyOf", ()), schema.get("items"), *schema.get("patternProperties", {}).values()]
    ):
        yield from alternatives(inner)


def sections(schema, definitions, path="", found=None):
    """Each kind of mapping in the file, by its description, with its schema and every path that leads to it."""
    found = {} if found is None else found
    _, paths = found.setdefault(schema["description"], (schema, []))
    if not any(path.startswith(f"{outer}.") for outer in paths):  # A region holds regions.
        paths.append(path)
        for key, value in schema["properties"].items():
            for named in (definitions[each["$ref"].split("/")[-1]] for each in alternatives(value) if "$ref" in each):
                for mapping in (each for each in alternatives(named) if "properties" in each):
                    sections(mapping, definitions, f"{path}.{key}".lstrip("."), found)
    return found


def shown_default(value):
    default = value.get("default")
    if isinstance(default, bool):
        return "true" if default else None
    if not isinstance(default, str | int | float) or default == "":
        return None
    if value.get("type") == "string" and not isinstance(default, str):  # A duration, in seconds.
        units = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
        return next(f"{default // size:g}{unit}" for unit, size in units.items() if default % size == 0)
    return str(default)


def describe_key(key, value, required):
    choices = [word for each in alternatives(value) for word in each.get("enum", [each.get("const")]) if word]
    default = shown_default(value)
    notes = [f"**`{word}`**" if word == default else f"`{word}`" for word in dict.fromkeys(choices)]
    notes += [f"**`{default}`**"] if default and default not in choices else []
    notes += ["required"] if required else []
    return item(f"`{key}` ({', '.join(notes)})" if notes else f"`{key}`", value.get("description", ""))


def key_reference():
    schema, described = json_schema(), {}
    found = sections(schema, schema["$defs"]).values()
    headed = {path for _, paths in found for path in paths}
    for section, (path, *others) in found:
        yield f"\n{'###' if '.' in path else '##'} {', '.join([path or 'The top level', *others])}\n"
        yield wrapped(section["description"]) + "\n"
        repeated, bare = {}, []
        for key, value in section["properties"].items():
            line = describe_key(key, value, key in section.get("required", ()))
            if "description" not in value:
                bare += [] if f"{path}.{key}".lstrip(".") in headed else [line.removeprefix("- ")]
            elif described.setdefault(line, path) != path:
                repeated.setdefault(described[line], []).append(key)
            else:
                yield line
        yield from (item(code(keys), f"As under `{first}`.") for first, keys in repeated.items())
        if bare:
            yield item(", ".join(bare), "")


@pytest.mark.parametrize(("name", "reference"), [("commands.md", command_reference), ("keys.md", key_reference)])
def test_the_page_says_what_the_code_does(name, reference):
    page = (DOCS / name).read_text(encoding="utf-8")
    opening, marker, _ = page.partition("<!-- The rest is written by tests/test_reference.py. -->\n")
    current = opening + marker + "\n".join(reference()) + "\n"
    if os.environ.get("GRBL_TEST_WRITE_DOCS"):
        (DOCS / name).write_text(page := current, encoding="utf-8")
    assert marker
    assert page == current, "Run this test with GRBL_TEST_WRITE_DOCS=1."
