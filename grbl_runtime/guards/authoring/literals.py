"""Finds literals that can never match: those that a function never gives, or that a tool's schema rules out."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from grbl_runtime.guards.authoring.definition import ToolDefinition
from grbl_runtime.guards.detectors import KINDS
from grbl_runtime.guards.helpers import network, sql
from grbl_runtime.guards.helpers.shell import risks
from grbl_runtime.guards.rules.cel_syntax import Syntax, constants
from grbl_runtime.guards.rules.cel_tree import FIELD, ITEM, MAP, NAME, Node, path
from grbl_runtime.guards.rules.envelope_lookup import State
from grbl_runtime.guards.rules.history import HISTORY_FUNCTIONS
from grbl_runtime.guards.shapes import Shape
from grbl_runtime.text import did_you_mean
from grbl_runtime.values import Json

_EQUALITIES = ("_==_", "_!=_", "@in")
_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int, float),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}
_CHOICES: dict[str, Collection[str]] = {
    "sql_actions": sql.ACTIONS,
    "sql_risks": sql.RISKS,
    "shell_risks": risks.RISKS,
    "envelope": tuple(State),
}
# A function gives a text only if this leaves the text as it is.
_SPELLINGS: dict[str, Callable[[str], str]] = {
    **dict.fromkeys(("host", "domain", "domains"), network.host),
    "scheme": lambda text: text.lower().rstrip(":/"),
    "lowerAscii": lambda text: text.encode().lower().decode(),
    "upperAscii": lambda text: text.encode().upper().decode(),
    "trim": str.strip,
}


def named_tools(syntax: Syntax, values: Mapping[str, Json]) -> Iterator[str]:
    """The names that an expression compares with `tool`, or looks up among earlier calls."""
    names = [name for _, subject, fixed in syntax.comparisons(values) if path(subject) == ("tool",) for name in fixed]
    for call in syntax.calls(*HISTORY_FUNCTIONS):
        names += [name for operand in call.operands for name in constants(operand, values)]
    return (name for name in names if isinstance(name, str))


def dead_literals(
    syntax: Syntax, values: Mapping[str, Json], covered: Sequence[ToolDefinition], defined: Mapping[str, ToolDefinition]
) -> Iterator[str]:
    """A sentence for each, which follows the rule's id. `covered` has the tools whose arguments the rule reads."""
    for operator, subject, fixed in syntax.comparisons(values):
        given = [each for each in fixed if each is not None]
        for tool in covered:
            yield from _against_schema(tool, subject, given, equality=operator in _EQUALITIES)
        for text in given if operator in _EQUALITIES else ():
            if isinstance(text, str):
                yield from _never_given(subject.operands[0] if subject.op == ITEM else subject, text)
    for call in syntax.calls("startsWith", "endsWith", "contains"):
        for text in constants(call.operands[1], values):
            source, part = call.operands[0].op, str(text)
            if source in ("host", "domain", "scheme", "lowerAscii") and part.isascii() and part != part.lower():
                yield f'looks for "{text}" in what {source}() gives, which is in lower case.'
    for call in syntax.calls(*HISTORY_FUNCTIONS):
        yield from _unknown_arguments(call, values, defined)
    for call in syntax.calls("holds"):
        for kind in constants(Node(ITEM, call.operands[1:]), values):
            yield from _not_among(str(kind), KINDS, "a kind of data")
    for call in syntax.calls("sql_actions", "sql_tables", "sql_risks"):
        for dialect in constants(call.operands[1], values):
            yield from _not_among(str(dialect), sql.dialects(), "a SQL dialect")
    for call in syntax.calls("host_in"):
        for pattern in constants(Node(ITEM, call.operands[1:]), values):
            try:
                network.host_in("localhost", [str(pattern)])
            except ValueError:
                yield f'names "{pattern}", which is not a host. Write acme.com or *.acme.com.'


def _never_given(source: Node, text: str) -> Iterator[str]:
    name = source.value if source.op == NAME else source.op
    if name in _CHOICES:
        yield from _not_among(text, _CHOICES[name], f"a value of {name}")
    elif name in _SPELLINGS:
        try:
            if (spelling := _SPELLINGS[name](text)) != text:
                yield f'compares {name}() with "{text}", which it never gives. Write "{spelling}".'
        except ValueError:
            yield f'compares {name}() with "{text}", which is not one host. For a pattern, use host_in().'


def _not_among(text: str, choices: Collection[str], what: str) -> Iterator[str]:
    if text not in choices:
        hint = did_you_mean(text.lower(), choices, f"Use one of: {', '.join(sorted(choices))}.")
        yield f'names "{text}", which is not {what}.{hint}'


def _unknown_arguments(call: Node, values: Mapping[str, Json], defined: Mapping[str, ToolDefinition]) -> Iterator[str]:
    if len(call.operands) == 2 and call.operands[1].op == MAP:
        for name in constants(call.operands[0], values):
            if (tool := defined.get(str(name))) and tool.arguments and not tool.schema.get("additionalProperties"):
                for key in (key for entry in call.operands[1].operands for key in constants(entry.operands[0], values)):
                    yield from _not_among(str(key), tool.arguments, f"an argument of {name}")


def _against_schema(tool: ToolDefinition, subject: Node, given: list[Json], *, equality: bool) -> Iterator[str]:
    shape = _shape_at(tool, subject)
    # A value must fit one of these. The other branches only lead to them, or allow null.
    arms = [
        branch
        for branch in shape.branches
        if not (branch == {"type": "null"} or "anyOf" in branch or "oneOf" in branch or shape.target(branch))
    ]
    if not (given and arms) or path(subject) == ("args",):
        return
    label, shape = ".".join(path(subject)) or "a part of an argument", shape._replace(branches=arms)
    types = [kind for name in shape.types for kind in _TYPES.get(str(name), ())]
    if all(arm.get("type") for arm in arms) and not any(type(each) in types for each in given):
        yield f"compares {label}, of type {shape.types[0]}, with a value of another type."
    elif equality and all(isinstance(arm.get("enum"), list) or "const" in arm for arm in arms):
        options = shape.options + shape.given("const")
        for each in given:
            if each not in options:
                yield f'cannot match: {label} is never "{each}"; it is {" or ".join(map(str, options))}.'


def _shape_at(tool: ToolDefinition, node: Node) -> Shape:
    """What the tool's schema says about a part of an expression. It says nothing unless that is in `args`."""
    if node.op == ITEM:
        return _shape_at(tool, node.operands[0]).item
    if node.op == FIELD:
        return _shape_at(tool, node.operands[0]).member(node.value)
    return Shape.of(tool.schema if path(node) == ("args",) else None)
