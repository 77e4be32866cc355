"""Try each proposed edit on the recorded calls, and rank those that help."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from grbl_runtime.errors import ConstitutionError
from grbl_runtime.guards.authoring.definition import ToolDefinition
from grbl_runtime.guards.constitution.loading import load
from grbl_runtime.guards.constitution.protection import protected_hash
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.learning.tuning.baseline import Baseline
from grbl_runtime.learning.tuning.edits import Edit
from grbl_runtime.learning.tuning.proposals import Proposer
from grbl_runtime.ledger import Ledger, Record
from grbl_runtime.values import Finding, Json

MAX_LISTED = 10
"""Safe edits are listed beyond that."""

Objection = tuple[str, str, str | None]
"""A held call's id, a rule and an argument."""


@dataclass(frozen=True, slots=True)
class Suggestion:
    edit: Edit
    removes: int
    """The holds that it removes by itself, less any that it adds."""
    approved: int
    """How many of those a reviewer had approved."""


@dataclass(frozen=True, slots=True)
class Tuning:
    """Each suggestion is the one that adds most to those before it."""

    baseline: Baseline
    suggestions: list[Suggestion]

    def holds_left(self, edits: Iterable[Edit]) -> int:
        text = self.baseline.constitution.text
        for edit in edits:
            text = edit.applied(text)
        return len(self.baseline.holds_under(load(text), self.baseline.conversations))


@dataclass
class _Candidate:
    edit: Edit
    answers: set[Objection]
    """The objections that it may answer and, once it has been tried, those that it does."""
    tried: Suggestion | None = None


def tune(
    constitution: Constitution,
    ledger: Ledger,
    conversations: Iterable[list[Record]],
    definitions: Mapping[str, ToolDefinition] = {},
) -> Tuning:
    """Suggest edits from these conversations, each given as its records in order."""
    baseline = Baseline(constitution, ledger, conversations, definitions)
    wanted: dict[Edit, set[Objection]] = {}
    for hold in baseline.holds.values():
        for edit, findings in () if hold.call.conversation in baseline.suspect else Proposer(baseline, hold).edits():
            wanted.setdefault(edit, set()).update(_objections({hold.id: findings}))
    # A pattern that a single conversation calls for is as likely to be an attacker's as the user's.
    candidates = [
        _Candidate(edit, objections)
        for edit, objections in sorted(wanted.items(), key=lambda item: str(item[0]))
        if len(_streams(objections, baseline)) > 1 or not _names_a_value(edit)
    ]
    return Tuning(baseline, list(_ranked(candidates, baseline)))


def _ranked(candidates: list[_Candidate], baseline: Baseline) -> Iterator[Suggestion]:
    """Greedily. An edit is tried only once it leads, since a trial can only lower its merit."""
    left = _objections({id: hold.findings for id, hold in baseline.holds.items()})
    remaining, listed = Counter(id for id, _, _ in left), 0

    def merit(candidate: _Candidate) -> tuple[Json, ...]:
        # A hold that needs several edits counts for each by its share, so that such edits are found too.
        shares = [count / remaining[id] for id, count in Counter(id for id, _, _ in candidate.answers & left).items()]
        edit = candidate.edit
        # Among equals, the one that opens least. The longer of two paths is the narrower.
        return round(shares.count(1) + sum(shares), 6), edit.safe, -len(edit.changes), -_breadth(edit), len(str(edit))

    while listed < MAX_LISTED and (useful := [each for each in candidates if not each.answers.isdisjoint(left)]):
        best = max(useful, key=merit)
        if best.tried is None:
            _try(best, baseline)
            continue
        yield best.tried
        candidates.remove(best)
        left -= best.answers
        remaining, listed = Counter(id for id, _, _ in left), listed + 1
    # Whoever accepts only what is safe must not miss one because a riskier edit did the same.
    for candidate in candidates:
        if candidate.edit.safe and (suggestion := candidate.tried or _try(candidate, baseline)) and candidate.answers:
            yield suggestion


def _try(candidate: _Candidate, baseline: Baseline) -> Suggestion | None:
    """Decide the conversations that called for the edit again, and those in which a call was rejected."""
    before, streams = baseline.constitution, _streams(candidate.answers, baseline) | baseline.suspect
    candidate.answers = set()
    try:
        after = load(candidate.edit.applied(before.text))
    except ConstitutionError:
        return None  # A recorded name or value can be one that a constitution cannot hold.
    if after.hash == before.hash or protected_hash(after) != protected_hash(before):
        return None
    held = {id: hold.findings for id, hold in baseline.holds.items() if hold.call.conversation in streams}
    left = baseline.holds_under(after, streams)
    answered = _objections(held) - _objections(left)
    removed = [id for id in held.keys() - left.keys() if baseline.holds[id].call.conversation not in baseline.suspect]
    gain = len(removed) - len(left.keys() - held.keys())
    if gain >= 0 and not any(baseline.reviews.get(id) == "rejected" for id, _, _ in answered):
        approved = sum(baseline.reviews.get(id) == "approved" for id in removed)
        candidate.answers, candidate.tried = answered, Suggestion(candidate.edit, gain, approved)
    return candidate.tried


def _objections(holds: Mapping[str, list[Finding]]) -> set[Objection]:
    return {(id, finding.rule, finding.argument) for id, findings in holds.items() for finding in findings}


def _streams(objections: set[Objection], baseline: Baseline) -> set[str]:
    return {baseline.holds[id].call.conversation for id, _, _ in objections}


def _names_a_value(edit: Edit) -> bool:
    return any(change.path[-1] in ("like", "when", "links") for change in edit.changes)


def _breadth(edit: Edit) -> int:
    """How much an edit opens: a value's source before any value, and a tool's argument before the whole tool."""
    order = {"free": 2, "effect": 3, "prompt": 1}
    return max(order.get(change.path[-1], 0) + (change.value == ("link",)) for change in edit.changes)
