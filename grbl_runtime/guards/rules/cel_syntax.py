"""What an expression reads, calls and compares, found from its syntax tree."""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import NamedTuple, Self

from grbl_runtime.guards.rules.cel_tree import FIELD, HAS, ITEM, LIST, LITERAL, NAME, Node, path, resolved, walk
from grbl_runtime.values import Json

COMPARISONS = ("_==_", "_!=_", "@in", "_<_", "_<=_", "_>_", "_>=_")


class Syntax(NamedTuple):
    tree: Node
    reads: dict[str, frozenset[str] | None]
    """Each variable, with the keys read from it; None if it is used whole."""
    functions: frozenset[str]

    @classmethod
    def of(cls, tree: Node, variables: Container[str]) -> Self:
        reads: dict[str, frozenset[str] | None] = {}
        functions: set[str] = set()
        pending = [resolved(tree, {})]
        while pending:
            node = pending.pop()
            if node.op in (NAME, FIELD, HAS) and (names := path(node)):
                if names[0] in variables:
                    _note(reads, names[0], frozenset(names[1:2]) or None)
            elif node.op != ITEM:
                functions.add(node.op)
                pending += node.operands
        return cls(tree, reads, frozenset(functions))

    @classmethod
    def union(cls, tree: Node, parts: Iterable[Self]) -> Self:
        """The syntax of a tree that is made of these parts."""
        reads: dict[str, frozenset[str] | None] = {}
        functions: set[str] = set()
        for part in parts:
            for name, keys in part.reads.items():
                _note(reads, name, keys)
            functions |= part.functions
        return cls(tree, reads, frozenset(functions))

    def calls(self, *functions: str) -> Iterator[Node]:
        """Each use of these functions or operators, resolved."""
        if not self.functions.isdisjoint(functions):
            yield from (resolved(node, bound) for node, bound in walk(self.tree, {}) if node.op in functions)

    def comparisons(self, values: Mapping[str, Json]) -> Iterator[tuple[str, Node, list[Json]]]:
        """Each comparison with something that is fixed at load: the operator, the other side and the fixed values."""
        for operator, (left, right), _ in self.calls(*COMPARISONS):
            if operator == "@in":
                right = Node(ITEM, (right,))
            for subject, other in ((left, right), (right, left)):
                if fixed := constants(other, values):
                    yield operator, subject_of(subject), fixed

    def tests_presence(self, argument: str) -> bool:
        """Whether it asks if an argument was given, by `has(args.a)`, `args.?a` or `"a" in args`."""
        for node, bound in walk(self.tree, {}):
            if node.op in (HAS, "_?._") and path(resolved(node, bound)) == ("args", argument):
                return True
        key, args = Node(LITERAL, (), argument), Node(NAME, (), "args")
        return any(set(call.operands) == {key, args} for call in self.calls("@in", "_[?_]"))


def subject_of(node: Node) -> Node:
    """A resolved node without the calls that only unwrap it, so that `args.?a.orValue(0)` is about `args.a`."""
    return subject_of(node.operands[0]) if node.op in ("orValue", "value", "dyn") else node


def constants(node: Node, values: Mapping[str, Json]) -> list[Json]:
    """What a resolved node can be, if literals and `values` settle that. Otherwise an empty list."""
    if node.op == LITERAL:
        return [node.value]
    if node.op == NAME:
        return [values] if node.value == "values" else []
    if node.op == LIST:
        items = [constants(item, values) for item in node.operands]
        return [[item[0] for item in items]] if all(len(item) == 1 for item in items) else []
    holders = constants(node.operands[0], values) if node.op in (FIELD, ITEM) else []
    if node.op == FIELD:
        return [each[node.value] for each in holders if isinstance(each, Mapping) and node.value in each]
    return [item for each in holders if isinstance(each, Mapping | list) for item in each]


def _note(reads: dict[str, frozenset[str] | None], name: str, keys: frozenset[str] | None) -> None:
    known = reads.get(name, frozenset())
    reads[name] = None if known is None or keys is None else known | keys
