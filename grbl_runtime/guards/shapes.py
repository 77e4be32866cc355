"""What a JSON Schema says about one position in a value. A faulty part of a schema says nothing."""

from collections.abc import Mapping
from typing import NamedTuple

from grbl_runtime.values import Json


class Shape(NamedTuple):
    """The schemas that describe one position. No reference that leads out of `root` is followed."""

    root: Mapping[str, Json] | None
    """The whole schema, or None if there is none."""
    branches: list[Mapping[str, Json]]
    """The position's own schema, its alternatives, and what they refer to."""

    @classmethod
    def of(cls, schema: Mapping[str, Json] | None) -> "Shape":
        return cls(schema or None, []).at([schema])

    def given(self, keyword: str) -> list[Json]:
        """What each branch that has the keyword gives for it."""
        return [branch[keyword] for branch in self.branches if keyword in branch]

    @property
    def types(self) -> list[Json]:
        return [name for each in self.given("type") for name in (each if isinstance(each, list) else [each])]

    @property
    def options(self) -> list[Json]:
        """The values in its enums."""
        return [option for enum in self.given("enum") if isinstance(enum, list) for option in enum]

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(key for table in self._tables for key in table))

    @property
    def item(self) -> "Shape":
        return self.at(self.given("items"))

    def names(self, key: str) -> bool:
        return any(key in table for table in self._tables)

    def member(self, key: str) -> "Shape":
        if not self.branches:
            return self
        return self.at([table[key] for table in self._tables if key in table] or self.given("additionalProperties"))

    def at(self, schemas: list[Json]) -> "Shape":
        """The shape that these parts of `root` give."""
        branches: dict[int, Mapping[str, Json]] = {}
        for schema in (pending := list(schemas) if self.root else []):  # The list grows as it is read.
            if isinstance(schema, list):
                pending += schema
            elif isinstance(schema, Mapping) and id(schema) not in branches:
                branches[id(schema)] = schema
                pending += (schema.get("anyOf"), schema.get("oneOf"), schema.get("allOf"), self.target(schema))
        return Shape(self.root, list(branches.values()))

    def target(self, schema: Mapping[str, Json]) -> Json:
        """What a schema's `$ref` leads to, if anything."""
        start, *steps = str(schema.get("$ref")).split("/")
        target: Json = self.root if start == "#" else None
        for step in steps:
            target = target.get(step) if isinstance(target, Mapping) else None
        return target

    @property
    def _tables(self) -> list[Mapping[str, Json]]:
        return [table for branch in self.branches if isinstance(table := branch.get("properties"), Mapping)]
