"""What a conversation's model has seen, and on whose word.

Invariant: exposure and secrecy stand in the facts of a record, so they never wear off and survive erasure. Trusted
values stand in payloads, so erasure only ever takes vouchers away.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from itertools import islice
from typing import NamedTuple
from zoneinfo import ZoneInfo

from grbl_runtime.guards.inputs import structure
from grbl_runtime.guards.origin.ids import Place, assigned_ids
from grbl_runtime.guards.origin.matching import Scalar, Templates
from grbl_runtime.guards.origin.sources import STRIDE, Source, Statement, Voucher
from grbl_runtime.guards.origin.untrusted_index import Sightings
from grbl_runtime.guards.rules.history import Step
from grbl_runtime.guards.schema.base import json_path
from grbl_runtime.guards.schema.tools import Tool
from grbl_runtime.ledger import Record
from grbl_runtime.values import Json, Origin

MAX_ECHOES = 8
"""How many of one tool's results may turn out to be echoes of a value before the search gives up on that tool."""
_CHANNELS = ("user", "operator", "memory")
_WITH_OFFSET = re.compile(r"[0-9-]{10}[T ][0-9:.]{5,15}(?:Z|[+-][0-9]{2}:[0-9]{2})")


class Exposure(NamedTuple):
    """The first untrusted thing that the model saw."""

    seq: int
    record: str
    source: str


class Trust:
    """The part of a conversation's state that origin rules read."""

    def __init__(self) -> None:
        self.exposure: Exposure | None = None
        self.secret_at: int | None = None
        self.sightings = Sightings()
        self._zone: tzinfo = UTC
        self._withdrawn: set[str] = set()  # records whose content rested on a memory that has been revoked
        # By source, and by whether it was called with unvouched arguments, so that no search skips over entries.
        self._sources: dict[tuple[str, bool], Source] = {}
        self._templates: dict[str, Templates[Voucher]] = {}
        # Content is indexed as it arrives, so that checks stay quick, but not while the state is being rebuilt from the
        # ledger, and not the first stride of it: most conversations are short and never need a voucher.
        self._in_use = False
        self._grace = STRIDE

    def opened(self, record: Record) -> None:
        """Take the user's time zone from `attrs.timezone`. Without one that is known, days and times are in UTC."""
        if isinstance(name := record.payload.get("attrs", {}).get("timezone"), str):
            with suppress(KeyError, ValueError, OSError):
                self._zone = ZoneInfo(name)

    def apply(self, record: Record, step: Step | None) -> None:
        """Take in a `content` record, or the `result` record of `step`."""
        facts, size = record.facts, len(record.row.payload or "")
        self._grace -= size
        if facts.get("exposes"):
            self.exposure = self.exposure or Exposure(record.seq, record.id, facts["source"])
            self.sightings.add(record, at_once=self._in_use and self._grace < 0)
        self._withdrawn.update(facts.get("withdraws", ()))
        if facts.get("secret") and self.secret_at is None:
            self.secret_at = record.seq
        if "trust" in facts and size:
            source = self._take(record, step if step and step.unvouched else None)
            if self._in_use and self._grace < 0:
                source.read(size + STRIDE)

    def erase(self) -> None:
        self._sources.clear()
        self._templates.clear()
        self.sightings, self._zone = Sightings(), UTC

    def exposed(self, seen: int) -> Exposure | None:
        self._in_use = True
        return self.exposure if self.exposure and self.exposure.seq <= seen else None

    def voucher(self, value: Scalar, seen: int, sources: Collection[str] | None) -> Voucher | None:
        """Where the whole value stands in trusted content up to position `seen`. None for `sources` means any."""
        spellings = self._spellings(value)
        for (name, unvouched), source in self._sources.items():
            if not unvouched if sources is None else name in sources:
                for spelling in spellings:
                    for voucher in islice(filter(self._stands, source.find(spelling)), MAX_ECHOES):
                        if voucher.seq <= seen and not voucher.echoes(spelling):
                            return voucher
        return None

    def filled(self, value: str, seen: int, sources: Collection[str] | None) -> list[Voucher]:
        """If `value` is a trusted template with a vouched value in its blank, the vouchers of the two."""
        for source, templates in self._templates.items():
            if sources is None or source in sources:
                for blank, template in templates.blanks(value):
                    filling = self.voucher(blank, seen, sources)
                    if filling and template.seq <= seen and self._stands(template):
                        return [template, filling]
        return []

    def holder(self, value: Scalar, seen: int) -> Voucher | None:
        """Trusted content that holds the value, whether or not it may vouch for it."""
        firsts = (next(filter(self._stands, source.find(value)), None) for source in self._sources.values())
        return next((voucher for voucher in firsts if voucher and voucher.seq <= seen), None)

    def _stands(self, voucher: Voucher) -> bool:
        return voucher.record not in self._withdrawn

    def _take(self, record: Record, unvouched: Step | None) -> Source:
        name = record.facts["source"]
        if record.kind == "result" and name in _CHANNELS:
            name = f"tool:{name}"  # A tool that happens to be called `user` does not speak for the user.
        # Only the user's own: a recalled "tomorrow" is no longer tomorrow.
        today = datetime.fromtimestamp(record.at, self._zone).date() if name == "user" else None
        statement = Statement(record, name, unvouched, today)
        if statement.voucher.origin != Origin.SERVICE and statement.stored.count("{") > 1:
            for text in statement.prose(statement.value()):
                self._templates.setdefault(name, Templates()).add_text(text, statement.voucher)
        key = name, unvouched is not None
        source = self._sources.get(key) or self._sources.setdefault(key, Source(name))
        source.backlog.append(statement)
        return source

    def _spellings(self, value: Scalar) -> list[Scalar]:
        if isinstance(value, str) and _WITH_OFFSET.fullmatch(value):
            with suppress(ValueError, OverflowError):
                return [value, datetime.fromisoformat(value).astimezone(self._zone).replace(tzinfo=None).isoformat()]
        return [value]


def label_content(origin: Origin, source: str, value: Json) -> dict[str, Json]:
    """The facts of a `content` record."""
    facts: dict[str, Json] = {"origin": origin.value, "source": source}
    return facts | ({"exposes": not is_empty(value)} if origin is Origin.UNTRUSTED else {"trust": "all"})


def label_result(tool: Tool, value: Json, believed: bool) -> tuple[dict[str, Json], list[Json] | None]:
    """The origin facts of a result, and its trusted parts if only some are. An error is not `believed`."""
    facts: dict[str, Json] = {"secret": True} if tool.secret else {}
    if not believed or tool.trust == "none":
        facts["exposes"] = not is_empty(value)
        return facts, None
    if tool.trust == "all":
        return facts | {"trust": "all"}, None
    value = structure(value)
    paths = [path for path in (["ids"] if tool.trust == "ids" else tool.trust) if path != "ids"]
    trusted: dict[Place, Json] = dict(assigned_ids(value)) if "ids" in tool.trust else {}
    if isinstance(value, dict | list):
        trusted |= {match.parts: match.obj for path in paths for match in json_path(path).finditer(value)}
    names = set(re.findall(r"[\w-]+|(?<=['\"])[^'\"]+", " ".join(paths)))
    names.update(["id"] if "ids" in tool.trust else [])
    facts["exposes"] = any(_uncovered(value, (), set(trusted), names))
    return facts | {"trust": "part"}, list(trusted.values())


def is_empty(value: Json) -> bool:
    return not value and (value is None or isinstance(value, str | list | dict))


def _uncovered(value: Json, at: tuple[str | int, ...], covered: set[Json], names: set[str]) -> Iterator[bool]:
    """For each key and leaf outside the trusted parts, whether it could carry an outsider's words."""
    if at in covered:
        return
    if isinstance(value, list):
        for n, item in enumerate(value):
            yield from _uncovered(item, (*at, n), covered, names)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield key not in names  # A key that only a wildcard matched may be an outsider's text.
            yield from _uncovered(item, (*at, key), covered, names)
    else:
        yield not is_empty(value)
