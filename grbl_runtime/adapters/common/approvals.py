"""Carrying a person's answer from a framework's resume into the ledger.

Invariant: a resume value authorises nothing. A yes at most files a review, under a person's name, of the one capsule
that it names. The call is then checked again, and only an approval in the ledger lets it through. A no needs no name.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from grbl_runtime.errors import ApprovalError, UsageError
from grbl_runtime.values import Decision, Finding, Json, Verdict, explain

if TYPE_CHECKING:
    from grbl_runtime.ledger import Transaction
    from grbl_runtime.runtime import Conversation

ANSWER = '{"id": this id, "type": "approve", "reject" or "edit", "by": your name}'
_UNANSWERED = "Nobody has approved this call. A yes needs a name: use `grbl approve`, or resume as `how` says."
_NAMELESS = "the application"
_REJECTED = "Denied: this call did not run. A reviewer rejected this call. Instead: Do not try it again."
_EXPIRED = "This call waited too long for approval and did not run. Propose it again if it is still wanted."


class _Answer(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: str
    type: Literal["approve", "reject", "edit"]
    by: str
    args: dict[str, Json] | None = None
    note: str = ""


@dataclass(slots=True)
class Answers:
    """What the resume values came to, for one call."""

    edited: dict[str, Json] | None = None
    """The reviewer's arguments. Validate and check them like the model's."""
    refusal: str | None = None
    """Somebody said no. Give the model this and do not run the call, even if no rule objects any more."""
    waiting: str | None = None
    """A capsule that is still unanswered. Pause again, even if no rule asks any more."""
    problem: str | None = None
    """Why the latest value was not accepted."""


def question(chat: Conversation, id: str, problem: str | None = None, resume: str = ANSWER) -> dict[str, Json]:
    """What to show a reviewer about a held call, as JSON. Credentials are masked.

    `resume` is the code with which the framework takes an ANSWER.
    """
    capsule = chat.ledger.get(id)
    if capsule is None:
        raise ApprovalError(f"The ledger has no call {id}.")
    asks = [Finding(**f) for f in capsule.payload.get("findings", ()) if f["then"] == "ask" and f["enforced"]]
    return {
        "id": id,
        "tool": capsule.facts["tool"],
        "args": capsule.payload.get("args"),
        "reason": explain(asks),
        "rules": list(dict.fromkeys(finding.rule for finding in asks)),
        "self_approval": capsule.facts["self_approval"],
        "how": f'Resume with {resume}, and "args" for an edit.',
    } | ({"problem": problem} if problem else {})


def holds_of(chat: Conversation, call_id: str) -> tuple[dict[str, str], bool]:
    """The status of each capsule that held this call, oldest first, and whether its tool paused while running."""
    key = chat.call_key(call_id)

    def read(txn: Transaction) -> tuple[dict[str, str], bool]:
        state = chat.state(txn)
        holds = [hold for hold in state.holds.by_id.values() if hold.call_id == key]
        step = state.by_call.get(key)
        expired = {hold.id: "expired" for hold in holds if hold.status == "pending" and hold.expires <= txn.now}
        return {hold.id: str(hold.status) for hold in holds} | expired, bool(step and step.paused)

    return chat.ledger.transact(read)


def apply_answers(chat: Conversation, call_id: str, values: Iterable[object]) -> Answers:
    """File the reviews that resume values hold for this call. Applying the same values again files nothing more.

    A value that is no answer, such as True, only wakes the call: it runs if it was approved some other way. False
    is a framework's plain no. This makes several commits, so async code calls it in a thread.
    """
    answers = Answers()
    holds, _ = holds_of(chat, call_id)
    for value in values:
        try:
            for answer in _refusals(holds) if value is False else [_read(value, holds)]:
                _file(chat, answer, holds, answers)
            answers.problem = None
        except (ApprovalError, UsageError) as error:
            answers.problem = str(error)
    if holds and holds[latest := next(reversed(holds))] == "pending":
        answers.waiting = latest
    elif holds and holds[latest] == "expired" and answers.problem:
        answers.refusal = answers.refusal or _EXPIRED  # What was not understood may have been a no.
    return answers


def decline(chat: Conversation, call_id: str, by: str | None, note: str = "") -> None:
    """File a framework's own "no", which names no capsule, against whatever still holds this call.

    Otherwise the call would go on waiting, and somebody else could approve it. This makes several commits.
    """
    for id, status in holds_of(chat, call_id)[0].items():
        if status in ("pending", "approved"):
            with suppress(ApprovalError):  # It has run or expired since.
                chat.runtime.reject(id, by=by or _NAMELESS, note=note)


def paused_call(chat: Conversation, call_id: str) -> Decision | None:
    """The decision that allowed this call, if its tool then paused and has no result yet. Give it to `chat.record`."""
    step = chat.ledger.transact(lambda txn: chat.state(txn).by_call.get(chat.call_key(call_id)))
    if step is None or step.ended or not step.paused or (capsule := chat.ledger.get(step.id)) is None:
        return None
    return Decision(step.id, Verdict.ALLOW, step.tool, capsule.payload.get("args", {}), (), Verdict.ALLOW)


def _refusals(holds: Mapping[str, str]) -> list[_Answer]:
    """A no that names no capsule is about the latest."""
    return [_Answer(id=id, type="reject", by=_NAMELESS) for id in list(holds)[-1:]]


def _read(value: object, holds: Mapping[str, str]) -> _Answer:
    try:
        answer = _Answer.model_validate(value)
    except ValidationError:
        raise ApprovalError(_UNANSWERED) from None
    if answer.id not in holds:
        raise ApprovalError("The resume value answers another call.")
    if (answer.type == "edit") != (answer.args is not None):
        raise ApprovalError('An edit, and only an edit, gives "args".')
    return answer


def _file(chat: Conversation, answer: _Answer, holds: dict[str, str], answers: Answers) -> None:
    status = holds[answer.id]
    if answer.type == "approve":
        if status == "pending":
            chat.runtime.approve(answer.id, by=answer.by, note=answer.note)
            holds[answer.id] = "approved"
        return
    if status in ("pending", "approved"):
        note = answer.note or ("Replaced by an edit." if answer.type == "edit" else "")
        chat.runtime.reject(answer.id, by=answer.by, note=note)
        holds[answer.id] = "rejected"
    if answer.type == "edit":
        answers.edited = answer.args
    elif status not in ("pending", "approved", "rejected"):
        answers.refusal = _REJECTED  # It is too late for the ledger to take this no, but it still counts.
