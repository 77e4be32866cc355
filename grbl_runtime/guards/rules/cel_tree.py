"""The syntax tree of a CEL expression, read from the engine and handed back to it.

The engine gives its tree only as Protocol Buffers bytes, and ships no Python classes for them. The field numbers here
are those of `cel/expr/syntax.proto` in the CEL specification.
"""

import struct
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple


class Node(NamedTuple):
    """One part of an expression. The engine has already written each macro, such as `exists`, as a loop."""

    op: str
    """An operator as the engine spells it (`_==_`, `@in`), the name of a function, or one of the kinds below."""
    operands: tuple["Node", ...] = ()
    value: Any = None
    """A literal's value, the name of a variable or field, a loop's two variables, or True if a call is `x.f()`."""


LITERAL, UNSIGNED, NAME, FIELD, HAS = "#literal", "#unsigned", "#name", "#field", "#has"
LIST, MAP, ENTRY, OPTIONAL = "#list", "#map", "#entry", "#optional"
LOOP = "#loop"
"""Its operands are the items, the first total, whether to go on, the next total and the result."""
ITEM = "#item"
"""Any one item of its operand. It stands for a loop's variable, and only `resolved` makes it."""

Bound = Mapping[str, Node]
"""What each loop variable in scope stands for."""

_PARSED = b"type.googleapis.com/cel.expr.ParsedExpr"
_LOOP_OPERANDS = (2, 4, 5, 6, 7)


def literal(value: object) -> Node:
    return Node(LITERAL, (), value)


def scopes(node: Node, bound: Bound) -> list[Bound]:
    """The variables that each operand of a node can see."""
    if node.op != LOOP:
        return [bound] * len(node.operands)
    item, total = node.value
    after = {**bound, total: resolved(node.operands[1], bound)}
    within = {**after, item: Node(ITEM, (resolved(node.operands[0], bound),))}
    return [bound, bound, within, within, after]


def walk(node: Node, bound: Bound) -> Iterator[tuple[Node, Bound]]:
    """Every node of a tree, with the variables that it can see."""
    pending = [(node, bound)]
    while pending:
        yield (found := pending.pop())
        pending += zip(found[0].operands, scopes(*found), strict=True)


def resolved(node: Node, bound: Bound) -> Node:
    """A node with each loop variable replaced by what it stands for, and `x["a"]` and `x.?a` written as `x.a`."""
    if node.op == NAME:
        return bound.get(node.value) or Node(NAME, (), node.value.lstrip("."))
    if not node.operands:
        return node
    operands = tuple(map(resolved, node.operands, scopes(node, bound)))
    if node.op in ("_[_]", "_?._") and operands[1].op == LITERAL and isinstance(operands[1].value, str):
        return Node(FIELD, operands[:1], operands[1].value)
    return Node(node.op, operands, node.value)


def path(node: Node) -> tuple[str, ...]:
    """The variable and fields that a resolved node names, such as ("args", "to"). Empty if it is anything else."""
    if node.op in (FIELD, HAS):
        return (*start, node.value) if (start := path(node.operands[0])) else ()
    return (node.value,) if node.op == NAME else ()


def read_tree(serialised: bytes) -> Node:
    """The tree of an expression that the engine has checked and serialised."""
    return _read(_fields(_fields(serialised)[2][0])[4][0])


def write_tree(tree: Node) -> bytes:
    """The bytes from which the engine loads a tree, without checking it again."""
    return _field(1, _PARSED) + _field(2, _field(2, _write(tree)))


def _read(data: bytes) -> Node:
    kind, (body,) = max(_fields(data).items())
    fields = _fields(body)
    match kind:
        case 3:
            return _read_literal(fields)
        case 4:
            return Node(NAME, (), fields[1][0].decode())
        case 5:
            return Node(HAS if 3 in fields else FIELD, (_read(fields[1][0]),), fields[2][0].decode())
        case 6:
            return Node(fields[2][0].decode(), tuple(map(_read, fields.get(1, []) + fields.get(3, []))), 1 in fields)
        case 7:
            optional = set(_integers(fields.get(2, [b""])[0]))
            items = enumerate(map(_read, fields.get(1, ())))
            return Node(LIST, tuple(Node(OPTIONAL, (item,)) if n in optional else item for n, item in items))
        case 8:
            if 1 in fields:
                raise ValueError("a rule cannot build a Protocol Buffers message")
            entries = map(_fields, fields.get(2, ()))
            return Node(MAP, tuple(Node(ENTRY, (_read(e[3][0]), _read(e[4][0])), 5 in e) for e in entries))
    operands = tuple(_read(fields[number][0]) for number in _LOOP_OPERANDS)
    return Node(LOOP, operands, (fields[1][0].decode(), fields[3][0].decode()))


def _read_literal(fields: dict[int, list[Any]]) -> Node:
    ((kind, (raw,)),) = fields.items()
    match kind:
        case 1:
            return literal(None)
        case 2:
            return literal(bool(raw))
        case 3:
            return literal(raw - 2**64 if raw >= 2**63 else raw)
        case 4:
            return Node(UNSIGNED, (), raw)
        case 5:
            return literal(struct.unpack("<d", raw)[0])
    return literal(raw.decode() if kind == 6 else raw)


def _write(node: Node) -> bytes:
    op, operands, value = node
    if op in (LITERAL, UNSIGNED):
        return _field(3, _write_literal(value) if op == LITERAL else _field(4, value))
    if op == NAME:
        return _field(4, _field(1, value.encode()))
    if op == OPTIONAL:
        return _write(operands[0])
    written = list(map(_write, operands))
    if op in (FIELD, HAS):
        return _field(5, _field(1, written[0]) + _field(2, value.encode()) + _field(3, op == HAS))
    if op == LIST:
        optional = [_field(2, n) for n, item in enumerate(operands) if item.op == OPTIONAL]
        return _field(7, b"".join([_field(1, item) for item in written] + optional))
    if op == MAP:
        return _field(8, b"".join(written))
    if op == ENTRY:
        return _field(2, _field(3, written[0]) + _field(4, written[1]) + _field(5, value))
    if op == LOOP:
        variables = _field(1, value[0].encode()) + _field(3, value[1].encode())
        return _field(9, variables + b"".join(map(_field, _LOOP_OPERANDS, written)))
    target = _field(1, written.pop(0)) if value else b""
    return _field(6, target + _field(2, op.encode()) + b"".join([_field(3, each) for each in written]))


def _write_literal(value: Any) -> bytes:
    if isinstance(value, str):
        return _field(6, value.encode())
    if isinstance(value, float):
        return _varint(5 << 3 | 1) + struct.pack("<d", value)
    return _field(1, 0) if value is None else _field({bool: 2, int: 3, bytes: 7}[type(value)], value)


def _fields(data: bytes) -> dict[int, list[Any]]:
    """The values of a message, by field number. Each is an integer or bytes."""
    fields: dict[int, list[Any]] = {}
    at, end = 0, len(data)
    while at < end:
        number, form = divmod(data[at], 8)  # Every field number in these messages fits the first byte.
        size, at = (8, at + 1) if form == 1 else _integer(data, at + 1)
        fields.setdefault(number, []).append(data[at : at + size] if form else size)
        at += size if form else 0
    return fields


def _integer(data: bytes, at: int) -> tuple[int, int]:
    """The integer that starts here, and the position after it."""
    if data[at] < 128:
        return data[at], at + 1
    rest, end = _integer(data, at + 1)
    return data[at] - 128 + (rest << 7), end


def _integers(data: bytes) -> Iterator[int]:
    at = 0
    while at < len(data):
        number, at = _integer(data, at)
        yield number


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value % 2**64)
    return b"%c%b%b" % (number << 3 | 2, _varint(len(value)), value)


def _varint(number: int) -> bytes:
    return b"%c" % number if number < 128 else b"%c%b" % (number & 127 | 128, _varint(number >> 7))
