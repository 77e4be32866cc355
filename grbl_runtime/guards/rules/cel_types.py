"""Makes CEL's types safe for arguments that a model wrote, by rewriting an expression's tree.

Invariants:
- Comparing an argument with a value of another type is an error, as `<` already is. To plain CEL, ["KP"] is simply not
  in ["KP"] and "true" is not true, so a mistyped argument would slip past a deny rule. Null compares with anything.
- 5 and 5.0 are the same input: `whole` gives the engine 5 for both, and arithmetic takes either.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import orjson

from grbl_runtime.guards.rules.cel_syntax import Syntax, constants, subject_of
from grbl_runtime.guards.rules.cel_tree import (
    ENTRY,
    FIELD,
    ITEM,
    LIST,
    LITERAL,
    LOOP,
    MAP,
    NAME,
    OPTIONAL,
    UNSIGNED,
    Bound,
    Node,
    literal,
    path,
    resolved,
    scopes,
)
from grbl_runtime.values import Json

KINDS = {str: "text", int: "a number", float: "a number", bool: "true or false", list: "a list", dict: "an object"}
_UNCHANGED = frozenset({str, int, bool})
_LONG = 64
_MAY_BE_WHOLE = re.compile(rb"\.0[,\]}]"), re.compile(rb"e\+?1")
"""How a decimal that `whole` changes ends in JSON. Among many items, a search is quicker than a walk."""
_CEL_TYPES = {"text": "string", "a number": "int", "true or false": "bool"}

# The operands from which each of these takes its value, and so its type.
_FIRST, _ALL = slice(1), slice(None)
_PASSES_ON = {
    **dict.fromkeys((FIELD, ITEM, OPTIONAL, "_[_]", "_[?_]", "dyn", "value", "optional.of"), _FIRST),
    **dict.fromkeys(("optional.ofNonZeroValue", "optional.unwrap", "unwrapOpt", "first", "last"), _FIRST),
    **dict.fromkeys(("flatten", "slice", "reverse", "distinct", "sort", "@sortByAssociatedKeys"), _FIRST),
    **dict.fromkeys((LIST, MAP, ENTRY, "orValue", "or", "_+_"), _ALL),
    LOOP: slice(3, None),
    "_?_:_": slice(1, None),
}
_OPTIONAL = {"_?._", "_[?_]", "or", "optional.of", "optional.ofNonZeroValue", "optional.none"}
_ARITHMETIC = {"_+_", "_-_", "_*_", "_/_", "_%_", "-_"}
_GIVES_INTEGERS = {UNSIGNED, "size", "int", "uint", "times_called", "indexOf", "lastIndexOf"}
_NEEDS_DECIMAL = {f"math.{name}" for name in ("ceil", "floor", "round", "trunc", "isInf", "isNaN", "isFinite")}


def whole(value: Json) -> Json:
    """The same value, with each decimal that has no fraction as an integer."""
    kind = type(value)
    if (kind is list or kind is dict) and len(value) > _LONG:
        serialised = orjson.dumps(value)
        if not any(ending.search(serialised) for ending in _MAY_BE_WHOLE):
            return value
    if kind is dict:
        return {key: item if type(item) in _UNCHANGED else whole(item) for key, item in value.items()}
    if kind is list:
        return [item if type(item) in _UNCHANGED else whole(item) for item in value]
    return int(value) if kind is float and value.is_integer() and -(2**63) <= value < 2**63 else value


def rewritten(syntax: Syntax) -> Node:
    """The tree to run in place of the one that was written. It calls the `FUNCTIONS` below."""
    return _Rewriter(syntax).rewrite(syntax.tree, {})


class _Rewriter:
    def __init__(self, syntax: Syntax) -> None:
        # An author who tests the type of a value has taken charge of it.
        self.tested = {subject_of(call.operands[0]) for call in syntax.calls("type")}
        # What one expression compares with literals of several types may have any of them.
        self.kinds: dict[Node, set[str]] = {}
        for operator, subject, fixed in syntax.comparisons({}) if syntax.functions & {"_==_", "_!=_", "@in"} else ():
            if operator in ("_==_", "_!=_", "@in"):
                self.kinds.setdefault(subject, set()).update(_kind(each) for each in fixed if each is not None)

    def rewrite(self, written: Node, bound: Bound) -> Node:
        if not written.operands:
            return written
        op, operands = written.op, tuple(map(self.rewrite, written.operands, scopes(written, bound)))
        node = Node(op, operands, written.value)
        if op in ("_==_", "_!=_", "@in", "_[?_]"):
            return self.compare(node, *(resolved(side, bound) for side in written.operands))
        if op == "matches":  # The engine's own compiles its pattern at every call.
            return _call("_matches", *operands)
        if op == "_/_" and not _is_integer(resolved(written, bound)):
            return _call("_divide", *operands)
        if op in _NEEDS_DECIMAL:
            return _call(op, _call("_*_", operands[0], literal(1.0)))
        if op in ("sort", "@sortByAssociatedKeys"):
            return Node(op, (*operands[:-1], _call("_sortable", operands[-1])), True)
        return node

    def compare(self, node: Node, left: Node, right: Node) -> Node:
        """Add a test of types to a comparison. `left` and `right` are its operands as they were written, resolved."""
        if node.op == "_[?_]":
            optional = _is_optional(node.operands[0])
            return _once(node.operands, partial(_lookup, optional=optional)) if self.is_open(right) else node
        if node.op != "@in" and "type" in (left.op, right.op) and _name("double") in (left, right):
            asked = node.operands[right.op == "type"]
            test = _call("@in", asked, Node(LIST, (_name("int"), _name("double"))))
        elif (check := self.check(node, left, right)) is None:
            return node
        else:
            op = "@in" if node.op == "@in" else "_==_"
            test = _once(node.operands, lambda a, b: _call("_||_", _call(op, a, b), _call("!_", check(a, b))))
        return _call("!_", test) if node.op == "_!=_" else test

    def check(self, node: Node, left: Node, right: Node) -> Callable[[Node, Node], Node] | None:
        """What builds a test that is true if two operands can be compared, and otherwise an error."""
        member = node.op == "@in"
        chosen = self.is_open(right) and path(right) != ("args",)
        if not (chosen or self.is_open(left)) or literal(None) in (left, right):
            return None
        subject, other = (right, left) if chosen and not self.is_open(left) else (left, right)
        label = literal(".".join(path(subject_of(subject))) or "an argument")
        fixed = constants(Node(ITEM, (other,)) if member and subject is left else other, {})
        scalars = fixed and all(each is None or _kind(each) in _CEL_TYPES for each in fixed)
        if scalars and not (member and subject is right):
            kinds = sorted(self.kinds[subject_of(subject)])
            return lambda a, b: _one_of(a if subject is left else b, kinds, label)
        if not member:
            optional = any(map(_is_optional, node.operands))
            return lambda *sides: _call("_comparable", Node(LIST, tuple(_bare(s, optional) for s in sides)), label)
        if chosen:
            also = sorted(self.kinds.get(Node(ITEM, (right,)), ()))
            return lambda a, b: _call("_all_comparable", Node(LIST, (a, b, *map(literal, also))), label)
        return lambda a, b: either(
            _call("_&&_", _is(a, "string"), either(_is(_call("_[_]", b, literal(0)), "string"), _is(b, "map"))),
            _call("_any_comparable", Node(LIST, (a, b)), label),
        )

    def is_open(self, node: Node) -> bool:
        """Whether the model chose the type of a resolved node, and the expression does not test it."""
        return subject_of(node) not in self.tested and _from_model(node)


def _lookup(table: Node, key: Node, optional: bool) -> Node:
    """An optional lookup by a mistyped key would find nothing, as a comparison would."""
    bare = _bare(table, optional)
    typed = _call("_any_comparable", Node(LIST, (key, bare)), literal("an argument"))
    fits = either(_is(key, "string"), _call("!_", _is(bare, "map")), typed)
    return _call("_?_:_", fits, _call("_[?_]", table, key), _call("optional.none"))


def _from_model(node: Node) -> bool:
    if node.op == NAME:
        return node.value in ("args", "value")
    return node.op in ("calls", "last_args") or any(map(_from_model, node.operands[_PASSES_ON.get(node.op, slice(0))]))


def _is_integer(node: Node) -> bool:
    """Whether a resolved node is an integer whatever the input. Dividing two such rounds, as it does in CEL."""
    if node.op in _ARITHMETIC:
        return all(map(_is_integer, node.operands))
    return node.op in _GIVES_INTEGERS or node.op.startswith("get") or (node.op == LITERAL and type(node.value) is int)


def _is_optional(node: Node) -> bool:
    return node.op in _OPTIONAL or (node.op in (FIELD, "_[_]") and _is_optional(node.operands[0]))


def _bare(node: Node, optional: bool) -> Node:
    return Node("orValue", (node, literal(None)), True) if optional else node


def _once(operands: tuple[Node, ...], build: Callable[[Node, Node], Node]) -> Node:
    """Build on two operands, naming those that would be costly to work out twice."""
    names = [each if each.op in (LITERAL, LIST) or path(each) else _name(f"@{n}") for n, each in enumerate(operands)]
    node = build(*names)
    for name, operand in zip(names, operands, strict=True):
        if name is not operand:  # The engine knows a loop over nothing as `cel.bind`.
            node = Node(LOOP, (Node(LIST), operand, literal(False), name, node), ("#unused", name.value))
    return node


def _one_of(node: Node, kinds: list[str], label: Node) -> Node:
    """The engine settles the usual case alone, which costs far less than a call into Python."""
    usual = [_is(node, _CEL_TYPES[kind]) for kind in kinds if kind in _CEL_TYPES]
    return either(*usual, _call("_of_kind", Node(LIST, (node, *map(literal, kinds))), label))


def _call(function: str, *operands: Node) -> Node:
    return Node(function, operands)


def _name(name: str) -> Node:
    return Node(NAME, (), name)


def _is(node: Node, cel_type: str) -> Node:
    return _call("_==_", _call("type", node), _name(cel_type))


def either(*tests: Node) -> Node:
    """The tests joined by `||`, in a balanced tree, since the engine limits a tree's depth."""
    half = len(tests) // 2
    return _call("_||_", either(*tests[:half]), either(*tests[half:])) if half else tests[0]


def _kind(value: Json) -> str:
    return KINDS.get(type(value), type(value).__name__)


def _alike(one: Json, other: Json) -> bool:
    if one is None or other is None:
        return True
    if type(one) is list is type(other):
        return all(map(_alike, one, other))
    if type(one) is dict is type(other):
        return all(_alike(item, other.get(key)) for key, item in one.items())
    return _kind(one) == _kind(other)


def _require(fits: bool, label: str, verb: str, value: Json) -> bool:
    if not fits:
        raise ValueError(f"{label} {verb} {_kind(value)}, unlike what it is compared with")
    return True


def _of_kind(given: list[Any], label: str) -> bool:
    value, *kinds = given
    return _require(value is None or not kinds or _kind(value) in kinds, label, "is", value)


def _comparable(pair: list[Any], label: str) -> bool:
    if not _alike(*pair):
        raise ValueError(f"{label} has another type than what it is compared with")
    return True


def _any_comparable(pair: list[Any], label: str) -> bool:
    value, members = pair
    typed = [member for member in members if member is not None]
    return _require(not typed or any(_alike(value, member) for member in typed), label, "is", value)


def _all_comparable(given: list[Any], label: str) -> bool:
    value, members, *kinds = given
    odd = [member for member in members if not _alike(value, member)]
    odd = [member for member in odd if _kind(member) == _kind(value) or _kind(member) not in kinds]
    return _require(not odd, label, "meets", odd and odd[0])


def _divide(dividend: int | float, divisor: int | float) -> Json:
    return whole(dividend / divisor)


def _sortable(items: list[Any]) -> list[Any]:
    """The engine cannot sort integers among decimals."""
    mixed = any(type(item) is float for item in items)
    return [float(item) if mixed and type(item) is int else item for item in items]


FUNCTIONS: list[Callable[..., object]] = [_of_kind, _comparable, _any_comparable, _all_comparable, _divide, _sortable]
