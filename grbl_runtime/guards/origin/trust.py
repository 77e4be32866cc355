"""What a conversation's model has seen, and on whose word.

Invariant: exposure and secrecy stand in the facts of a record, so they never wear off and survive erasure. Trusted
values stand in payloads, so erasure only ever takes vouchers away. Content is trusted only as far as both the
constitution under which it was recorded and the one in force trust it.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from itertools import islice
from typing import NamedTuple
from zoneinfo import ZoneInfo

from grbl_runtime.guards.origin.grants import still_granted
from grbl_runtime.guards.origin.labels import trusted_parts
from grbl_runtime.guards.origin.matching import Scalar, Templates, leaves, squeezed
from grbl_runtime.guards.origin.purposes import ANYTHING, Purpose
from grbl_runtime.guards.origin.sources import Reading, Source, Statement, Voucher, content_of
from grbl_runtime.guards.origin.speech import Speech
from grbl_runtime.guards.origin.steering import composed, makes_something, own_ids, steering_arguments
from grbl_runtime.guards.origin.untrusted_index import Sightings
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.guards.schema.tools import Tool
from grbl_runtime.records import Record
from grbl_runtime.records.conversation import (
    AnswerRecord,
    ContentRecord,
    DecisionRecord,
    OpenedRecord,
    ResultRecord,
    ShownRecord,
)
from grbl_runtime.records.integrity import ArchivedRecord
from grbl_runtime.values import Json, Origin, Verdict

MAX_TRIES = 8
"""How many of a source's statements may turn out to be echoes or weak evidence before the search gives up on it."""
_CHANNELS = ("user", "operator", "memory")
_WITH_OFFSET = re.compile(r"[0-9-]{10}[T ][0-9:.]{5,15}(?:Z|[+-][0-9]{2}:[0-9]{2})")
_UNDECLARED = Tool()


class Exposure(NamedTuple):
    """The first untrusted thing that the model saw."""

    seq: int
    record: str
    source: str
    label: str = ""
    """The source as it is named to people. It can be erased, so it never goes into a record's facts."""


class Trust:
    """The part of a conversation's state that origin rules read. Call `under` before asking it anything."""

    def __init__(self) -> None:
        self.exposure: Exposure | None = None
        self.secret_at: int | None = None
        self.calls: dict[str, DecisionRecord] = {}
        """The calls that were allowed, by id."""
        self.shown: list[ShownRecord] = []
        self._answers: dict[int, AnswerRecord] = {}  # by how much had been shown before each
        self._withdrawn: set[str] = set()  # records whose content rested on a memory that has been revoked
        self._zone: tzinfo = UTC
        self._opened = ""
        self._constitution: Constitution | None = None
        self._forget_indexes()

    def _forget_indexes(self) -> None:
        self._filed = 0
        # By source, and by whether an outsider may have steered it, so that no search skips over entries.
        self._sources: dict[tuple[str, bool], Source] = {}
        self._readings: dict[str, Source] = {}
        self._templates: dict[str, Templates[Voucher]] = {}
        self._narrowed: set[str] = set()  # records that are trusted less than when they were made
        self._written: dict[str, str] = {}
        self._speech, self._sightings = Speech(), Sightings()

    @property
    def size(self) -> int:
        """Roughly how many bytes its indexes take."""
        if not self._filed:
            return 0
        sources = (*self._sources.values(), *self._readings.values())
        return 600 * self._filed + self._sightings.size + sum(source.index.size for source in sources)

    def apply(self, record: Record) -> None:
        """Take in the conversation's next record."""
        match record:
            case DecisionRecord() if record.verdict is Verdict.ALLOW:
                self.calls[record.id] = record
            case ShownRecord():
                self.shown.append(record)
                if type(record) is ContentRecord:
                    self._withdrawn.update(record.withdraws)
                self._label(record)
            case ArchivedRecord():  # The model may still hold what it was shown, and nobody can vouch for that now.
                unknown = ContentRecord(
                    origin=Origin.UNTRUSTED, source="an archive", exposes=True, secret=record.secret
                )
                unknown.row = record.row
                self.apply(unknown)
            case AnswerRecord():
                self._answers[len(self.shown)] = record
            case OpenedRecord() if isinstance(name := record.payload.get("attrs", {}).get("timezone"), str):
                with suppress(KeyError, ValueError, OSError):  # Without a zone that is known, days and times are UTC.
                    self._zone, self._opened = ZoneInfo(name), record.id

    def erase(self, ids: Collection[str]) -> None:
        """Forget the payloads of these records."""
        self.shown = [record.without_payload() if record.id in ids else record for record in self.shown]
        self.calls = {id: call.without_payload() if id in ids else call for id, call in self.calls.items()}
        self._answers = {at: answer for at, answer in self._answers.items() if answer.id not in ids}
        if self.exposure and self.exposure.record in ids:
            self.exposure = self.exposure._replace(label=self.exposure.source)
        self._zone = UTC if self._opened in ids else self._zone
        self._forget_indexes()

    def under(self, constitution: Constitution) -> None:
        """Judge by this constitution from now on. What it no longer trusts stops vouching, and exposes."""
        if constitution is self._constitution:
            return
        before, self._constitution = self._constitution, constitution
        if self.shown and (before is None or before.hash != constitution.hash):
            self.exposure = self.secret_at = None
            self._forget_indexes()
            for record in self.shown:
                self._label(record)

    def exposed(self, seen: int) -> Exposure | None:
        return self.exposure if self.exposure and self.exposure.seq <= seen else None

    @property
    def speech(self) -> Speech:
        self._catch_up()
        return self._speech

    @property
    def sightings(self) -> Sightings:
        self._catch_up()
        return self._sightings

    def voucher(
        self, value: Scalar, seen: int, sources: Collection[str] | None, purpose: Purpose = ANYTHING
    ) -> Voucher | None:
        """Where the whole value stands in trusted content up to position `seen`. None for `sources` means any."""
        self._catch_up()
        spellings = [*self._spellings(value), *purpose.in_words(value)]
        for (name, steered), source in self._sources.items():
            if not steered if sources is None else name in sources:
                for spelling in spellings:
                    for statement in islice(self._statements(source, spelling, seen, purpose), MAX_TRIES):
                        if not statement.voucher.echoes(spelling) and statement.means(spelling, purpose):
                            return statement.voucher
        return None

    def filled(self, value: str, seen: int, sources: Collection[str] | None) -> list[Voucher]:
        """If `value` is a trusted template with a vouched value in its blank, the vouchers of the two."""
        self._catch_up()
        for source, templates in self._templates.items():
            if sources is None or source in sources:
                for blank, template in templates.blanks(value):
                    filling = self.voucher(blank, seen, sources)
                    if filling and template.seq <= seen and template.record not in self._withdrawn:
                        return [template, filling]
        return []

    def holders(self, value: Scalar, seen: int) -> list[Statement]:
        """The first trusted statement of each source that holds the value, whether or not it may vouch for it."""
        self._catch_up()
        firsts = (next(self._statements(source, value, seen), None) for source in self._sources.values())
        return [statement for statement in firsts if statement]

    def readings(self, value: Scalar, seen: int, sources: Collection[str] | None = None) -> Iterator[ShownRecord]:
        """The results of these tools that hold the value, trusted or not. None means all results and all content."""
        self._catch_up()
        for name, source in self._readings.items():
            if sources is None or name in sources:
                yield from (statement.record for statement in self._statements(source, value, seen))

    def results(self, tools: Collection[str], seen: int) -> Iterator[ResultRecord]:
        shown = ResultRecord.among(self.shown)
        return (each for each in shown if each.source in tools and each.status == "ok" and each.seq <= seen)

    def written_before(self, seq: int) -> Iterator[str]:
        """What the model made up for each earlier call that had an effect, `squeezed`."""
        for call in self.calls.values():
            if call.seq < seq and call.effect != "read":
                if call.id not in self._written:
                    self._written[call.id] = squeezed(composed(call))
                yield self._written[call.id]

    def _statements(self, source: Source, value: Scalar, seen: int, purpose: Purpose = ANYTHING) -> Iterator[Statement]:
        for statement in source.find(value, part=purpose.takes_parts):
            if statement.voucher.seq <= seen and statement.voucher.record not in self._withdrawn:
                yield statement

    def _label(self, record: ShownRecord) -> None:
        tool = self._redeclared(record)
        if self.exposure is None and (record.exposes or self._judged_again(record, tool)[1]):
            self.exposure = Exposure(record.seq, record.id, record.source, record.label)
        if self.secret_at is None and (record.secret or (tool and tool.secret)):
            self.secret_at = record.seq

    def _redeclared(self, record: ShownRecord) -> Tool | None:
        """The tool as it is declared now, if this is a result that was recorded under another constitution."""
        if not (self._constitution and isinstance(record, ResultRecord)) or record.status == "withheld":
            return None
        call = self.calls.get(record.decision)
        same = call and call.constitution == self._constitution.hash
        return None if same else self._constitution.tools.get(record.source, _UNDECLARED)

    def _judged_again(self, record: ShownRecord, tool: Tool | None) -> tuple[list[Json] | None, bool]:
        """What is still trusted of the record, or None if all that was. And whether it exposes now.

        `tool` is what `_redeclared` gives for it.
        """
        if not (record.trust and self._constitution):
            return None, False
        if record.rests_on and not still_granted(self._constitution, record.rests_on):
            return [], True
        if isinstance(record, ContentRecord):
            channel = {"user": self._constitution.user, "operator": self._constitution.prompt}.get(record.source)
            return ([], True) if channel == "untrusted" else (None, False)
        if tool is None or tool.trust == "all":
            return None, False
        parts, exposes = trusted_parts(tool, content_of(record))
        if record.trust == "part":
            before, now = set(leaves(record.payload.get("trusted"))), list(leaves(parts))
            return None if before <= set(now) else [leaf for leaf in now if leaf in before], exposes or record.erased
        return parts, exposes or record.erased

    def _catch_up(self) -> None:
        for position in range(self._filed, len(self.shown)):
            if (record := self.shown[position]).row.payload:
                self._file(record, self._answers.get(position))
        self._filed = len(self.shown)

    def _file(self, record: ShownRecord, after: AnswerRecord | None) -> None:
        parts, exposes = self._judged_again(record, self._redeclared(record))
        if parts is not None:
            self._narrowed.add(record.id)
        if record.exposes or exposes:
            self._sightings.add(record)
        name = record.source
        if isinstance(record, ResultRecord) and name in _CHANNELS:
            name = f"tool:{name}"  # A tool that happens to be called `user` does not speak for the user.
        if isinstance(record, ResultRecord) and record.status == "ok" and not record.written_by:
            self._readings.setdefault(record.source, Source(typed=True)).backlog.append(Reading(record, name))
        elif isinstance(record, ContentRecord) and record.exposes and not record.item:
            self._readings.setdefault("", Source(typed=True)).backlog.append(Reading(record, name))
        if not record.trust or parts == []:
            return
        if isinstance(record, ResultRecord):
            self._file_result(record, name, parts)
        elif isinstance(record, ContentRecord):
            self._file_content(record, after)

    def _file_content(self, record: ContentRecord, after: AnswerRecord | None) -> None:
        today = None
        if record.source == "user":  # Only the user's own: a recalled "tomorrow" is no longer tomorrow.
            today = datetime.fromtimestamp(record.at, self._zone).date()
            self._speech.add(record, after)
        statement = self._keep(Statement(record, record.source, today=today), steered=False)
        if record.origin != Origin.SERVICE and (record.row.payload or "").count("{") > 1:
            for text in statement.prose(statement.value()):
                self._templates.setdefault(record.source, Templates()).add_text(text, statement.voucher)

    def _file_result(self, record: ResultRecord, name: str, parts: list[Json] | None) -> None:
        call = self.calls.get(record.decision)
        if call and self._lost_its_vouchers(call):
            self._narrowed.add(record.id)
            self._keep(Statement(record, name, call, parts), steered=True)
        elif call and call.unvouched:
            unvouched = steering_arguments(call)
            statement = self._keep(Statement(record, name, call, parts), steered=bool(unvouched) or call.erased)
            if unvouched and makes_something(call, unvouched):
                trusted = set(leaves(statement.value()))
                ids = [id for id in own_ids(content_of(record)) if id in trusted]
                self._keep(Statement(record, name, call, ids), steered=False)
        else:
            self._keep(Statement(record, name, None, parts), steered=False)

    def _lost_its_vouchers(self, call: DecisionRecord) -> bool:
        """Whether the call's arguments rested on trust that has been withdrawn since."""
        if not self._narrowed:
            return False
        if call.exposed is None:
            return bool(self.exposed(call.seen) and call.call.args)
        vouchers = (each for found in call.payload.get("vouchers", {}).values() for each in found or ())
        return any(voucher.get("record") in self._narrowed for voucher in vouchers)

    def _keep(self, statement: Statement, *, steered: bool) -> Statement:
        key = statement.voucher.source, steered
        if key not in self._sources:
            self._sources[key] = Source(typed=key[0] in ("user", "operator"))
        self._sources[key].backlog.append(statement)
        return statement

    def _spellings(self, value: Scalar) -> list[Scalar]:
        if isinstance(value, str) and _WITH_OFFSET.fullmatch(value):
            with suppress(ValueError, OverflowError):
                return [value, datetime.fromisoformat(value).astimezone(self._zone).replace(tzinfo=None).isoformat()]
        return [value]
