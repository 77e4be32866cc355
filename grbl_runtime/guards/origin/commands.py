"""Looks inside a call whose effect depends on its arguments: a SQL statement, a shell command, or `read_when`."""

from typing import TYPE_CHECKING

from grbl_runtime.guards.helpers.shell import read_command
from grbl_runtime.guards.helpers.sql import read_statement
from grbl_runtime.guards.origin.arguments import Argument, Choice
from grbl_runtime.guards.origin.ids import is_id_key
from grbl_runtime.guards.origin.matching import Scalar
from grbl_runtime.guards.rules.cel import Unevaluable, compiled
from grbl_runtime.guards.schema.tools import Tool, Vouch
from grbl_runtime.text import last_word
from grbl_runtime.values import Call, Json

if TYPE_CHECKING:
    from grbl_runtime.guards.helpers.sql.statement import Change

_FROM_THE_USER = Vouch.model_validate({"from": ["user"]})


def as_called(tool: Tool, call: Call, scope: dict[str, Json]) -> Tool:
    """The tool as this call uses it. Whatever cannot be read keeps the declared effect."""
    if tool.read_when and is_met(tool.read_when, scope):
        return tool.model_copy(update={"effect": "read"})
    if (name := tool.sql or tool.shell) is None:
        return tool
    text = given if isinstance(given := call.args.get(name), str) else None
    if tool.sql:
        return _reading(tool, name) if text and read_statement(text).effect == "read" else tool
    command = read_command(text) if text else None
    if command and command.reads_only:
        return tool.model_copy(update={"effect": "write"}) if command.written else _reading(tool, name)
    if command is None and tool.writes:  # It could write anywhere, so it cannot be free.
        return tool.model_copy(update={"vouch": {name: _FROM_THE_USER} | tool.vouch})
    return tool


def _reading(tool: Tool, command: str) -> Tool:
    vouch = {argument: spec for argument, spec in tool.vouch.items() if argument != command}
    return tool.model_copy(update={"effect": "read", "vouch": vouch})


def parts_of(tool: Tool, argument: Argument) -> list[Argument] | None:
    """What needs a voucher in a command that has none as a whole. None if it cannot be taken apart."""
    if argument.name not in (tool.sql, tool.shell) or len(argument.choices) != 1:
        return None
    whole = argument.choices[0]

    def choice(value: Scalar, name: str) -> Choice:
        shown = whole.stored == whole.value or str(value) in str(whole.stored)
        return Choice(value, value if shown else "[masked]", name)

    if tool.sql:
        statement = read_statement(str(whole.value))
        ids = {value for change in statement.changes for column, value in change.picked_by if is_id_key(column)}
        literals = [choice(each, "id" if str(each) in ids else "") for each in statement.literals if each != ""]
        # TRUE and NULL show nobody's choice, so the user must have spoken of the column that gets one.
        literals += (choice(last_word(column) or column, "") for column in statement.switched if literals)
        return [argument._replace(choices=literals)] if statement.bounded and literals else None
    if (command := read_command(str(whole.value))) is None:
        return None
    paths = Argument(argument.name, [choice(path, "path") for path in command.written], tool.writes, False)
    return [paths] if command.reads_only else [paths, argument._replace(choices=[choice(command.rest, "command")])]


def changes_of(tool: Tool, call: Call) -> "tuple[Change, ...]":
    text = call.args.get(tool.sql or "")
    return read_statement(text).changes if tool.sql and isinstance(text, str) else ()


def is_met(condition: str, scope: dict[str, Json]) -> bool:
    """A condition that loosens does not hold if it cannot be evaluated."""
    try:
        return compiled(condition).holds(scope)
    except Unevaluable:
        return False
