"""Reviewing held calls, and waiting for a review.

Invariant: every way of reviewing ends in `Approvals._review`, which checks the reviewer and counts the quorum in the
transaction that records the review. So each person counts once, however many processes race.
"""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice
from typing import TYPE_CHECKING, get_args

from grbl_runtime.errors import ApprovalError, UsageError
from grbl_runtime.guards.constitution.people import canonical_name, named, same_person
from grbl_runtime.guards.constitution.policy import Policy, PolicyState, text_of
from grbl_runtime.guards.holds import Hold, Status, lacking
from grbl_runtime.guards.inputs import readable
from grbl_runtime.guards.origin.teaching import Scope, Teachings, teach
from grbl_runtime.guards.schema import approvals as schema
from grbl_runtime.guards.secrets.masking import masked
from grbl_runtime.guards.state import ConversationState
from grbl_runtime.history.held import Filter, HeldCall, Queue, held_calls, held_record, hold_of, needs_text
from grbl_runtime.ledger import Ledger, Transaction
from grbl_runtime.records.conversation import AbandonedRecord, DecisionRecord, ReviewRecord
from grbl_runtime.records.guards import UntaughtRecord

if TYPE_CHECKING:
    from grbl_runtime.core.webhooks import Announcer

MAX_WORDS = 10_000
"""The most characters in a note, or in a message for the model."""


@dataclass(frozen=True)
class Reviewer:
    """Someone whose identity your application has checked. Pass it as `by`, and the review counts as authenticated.

    They are a member of `groups`, and of each group under `reviewers` that lists their name.
    """

    name: str
    groups: Collection[str] = ()

    def __post_init__(self) -> None:
        if isinstance(self.groups, str):
            raise UsageError("A reviewer's `groups` must be a list of names, not one text.")


class Approvals:
    """One agent's held calls. `Runtime` has the methods that applications need."""

    def __init__(self, ledger: Ledger, policy: Policy) -> None:
        self._ledger, self._policy, self._agent = ledger, policy, policy.written.name
        self._queue = Queue(ledger, self._agent)
        self._announces = False

    @property
    def terms(self) -> schema.Approvals:
        """The `approvals` section in force."""
        return self._ledger.transact(self._policy.rulebook).constitution.approvals

    def get(self, id: str) -> HeldCall:
        """Raises ApprovalError if the agent has no such held call."""
        hold = hold_of(self._ledger, held_record(self._ledger, self._agent, id))
        return next(held_calls(self._ledger, [hold], self.terms.expire))

    def find(
        self, status: Status, wanted: Filter, *, after: str | None = None, limit: int | None = None
    ) -> list[HeldCall]:
        if not (limit is None or (isinstance(limit, int) and limit >= 0)):
            raise UsageError("`limit` must be a whole number.")
        lifetime = self.terms.expire
        holds = islice(self._queue.matching(status, wanted, lifetime, after), limit)
        return list(held_calls(self._ledger, holds, lifetime))

    def count(self, status: Status, wanted: Filter) -> int:
        return sum(1 for _ in self._queue.matching(status, wanted, self.terms.expire))

    def waiting_since(self) -> list[float]:
        """When each call that waits was held."""
        return [hold.held.at for hold in self._queue.matching("waiting", Filter(), self.terms.expire)]

    def backlog(self) -> tuple[int, int]:
        """How many of the webhook's events are still being tried, and how many were given up on in the last day."""
        return self._announcer.backlog(terms) if (terms := self.terms).webhook else (0, 0)

    def approve(self, id: str, by: str | Reviewer, note: str = "", teach: Scope | None = None) -> HeldCall:
        if teach not in (None, *get_args(Scope)):
            raise UsageError("`teach` must be none, conversation or principal.")
        return self._review(id, by, {"note": note}, approves=True, statuses=("waiting",), scope=teach)

    def revoke(self, id: str, by: str | Reviewer) -> None:
        held, name = held_record(self._ledger, self._agent, id), named(by.name if isinstance(by, Reviewer) else by)
        if not self._ledger.transact(lambda txn: self._unteach(txn, held, name)):
            raise ApprovalError(f"Call {id} has taught nothing that still holds. `grbl taught` lists those that have.")

    def _unteach(self, txn: Transaction, held: DecisionRecord, name: str) -> bool:
        teachings = Teachings.of(txn, self._agent)
        if held.id in teachings.by_call:
            record = UntaughtRecord(decision=held.id, principal=self._ledger.pseudonym("principal", name))
            txn.add(teachings, record, {"by": name})
            txn.durable = True
        return held.id in teachings.by_call

    def reject(
        self, id: str, by: str | Reviewer, note: str = "", message: str = "", *, withdraws: bool = True
    ) -> HeldCall:
        """Without `withdraws`, a call that someone has approved meanwhile raises ApprovalError and stays approved."""
        words = {"note": note, "message": message} if message else {"note": note}
        return self._review(id, by, words, approves=False, statuses=("waiting", "approved")[: 1 + withdraws])

    def abandon(self, id: str) -> None:
        """Take a call out of the queue because nothing would run it any more. One that was reviewed stays as it is."""
        held = held_record(self._ledger, self._agent, id)

        def commit(txn: Transaction) -> None:
            state = txn.read(ConversationState, held.stream)
            if (hold := state.holds.by_id.get(held.id)) and hold.status == "waiting":
                txn.add(state, AbandonedRecord(decision=held.id))

        self._ledger.transact(commit)
        self.changed()

    def wait_for(self, id: str, timeout: float | None) -> HeldCall:
        for pause in _pauses(timeout):
            if (call := self.get(id)).status != "waiting":
                break
            time.sleep(pause)
        return call

    async def await_for(self, id: str, timeout: float | None) -> HeldCall:  # noqa: ASYNC109
        import asyncio

        for pause in _pauses(timeout):
            if (call := await asyncio.to_thread(self.get, id)).status != "waiting":
                break
            await asyncio.sleep(pause)
        return call

    def start_announcing(self, *, secret_required: bool = True) -> None:
        """Send events to the constitution's webhook from now on, and those that earlier processes left unsent."""
        if (webhook := self.terms.webhook) and secret_required:
            self._announcer.signer(webhook)
        self._announces = True
        self.changed()

    def changed(self) -> None:
        """Say that a call was held or settled, so that its event goes out at once."""
        if self._announces and (webhook := self.terms.webhook) and os.environ.get(webhook.secret_env):
            self._announcer.wake()

    def close(self) -> None:
        if "_announcer" in vars(self):
            self._announcer.close()

    @cached_property
    def _announcer(self) -> Announcer:
        from grbl_runtime.core.webhooks import Announcer

        return Announcer(self._ledger, self._policy)

    def _review(
        self,
        id: str,
        by: str | Reviewer,
        words: dict[str, str],
        *,
        approves: bool,
        statuses: tuple[str, ...],
        scope: Scope | None = None,
    ) -> HeldCall:
        ledger, name = self._ledger, named(by.name if isinstance(by, Reviewer) else by)
        if any(len(str(text)) > MAX_WORDS for text in words.values()):
            raise UsageError(f"A note or a message may have at most {MAX_WORDS:,} characters.")
        payload = masked(ledger, readable({"by": name, **words}))[1]
        held, terms = held_record(ledger, self._agent, id), self.terms
        lifetime = terms.expire
        if approves:
            self._check_approver(held, name)

        def commit(txn: Transaction) -> bool:
            state = txn.read(ConversationState, held.stream)
            hold = state.holds.by_id[held.id]
            if hold.status not in statuses or txn.now >= hold.expires(lifetime):
                return False
            review = ReviewRecord(
                decision=held.id,
                status="approved" if approves else "rejected",
                by=ledger.pseudonym("principal", name),
                authenticated=isinstance(by, Reviewer),
                tool=held.tool,
                teach=(scope or terms.teach) if approves else "none",
                expires=txn.now + lifetime,
            )
            if approves and held.approvers:
                person = ledger.pseudonym("reviewer", canonical_name(name))
                review = review.replace(person=person, groups=self._groups(txn, held, by))
                review = _counted(held, hold, review, name)
            txn.add(state, review, payload)
            if review.status == "approved":
                # One member must not spare later calls a quorum that the others wanted to keep.
                narrowest = min((each.teach for each in (*hold.reviews, review)), key=get_args(Scope).index)
                teach(txn, self._agent, held, narrowest, terms.teach_for)
            elif hold.status == "approved":
                self._unteach(txn, held, name)
            txn.durable = True
            return True

        if not ledger.transact(commit):
            raise ApprovalError(_too_late(self.get(id)))
        self.changed()
        return self.get(id)

    def _check_approver(self, held: DecisionRecord, name: str) -> None:
        if held.erased:
            raise ApprovalError(f"Call {held.id} was erased, so nobody can see what they would approve.")
        if not held.self_approval and same_person(name, self.get(held.id).principal):
            raise ApprovalError(f"Call {held.id} was made for {name}, and needs another person's approval.")

    def _groups(self, txn: Transaction, held: DecisionRecord, by: str | Reviewer) -> list[str]:
        """Which of the groups that the call needs this person is in.

        The members are those of the ledger's latest text, so that an older or a private file cannot add one.
        """
        latest = txn.read(PolicyState, self._policy.stream).latest
        members = (text_of(latest) if latest else self._policy.written).reviewers
        name, claimed = (by.name, by.groups) if isinstance(by, Reviewer) else (by, ())
        return [
            group
            for group in dict.fromkeys(approver.group for approver in held.approvers)
            if group in claimed or any(same_person(name, member) for member in members.get(group, ()))
        ]


def _counted(held: DecisionRecord, hold: Hold, review: ReviewRecord, name: str) -> ReviewRecord:
    """The approval, marked as partial if others must follow. Raises ApprovalError if it brings no quorum nearer."""
    before, after = lacking(held.approvers, hold.reviews), lacking(held.approvers, [*hold.reviews, review])
    if after != before:
        return review.replace(status="partial") if after else review
    if before != lacking(held.approvers, [*hold.reviews, review.replace(authenticated=True)]):
        cause = f"{name} must sign in to approve it"
    elif any(earlier.person == review.person for earlier in hold.reviews):
        cause = f"{name} has approved it already"
    else:
        cause = f"{name} is not a member"
    raise ApprovalError(f"Call {held.id} needs {needs_text(before)}, and {cause}.")


def _too_late(call: HeldCall) -> str:
    if call.status in ("expired", "waiting"):
        return f"Call {call.id} waited too long and expired. The agent must propose it again."
    if call.status == "abandoned":
        return f"Call {call.id} was abandoned: its conversation went on without it."
    rejected = call.status == "rejected"
    names = " and ".join(review.by or "someone erased" for review in call.reviews if review.approves != rejected)
    if call.status == "ran":
        return f"Call {call.id} has run already" + (f", approved by {names}." if names else ".")
    return f"Call {call.id} was {call.status} already, by {names}."


def _pauses(timeout: float | None) -> Iterator[float]:
    """How long to sleep after each look at the ledger. The last look comes when the time is up."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    for looks in count(1):
        left = deadline - time.monotonic()
        yield max(min(0.01 * looks, 0.25, left), 0)
        if not left > 0:
            return
