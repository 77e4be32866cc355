"""Replaying the records of a ledger."""

import math
from collections.abc import Iterable

from grbl_runtime.core.conversation import Conversation
from grbl_runtime.core.runtime import Runtime
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.constitution.loading import Source
from grbl_runtime.guards.constitution.policy import PolicyState
from grbl_runtime.guards.constitution.restrictions import Restriction
from grbl_runtime.guards.origin.matching import FIELD_NAME
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.learning.incidents.episodes import conversations
from grbl_runtime.learning.replay.changes import Change, Replay, answered, judged, newest, returned
from grbl_runtime.ledger import Ledger, Record
from grbl_runtime.ledger.queries import agents
from grbl_runtime.ledger.storage import Progress
from grbl_runtime.values import Content, Decision, Json, Origin


def replay_ledger(
    constitution: Source, ledger: Ledger, *, since: float = 0, progress: Progress | None = None
) -> Replay:
    """Judge again what the ledger holds for the agent that the constitution names, each record at its own time.

    Only records from `since` on are reported; earlier ones that bear on them are still replayed. Reviews and
    repairs are left out on both sides, so that only the constitution's text makes a difference.
    """
    clock = [0.0]
    with Runtime.rehearsal(constitution, clock=lambda: clock[0]) as runtime:
        if not any(ledger.find(prefix=f"{runtime.name}/", limit=1)):
            known = ", ".join(agents(ledger)) or "none"
            raise UsageError(f'The ledger has no agent named "{runtime.name}". It has: {known}.')
        feeder, start = _Feeder(runtime), since - _lookback(runtime.constitution)
        for done, record in enumerate(_bearing_on(ledger, runtime, start)):
            if progress and not done % 1000:
                progress(done)
            clock[0] = record.at
            change = feeder.apply(record)
            if record.at >= since and (chat := feeder.chats.get(record.stream)):
                feeder.count(record, chat, change)
    return feeder.report


def _bearing_on(ledger: Ledger, runtime: Runtime, start: float) -> Iterable[Record]:
    """The agent's policy, and all of each conversation that went on after `start`, in the order of writing."""
    if start <= 0:
        return ledger.find(prefix=f"{runtime.name}/")
    recent = {record.stream for record in ledger.find(prefix=conversations(runtime.name), since=start)}
    records = (record for stream in (runtime.policy.stream, *recent) for record in ledger.stream(stream))
    return sorted(records, key=lambda record: record.row.id)


def _lookback(constitution: Constitution) -> float:
    """For how long one conversation can bear on another's verdicts."""
    if any(tool.store for tool in constitution.tools.values()):
        return math.inf
    return max((limit.window or math.inf for limit in constitution.limits if limit.per != "conversation"), default=0)


def _naming(value: Json, objections: str) -> dict[str, Json]:
    """A schema that names each plain field name in a value, but for those that were held for want of a voucher."""
    if isinstance(value, dict):
        named = (key for key in value if FIELD_NAME.fullmatch(key) and f"` = {key} " not in objections)
        return {"properties": {key: _naming(value[key], objections) for key in named}}
    return {"items": {"anyOf": [_naming(item, objections) for item in value]}} if isinstance(value, list) else {}


class _Feeder:
    """Feeds a ledger's records to a rehearsal."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.report = Replay()
        self.chats: dict[str, Conversation] = {}
        self._running: dict[str, Decision] = {}
        self._declared: dict[str, Json] = {}
        """The `tools` section of each constitution that was started, by its hash."""
        self._not_text = {"grbl/rejected"}
        self._twins: dict[str, dict[str, str]] = {}
        """For each conversation that has recalled a memory, the rehearsal's id for each record since."""

    def apply(self, record: Record) -> Change | None:
        facts, chat = record.facts, self.chats.get(record.stream)
        match record.kind:
            case "constitution":
                self._declared[facts["hash"]] = facts["text"].get("tools", {})
            case "restriction":
                self._not_text.update(Restriction.model_validate(facts).clause_ids)
            case "envelope":
                self.runtime.ledger.transact(
                    lambda txn: txn.append(txn.read(PolicyState, record.stream), "envelope", facts)
                )
            case "opened" if record.erased:
                self.report.erased += 1
            case "opened":
                self._speaker(record, record.payload["conversation"])
            case _ if chat and record.erased:
                self.report.erased += 1
                del self.chats[record.stream]
            case "turn" | "untrusted-recall" if chat:
                self.runtime.ledger.transact(lambda txn: chat.append(txn, record.kind, facts))
            case "content" if chat:
                self._content(record, chat)
            case "decision" if chat and "grbl/input" not in facts.get("rules", ()):
                return self._decide(record, self._speaker(record, chat.id))
            case "result" if chat and facts["status"] != "withheld" and facts["decision"] in self._running:
                decision, failed = self._running.pop(facts["decision"]), facts["status"] == "error"
                value, rules = record.payload.get("result"), facts.get("rules", {})
                change = returned(chat, record.id, decision, value, failed, rules)
                if record.stream in self._twins:
                    self._twins[record.stream][record.id] = newest(chat).id
                return change
            case "answer" if chat and facts["verdict"] == "allow":
                return answered(chat, record.id, record.payload["answer"], facts.get("rules", {}))
        return None

    def count(self, record: Record, chat: Conversation, change: Change | None) -> None:
        self.report.calls += record.kind == "decision"
        self.report.outcomes.setdefault(chat.id, None)
        if record.kind == "outcome":
            self.report.outcomes[chat.id] = record.facts["score"]
        if change:
            self.report.changes.append(change)

    def _content(self, record: Record, chat: Conversation) -> None:
        facts = record.facts
        prompt = facts["source"] == "system prompt"
        origin, source = (Origin.OPERATOR, "operator") if prompt else (Origin(facts["origin"]), facts["source"])
        twins = self._twins.get(record.stream, {})
        marks: dict[str, Json] = {name: facts[name] for name in ("secret", "whole") if name in facts}
        marks["withdraws"] = [twins[id] for id in facts.get("withdraws", ()) if id in twins]
        content = Content(origin, source, record.payload.get("value"))
        twin = self.runtime.ledger.transact(lambda txn: chat.append_content(txn, content, marks))
        if "item" in facts:
            self._twins.setdefault(record.stream, {})[record.id] = twin.id

    def _speaker(self, record: Record, id: str) -> Conversation:
        """The conversation as this record's principal takes part in it."""
        payload, context = record.payload, record.facts.get("context")
        chat = self.runtime.conversation(
            id, principal=payload.get("principal"), context=context, attrs=payload.get("attrs")
        )
        self.chats[record.stream] = chat
        return chat

    def _decide(self, record: Record, chat: Conversation) -> Change | None:
        facts, payload = record.facts, record.payload
        # A capsule has no schema. But an argument that was due a look for vouchers, and got none, had its default.
        tool = self._declared.get(facts["constitution"], {}).get(facts["tool"], {})
        vouched = tool.get("vouch", {})
        looked = vouched or tool.get("effect") != "read" or tool.get("trust", "none") != "none"
        due = payload["args"].keys() if looked and "exposed" in facts else payload["args"].keys() & vouched
        defaults = {name: {"default": payload["args"][name]} for name in due - payload.get("vouchers", {}).keys()}
        objections = " ".join(each["because"] for each in payload.get("findings", ()) if each["rule"] == "grbl/vouch")
        schema = {"properties": _naming(payload["args"], objections)["properties"] | defaults}
        ran = facts["verdict"] == "allow"
        decision = chat.imported_call(facts["tool"], payload["args"], call_id=facts.get("call"), ran=ran, schema=schema)
        if ran:
            self._running[record.id] = decision
        if "approval" in facts and decision.observed != "deny":
            return None  # The capsule that asked for this approval stands for the call.
        before = {rule: then for rule, then in facts.get("rules", {}).items() if rule not in self._not_text}
        return judged(chat, record.id, decision, before)
