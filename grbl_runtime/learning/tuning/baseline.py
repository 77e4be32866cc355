"""The recorded conversations that tuning learns from, and the calls in them that a constitution holds."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import NamedTuple

from grbl_runtime.guards.authoring.definition import ToolDefinition
from grbl_runtime.guards.authoring.guessing import Guess
from grbl_runtime.guards.rules.rulebook import Rulebook
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.history.past import Redecision
from grbl_runtime.history.replaying import Replayer
from grbl_runtime.learning.incidents.episodes import conversations
from grbl_runtime.ledger import Ledger, Record
from grbl_runtime.ledger.queries import newest
from grbl_runtime.records.conversation import OpenedRecord, ReviewRecord
from grbl_runtime.values import Call, Finding, Json


def recent_conversations(ledger: Ledger, agent: str, since: float, until: float, limit: int) -> list[list[Record]]:
    """The latest conversations that began in this time, oldest first, as they stood at `until`. None is a test."""
    opened = newest(ledger, OpenedRecord, prefix=conversations(agent), tags=[OpenedRecord.kind], since=since)
    streams = [record.stream for record in islice((r for r in opened if r.at <= until and r.traffic != "probe"), limit)]
    return [[record for record in ledger.stream(stream) if record.at <= until] for stream in reversed(streams)]


class HeldCall(NamedTuple):
    """A call that would wait for approval."""

    id: str
    call: Call
    findings: list[Finding]
    earlier: list[Record]
    """The conversation up to the call."""


class Baseline:
    """Conversations, decided once under the constitution as it stands.

    Each is decided by itself, so that an edit can be tried on only those that it bears on.
    """

    def __init__(
        self,
        constitution: Constitution,
        ledger: Ledger,
        conversations: Iterable[list[Record]],
        definitions: Mapping[str, ToolDefinition],
    ) -> None:
        self.constitution, self._ledger = constitution, ledger
        self.conversations = {records[0].stream: records for records in conversations}
        reviews = ReviewRecord.among(chain.from_iterable(self.conversations.values()))
        self.reviews = {review.decision: review.status for review in reviews}
        self.calls = 0
        self.holds: dict[str, HeldCall] = {}
        self.sources: dict[tuple[str, str], set[str]] = {}
        """For each tool and argument, the sources that have vouched for it."""
        self.guesses = {name: Guess(tool) for name, tool in definitions.items()}
        self.called: dict[str, Mapping[str, Json]] = {}
        """Each tool that was called, with its recorded schema or else one that its calls suggest."""
        for decided in self._decisions(constitution, self.conversations):
            self._note(decided)
        self.suspect = {hold.call.conversation for id, hold in self.holds.items() if self.reviews.get(id) == "rejected"}
        """The conversations in which a call was rejected. They may have been hijacked, so their holds prove no need."""

    def holds_under(self, constitution: Constitution, streams: Iterable[str]) -> dict[str, list[Finding]]:
        decisions = self._decisions(constitution, streams)
        return {each.record.id: asks for each in decisions if (asks := _asks(each))}

    def guess(self, tool: str) -> Guess:
        """The guesses about a tool, from its definition or else from its recorded calls."""
        if tool not in self.guesses:
            self.guesses[tool] = Guess(ToolDefinition(tool, schema=self.called.get(tool, {})))
        return self.guesses[tool]

    def _decisions(self, constitution: Constitution, streams: Iterable[str]) -> Iterator[Redecision]:
        book = Rulebook(constitution)
        for stream in streams:
            met = set()
            for decided in Replayer(self._ledger, book).decisions(self.conversations[stream]):
                # A held call is made again after its answer, and often while it waits.
                if not decided.record.approval and decided.record.digest not in met:
                    yield decided
                if decided.record.verdict == "ask":
                    met.add(decided.record.digest)

    def _note(self, decided: Redecision) -> None:
        record, call = decided.record, decided.call
        self.calls += 1
        earlier = self.called.get(call.tool, {"properties": {}, "required": list(call.args)})
        self.called[call.tool] = call.schema or {
            "properties": dict.fromkeys(call.args) | earlier.get("properties", {}),
            "required": [name for name in earlier.get("required", ()) if name in call.args],
        }
        for argument, vouchers in decided.judgement.vouchers.items():
            named = (each["source"] for each in vouchers or () if "record" in each and "follows" not in each)
            self.sources.setdefault((call.tool, argument), set()).update(named)
        if asks := _asks(decided):
            before = [each for each in self.conversations[record.stream] if each.seq < record.seq]
            self.holds[record.id] = HeldCall(record.id, call, asks, before)


def _asks(decided: Redecision) -> list[Finding]:
    """Nothing, for a call that is denied anyway."""
    denied = any(finding.then == "deny" for finding in decided.findings)
    return [] if denied else [finding for finding in decided.findings if finding.then == "ask"]
