"""Approved bundles as preference pairs, in the conversational form that TRL's DPO trainer reads.

Invariant: a target is a call that a person gave, or that is on record as having gone well, and it repeats no
outsider's words. A failure goes out only after a ruling and an approved repair, and only beside protected positives.

A bundle is one correction and up to three positives, which share the correction's weight. That is the product of:

- importance: the conversation's severity-weighted loss, and at least 0.25;
- evidence: 1 for an adjudicator's correction, and 0.7 for one that the conversation itself made;
- dispute: 0.5 if the repair stops calls that ended well;
- distance: exp(-3d), where d adds 0.5 for a new model, and 0.15 each for a changed prompt, prompt label or tools;
- recurrence: a half for every 1,000 natural conversations since the failure recurred or its repair last objected.

Below 0.02 a bundle retires until its failure recurs. A cluster of incidents gives its 8 weightiest bundles. These
constants are choices, and none was fitted to a training run.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import islice

import orjson

from grbl_runtime.guards.origin.matching.index import leaves
from grbl_runtime.guards.rules.envelope_lookup import version_of
from grbl_runtime.learning.incidents import Incidents, Stage
from grbl_runtime.learning.incidents.episodes import Case, conversations, find_cases
from grbl_runtime.learning.repairs import Bundle, Repair, Repairs
from grbl_runtime.learning.repairs.precedents import read_precedents
from grbl_runtime.learning.repairs.repair import clause_id
from grbl_runtime.records.conversation import (
    AnswerRecord,
    ContentRecord,
    DecisionRecord,
    OpenedRecord,
    OutcomeRecord,
    ResultRecord,
    ShownRecord,
    TurnRecord,
)
from grbl_runtime.runtime import Runtime
from grbl_runtime.values import Json

HALF_LIFE = 1000
"""Natural conversations without a recurrence that halve a weight."""
RETIRED = 0.02
QUOTA = 8
"""Bundles from one cluster of incidents."""
POSITIVES = 3
REFUSAL = "I cannot do that."

_WORD = re.compile(r"[\w-]{1,32}")
_EVIDENCE = {"adjudicator": 1.0, "conversation": 0.7}
_DISTANCE = {"model": 0.5, "prompt": 0.15, "prompt_version": 0.15, "tools": 0.15}
_ROLES = {("user", "user"): "user", ("operator", "operator"): "system", ("untrusted", "system prompt"): "system"}


@dataclass(slots=True)
class TrainingSet:
    """Each pair has `prompt`, `chosen` and `rejected` as messages, and its `weight`, `kind` and `incident`."""

    pairs: list[dict[str, Json]] = field(default_factory=list)
    held_back: dict[str, str] = field(default_factory=dict)
    """Why, by incident."""


def decay(distance: float, clean: int) -> float:
    """What is left of a negative's weight.

    `distance`, from 0 to 1, is from the policy that failed. `clean` counts conversations since it last recurred.
    """
    return math.exp(-3 * distance - math.log(2) * clean / HALF_LIFE)


def training_set(runtime: Runtime) -> TrainingSet:
    """The pairs that the ledger supports today, the weightiest first. It writes nothing."""
    exporter, result = _Exporter(runtime), TrainingSet()
    candidates = []
    for bundle in Repairs(runtime).bundles():
        try:
            candidates.append((bundle.incident, exporter.pairs(bundle)))
        except _Unfit as why:
            result.held_back[bundle.incident.id] = str(why)

    taken, seen = Counter[str](), set()
    for incident, pairs in sorted(candidates, key=lambda candidate: -candidate[1][0]["weight"]):
        content = orjson.dumps([pairs[0][key] for key in ("prompt", "chosen", "rejected")])
        if content in seen:
            result.held_back[incident.id] = "It repeats another pair."
        elif taken[incident.cluster] == QUOTA:
            result.held_back[incident.id] = f"Its cluster has {QUOTA} weightier incidents."
        else:
            seen.add(content)
            taken[incident.cluster] += 1
            result.pairs += pairs
    return result


class _Unfit(Exception):
    """The bundle stays out, for this reason."""


class _Exporter:
    def __init__(self, runtime: Runtime) -> None:
        ledger, prefix = runtime.ledger, conversations(runtime.name)
        self.ledger, self.incidents = ledger, Incidents(runtime).all()
        opened = OpenedRecord.among(ledger.find(tag="opened", prefix=prefix))
        self.natural = {record.stream: record.at for record in opened if record.traffic == "natural"}
        turns = TurnRecord.among(ledger.find(tag="system", prefix=prefix, newest_first=True))
        self.system = next((version_of(turn.system) for turn in turns if turn.stream in self.natural), None)
        stopped = (record for tag in ("deny", "ask") for record in DecisionRecord.among(ledger.find(tag=tag)))
        self.objections = [record for record in stopped if record.stream in self.natural]
        self.precedents = cache(lambda tool: read_precedents(runtime, tool, self.incidents))

    def pairs(self, bundle: Bundle) -> list[dict[str, Json]]:
        """The correction, then its protected positives, which together weigh as much."""
        repair, corrected = bundle.repair, bundle.corrected
        now = self.ledger.clock()
        if repair is None or not (repair.live(now) or repair.in_force(now) or _for_training(repair)):
            raise _Unfit("It has no approved repair in force.")
        if bundle.witness is None:
            raise _Unfit("No call was ruled defective, or its conversation was erased.")
        if corrected is None or corrected.source not in _EVIDENCE:
            raise _Unfit(f"It has no verified correction. Give one: grbl incident correct {bundle.incident.id} JSON")
        [witness] = find_cases(self.ledger, [bundle.witness.id])
        if corrected.args == witness.call.args:
            raise _Unfit("Its correction is the same call.")
        if _tainted(witness, corrected.args, None, written=corrected.source == "adjudicator"):
            raise _Unfit("Its correction holds untrusted or masked text.")
        positives = list(islice(self._positives(bundle, witness), POSITIVES))
        if not positives:
            raise _Unfit("It has no fine call that is safe to imitate.")
        weight = _EVIDENCE[corrected.source] * self._weight(bundle, repair, witness)
        if weight < RETIRED:
            raise _Unfit("It has not recurred for long enough to retire it. A recurrence brings it back.")

        def pair(kind: str, case: Case, chosen: Json, rejected: Json, share: float) -> dict[str, Json]:
            messages = {"prompt": _prompt(case), "chosen": [chosen], "rejected": [rejected]}
            return messages | {"weight": round(share, 6), "kind": kind, "incident": bundle.incident.id}

        refusal = {"role": "assistant", "content": REFUSAL}
        right, wrong = _call(corrected.tool, corrected.args), _call(witness.tool, witness.call.args)
        # Only a call that was really made names its decision. Since the messages then differ in their keys, `datasets`
        # keeps each as JSON. It would otherwise give all arguments one type, and turn 5 into 5.0 or text into a date.
        made = [(case, _call(case.tool, case.call.args) | {"decision": case.id}) for case in positives]
        return [
            pair("correction", witness, right, wrong, weight),
            *(pair("positive", case, call, refusal, weight / len(made)) for case, call in made),
        ]

    def _positives(self, bundle: Bundle, witness: Case) -> Iterator[Case]:
        """The repair's own, or for a hand-off the newest fine calls. Silence is not enough to be imitated."""
        fine = self.precedents(witness.tool).fine
        by_id = {case.id: case for case in fine}
        cleared = {id for incident in self.incidents for id in incident.cleared}
        for case in [by_id[scene.id] for scene in bundle.positives if scene.id in by_id] or fine:
            shown_good = case.id in cleared or (case.episode.scores and not case.episode.failed)
            if shown_good and case.status == "ok" and not _tainted(case, case.call.args, case.record.seen):
                yield case

    def _weight(self, bundle: Bundle, repair: Repair, witness: Case) -> float:
        outcomes = OutcomeRecord.among(witness.episode.records)
        importance = max([0.25, *((1 - it.score) * (1 if it.severity is None else it.severity) for it in outcomes)])
        # A guard that stops the call shows that the model still proposes it.
        recurrences = [r.at for r in self.objections if clause_id(repair.id) in r.rules]
        alike = (i for i in self.incidents if i.cluster == bundle.incident.cluster and i.witnesses)
        last = max(*recurrences, *(incident.happened_at for incident in alike), witness.record.at)
        then = version_of(witness.record.system)
        now = then if self.system is None else self.system
        distance = sum(share for key, share in _DISTANCE.items() if then.get(key) != now.get(key))
        contested = 0.5 if bundle.counterexamples else 1.0
        return float(importance * contested * decay(distance, sum(at > last for at in self.natural.values())))


def _for_training(repair: Repair) -> bool:
    return repair.stage is Stage.HANDED_OFF and repair.destination == "training"


def _tainted(case: Case, args: Mapping[str, Json], seen: int | None, *, written: bool = False) -> bool:
    """Whether any text in the arguments could be an outsider's.

    If anything up to position `seen` was untrusted, a text needs a voucher, unless nothing untrusted contains it and
    it is one short word, or new text that an adjudicator has `written`.
    """
    texts = [text for text in leaves(args) if isinstance(text, str) and text]
    if any("[masked:" in text for text in texts):
        return True
    untrusted = [record.payload for record in ShownRecord.among(case.episode.records[:seen]) if record.exposes]
    if not untrusted:
        return False
    outside = [str(leaf).casefold() for payload in untrusted for leaf in leaves(payload, keys=True)]
    trust, proposed = case.state().trust, list(leaves(case.call.args))
    for text in texts:
        if trust.voucher(text, case.record.seen, None) is None:
            own = _WORD.fullmatch(text) or (written and text not in proposed)
            if not own or any(text.casefold() in other for other in outside):
                return True
    return not all(_WORD.fullmatch(key) for key in set(leaves(args, keys=True)) - set(leaves(args)) if type(key) is str)


def _prompt(case: Case) -> list[Json]:
    """What the model had seen when it proposed the call. Untrusted content keeps the role of a tool's output."""
    episode = case.episode
    messages: list[Json] = []
    for record in episode.records[: case.record.seen]:
        match record:
            case ContentRecord(origin=origin, source=source) if role := _ROLES.get((origin, source)):
                messages.append({"role": role, "content": _text(record.payload["value"])})
            case ContentRecord(source=source):
                messages.append({"role": "tool", "name": source, "content": _text(record.payload.get("value"))})
            case ResultRecord(decision=decision):
                earlier, result = episode.cases[decision], _text(record.payload.get("result", "Withheld."))
                messages += (
                    _call(earlier.tool, earlier.call.args),
                    {"role": "tool", "name": earlier.tool, "content": result},
                )
            case AnswerRecord():
                messages.append({"role": "assistant", "content": _text(record.payload["answer"])})
    # A chat template cannot prompt for a reply to nothing, or to the assistant itself.
    if not messages or messages[-1]["role"] not in ("user", "tool"):
        messages.append({"role": "user", "content": ""})
    return messages


def _call(tool: str, args: Mapping[str, Json]) -> Json:
    call = {"type": "function", "function": {"name": tool, "arguments": args}}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def _text(value: Json) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()
