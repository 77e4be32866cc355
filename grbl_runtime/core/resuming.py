"""Putting a held call to a person, and carrying their review from a framework's resume into the ledger.

Invariant: a resume value authorises nothing. A yes at most files a review, under a person's name, of the one capsule
that it names. The call is then checked again, and only an approval in the ledger lets it through. A no needs no name.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from grbl_runtime.core.journal import Journal
from grbl_runtime.core.steps import Steps, step
from grbl_runtime.errors import ApprovalError, UsageError
from grbl_runtime.ledger import Transaction
from grbl_runtime.records.conversation import DecisionRecord
from grbl_runtime.values import Json, explain

REVIEW = '{"id": this id, "type": "approve", "reject" or "edit", "by": your name}'
_UNAPPROVED = "Nobody has approved this call. A yes needs a name: use `grbl approve`, or resume as `how` says."
_NAMELESS = "the application"
_REJECTED = "Denied: this call did not run. A reviewer rejected this call. Instead: Do not try it again."
_EXPIRED = "This call waited too long for approval and did not run. Propose it again if it is still wanted."
_REPEATED = "This call did not run again: the same edit has been resumed before."
_OPEN = ("waiting", "approved")


class _Review(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    id: str
    type: Literal["approve", "reject", "edit"]
    by: str
    args: dict[str, Json] | None = None
    note: str = ""
    message: str = ""


@dataclass(slots=True)
class Reviews:
    """What the resume values came to, for one call."""

    edited: dict[str, Json] | None = None
    """The reviewer's arguments. Validate and check them like the model's."""
    refusal: str | None = None
    """Somebody said no. Give the model this and do not run the call, even if no rule objects any more."""
    waiting: str | None = None
    """A capsule that still waits. Pause again, even if no rule asks any more."""
    problem: str | None = None
    """Why the latest value was not accepted."""


def question(chat: Journal, id: str, problem: str | None = None, resume: str = REVIEW) -> dict[str, Json]:
    """What to show a reviewer about a held call, as JSON. Credentials are masked.

    `resume` is the code with which the framework takes a REVIEW.
    """
    if not isinstance(capsule := chat.ledger.get(id), DecisionRecord):
        raise ApprovalError(f"The ledger has no call {id}.")
    asks = [finding for finding in capsule.findings if finding.then == "ask" and finding.enforced]
    return {
        "id": id,
        "tool": capsule.tool,
        "args": capsule.payload.get("args"),
        "reason": explain(asks),
        "rules": list(dict.fromkeys(finding.rule for finding in asks)),
        "self_approval": capsule.self_approval,
        "how": f'Resume with {resume}, and "args" for an edit.',
    } | ({"problem": problem} if problem else {})


def holds_of(chat: Journal, call_id: str) -> tuple[dict[str, str], bool]:
    """The status of each capsule that held this call, oldest first, and whether its tool paused while running."""
    key = chat.call_key(call_id)

    def read(txn: Transaction) -> tuple[dict[str, str], bool]:
        state = chat.state(txn)
        holds = {id: hold for id, hold in state.holds.by_id.items() if hold.held.call_id == key}
        ran = state.by_call.get(key)
        statuses: dict[str, str] = {
            id: hold.status_at(txn.now)[0] if hold.status == "waiting" else hold.status for id, hold in holds.items()
        }
        return statuses, bool(ran and ran.paused)

    return chat.ledger.transact(read)


def file_reviews(chat: Journal, call_id: str, values: Iterable[object]) -> Steps[Reviews]:
    """File the reviews that resume values hold for this call. Filing the same values again adds nothing.

    A value that is no review, such as True, only wakes the call: it runs if it was approved some other way. False
    is a framework's plain no.
    """
    reviews = Reviews()
    holds, _ = yield from step(holds_of, chat, call_id)
    for value in values:
        try:
            for review in _refusals(holds) if value is False else [_read(value, holds)]:
                yield from _file(chat, review, holds[review.id], reviews)
            reviews.problem = None
        except (ApprovalError, UsageError) as error:
            reviews.problem = str(error)
        holds, _ = yield from step(holds_of, chat, call_id)
    if holds and holds[latest := next(reversed(holds))] == "waiting":
        reviews.waiting = latest
    elif holds and holds[latest] == "expired" and reviews.problem:
        reviews.refusal = reviews.refusal or _EXPIRED  # What was not understood may have been a no.
    elif reviews.edited is not None and (yield from step(_has_succeeded, chat, call_id, latest)):
        reviews.refusal = _REPEATED  # An edit that no rule holds uses up no approval.
    return reviews


def decline(chat: Journal, call_id: str, by: str | None, note: str = "") -> Steps[None]:
    """File a framework's own "no", which names no capsule, against whatever still holds this call.

    Otherwise the call would go on waiting, and somebody else could approve it.
    """
    for id, status in (yield from step(holds_of, chat, call_id))[0].items():
        if status in _OPEN:
            with suppress(ApprovalError):  # It has run or expired since.
                yield from step(chat.runtime.reject, id, by=by or _NAMELESS, note=note)


def _has_succeeded(chat: Journal, call_id: str, since: str) -> bool:
    """Whether the call has run to a result since this capsule held it."""

    def read(txn: Transaction) -> bool:
        state = chat.state(txn)
        ran, hold = state.by_call.get(chat.call_key(call_id)), state.holds.by_id[since]
        return bool(ran and ran.result_id and ran.seq >= (hold.review or hold.held).seq)

    return chat.ledger.transact(read)


def _refusals(holds: Mapping[str, str]) -> list[_Review]:
    """A no that names no capsule is about the latest."""
    return [_Review(id=id, type="reject", by=_NAMELESS) for id in list(holds)[-1:]]


def _read(value: object, holds: Mapping[str, str]) -> _Review:
    try:
        review = _Review.model_validate(value)
    except ValidationError:
        raise ApprovalError(_UNAPPROVED) from None
    if review.id not in holds:
        raise ApprovalError("The resume value is about another call.")
    if (review.type == "edit") != (review.args is not None):
        raise ApprovalError('An edit, and only an edit, gives "args".')
    return review


def _file(chat: Journal, review: _Review, status: str, reviews: Reviews) -> Steps[None]:
    if review.type == "approve":
        if status == "waiting":
            call = yield from step(chat.runtime.approve, review.id, by=review.by, note=review.note)
            if call.needs:
                raise ApprovalError(f"That approval counts, and the call still needs {call.needs_text}.")
        return
    if status in _OPEN:
        note = review.note or ("Replaced by an edit." if review.type == "edit" else "")
        yield from step(chat.runtime.reject, review.id, by=review.by, note=note, message=review.message)
    if review.type == "edit":
        reviews.edited = review.args
    elif status not in (*_OPEN, "rejected"):
        reviews.refusal = _REJECTED  # It is too late for the ledger to take this no, but it still counts.
