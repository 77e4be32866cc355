"""The parts of an argument that the model chose, as against those that the tool's schema fixed."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from grbl_runtime.guards.origin.matching import FIELD_NAME, Scalar
from grbl_runtime.guards.origin.trust import is_empty
from grbl_runtime.values import Call, Json


class Choice(NamedTuple):
    """A string, number or flag in an argument, or a key of one of its objects."""

    value: Scalar
    stored: Scalar
    """The same as the ledger holds it: masked, if it is a credential."""


class Shape(NamedTuple):
    """What a JSON Schema says about one position in the arguments. With no schema, `root` is None."""

    root: Mapping[str, Json] | None
    branches: list[Mapping[str, Json]]

    @classmethod
    def of(cls, call: Call) -> "Shape":
        return cls(call.schema or None, [])._at([call.schema])

    def names(self, key: str) -> bool:
        """Whether `key` is the tool's word and not the model's. With no schema, any plain field name is taken to be."""
        return bool(FIELD_NAME.fullmatch(key) if self.root is None else self._properties(key))

    def member(self, key: str) -> "Shape":
        if not self.branches:
            return self
        return self._at(self._properties(key) or [branch.get("additionalProperties") for branch in self.branches])

    def choices(self, value: Json, stored: Json) -> Iterator[Choice]:
        """Each part of `value` that is not empty, a default, a constant or a key that the schema names."""
        if is_empty(value) or (self.branches and self._fixes(value)):
            return
        if isinstance(value, list):
            shape = self._at([branch.get("items") for branch in self.branches])
            for item, stored_item in zip(value, stored, strict=True):
                yield from shape.choices(item, stored_item)
        elif isinstance(value, dict):
            for (key, item), (stored_key, stored_item) in members(value, stored):
                if not self.names(key):
                    yield Choice(key, stored_key)
                yield from self.member(key).choices(item, stored_item)
        else:
            yield Choice(value, stored)

    def _fixes(self, value: Json) -> bool:
        fixed = (branch[keyword] for branch in self.branches for keyword in ("default", "const") if keyword in branch)
        return any(value == each and isinstance(value, bool) == isinstance(each, bool) for each in fixed)

    def _properties(self, key: str) -> list[Json]:
        tables = (branch.get("properties") for branch in self.branches)
        return [table[key] for table in tables if isinstance(table, Mapping) and key in table]

    def _at(self, pending: list[Json]) -> "Shape":
        """The shape that these schemas give, with references followed and alternatives laid side by side."""
        if self.root is None:
            return self
        branches: dict[int, Mapping[str, Json]] = {}
        while pending:
            schema = pending.pop()
            if isinstance(schema, list):
                pending += schema
            elif isinstance(schema, Mapping) and id(schema) not in branches:
                branches[id(schema)] = schema
                pending += (schema.get("anyOf"), schema.get("oneOf"), schema.get("allOf"), self._target(schema))
        return Shape(self.root, list(branches.values()))

    def _target(self, schema: Mapping[str, Json]) -> Json:
        start, *steps = str(schema.get("$ref")).split("/")
        target: Json = self.root if start == "#" else None
        for step in steps:
            target = target.get(step) if isinstance(target, Mapping) else None
        return target


def members(
    value: Mapping[str, Json], stored: Mapping[str, Json] | None
) -> Iterator[tuple[tuple[str, Json], tuple[str, Json]]]:
    """Each member of an object beside its masked form. Should masking merge two keys, they no longer line up."""
    return zip(value.items(), (stored if stored and len(stored) == len(value) else value).items(), strict=True)
