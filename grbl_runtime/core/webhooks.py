"""Telling a URL what happens to held calls, as Standard Webhooks.

Invariant: a webhook only informs. Events are worked out from the ledger by a background thread, and each delivery is
noted there. So a restart loses none, and neither a receiver's response nor its failure changes any call.
"""

import base64
import logging
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from typing import NamedTuple

import httpx
import orjson
import standardwebhooks

from grbl_runtime.errors import GrblError, UsageError
from grbl_runtime.guards.constitution.policy import Policy
from grbl_runtime.guards.holds import Hold
from grbl_runtime.guards.schema.approvals import Approvals, Webhook
from grbl_runtime.history.held import Queue, held_calls
from grbl_runtime.ledger import Ledger, Transaction
from grbl_runtime.ledger.folds import Tail
from grbl_runtime.ledger.recent import Recent
from grbl_runtime.records.conversation import AbandonedRecord, DecisionRecord, ReviewRecord
from grbl_runtime.records.webhooks import SendingRecord, SentRecord
from grbl_runtime.web import post, retry_after

GIVE_UP_AFTER = 3 * 86_400
_REMEMBERED = GIVE_UP_AFTER + 86_400
POLL = 1.0
CLOSE_TIMEOUT = 5.0
_REQUEST_TIMEOUT = 10.0
_BATCH_TIME = 2.0
_LEASE = _REQUEST_TIMEOUT + _BATCH_TIME + 3

log = logging.getLogger("grbl_runtime")


class Event(NamedTuple):
    id: str
    type: str
    status: str
    at: float
    hold: Hold


class _Failing(NamedTuple):
    since: float
    next_attempt: float


class Announcer:
    """Delivers each event at least once. Processes that share a ledger take turns, so a repeat is rare."""

    def __init__(self, ledger: Ledger, policy: Policy) -> None:
        self._ledger, self._policy = ledger, policy
        self._stream = f"{policy.written.name}/webhook"
        self._queue, self._sent = Queue(ledger, policy.written.name), Recent(ledger, self._stream, [SentRecord.kind])
        self._failing: dict[str, _Failing] = {}
        self._workers: dict[int, tuple[threading.Event, threading.Thread]] = {}
        self._closing_at = float("inf")

    @staticmethod
    def signer(webhook: Webhook) -> standardwebhooks.Webhook:
        """Raises UsageError unless the secret is one that a receiver's library can read."""
        secret = os.environ.get(webhook.secret_env, "")
        try:
            if len(base64.b64decode(secret.removeprefix("whsec_") + "==")) >= 16:
                return standardwebhooks.Webhook(secret)
        except ValueError:
            pass
        raise UsageError(
            f"The approval webhook needs a signing secret in ${webhook.secret_env}: the base64 of 16 bytes or more. "
            "Make one with: echo whsec_$(openssl rand -base64 32)"
        )

    def wake(self) -> None:
        """Look for new events now. Returns at once."""
        pid = os.getpid()  # A forked child inherits no thread.
        if pid not in self._workers:
            woken = threading.Event()
            worker = woken, threading.Thread(target=self._work, args=(woken,), name="grbl-webhook", daemon=True)
            if self._workers.setdefault(pid, worker) is worker:
                worker[1].start()
        self._workers[pid][0].set()

    def close(self) -> None:
        """Give what is due a few seconds to go out. The next process sends the rest."""
        self._closing_at = time.time() + CLOSE_TIMEOUT
        if worker := self._workers.pop(os.getpid(), None):
            worker[0].set()
            worker[1].join(CLOSE_TIMEOUT)

    def _work(self, woken: threading.Event) -> None:
        while time.time() < self._closing_at:
            woken.clear()
            closing, started = self._closing_at < float("inf"), time.thread_time()
            try:
                next_attempt = self._deliver()
            except GrblError as error:
                log.warning("The approval webhook is held up. %s", error)
                next_attempt = time.time() + 60
            if closing and next_attempt >= self._closing_at:
                return
            if (pause := next_attempt - time.time()) > 0:
                # However long the queue is, looking through it takes at most a tenth of a processor.
                time.sleep(0 if closing else min(9 * (time.thread_time() - started), POLL))
                woken.wait(min(pause, POLL))

    def _deliver(self) -> float:
        """Send a batch of what is due. Returns when to try again, which is never if nothing is left."""
        terms = self._ledger.transact(self._policy.rulebook).constitution.approvals
        if terms.webhook is None or not (events := self._unsent(terms)):
            return float("inf")
        next_attempt = min(self._failing.get(event.id, _Failing(0, 0)).next_attempt for event in events)
        if next_attempt > time.time():
            return next_attempt
        signer = self.signer(terms.webhook)
        if not self._ledger.transact(self._take_turn):
            return time.time() + POLL
        sent: list[str] = []
        try:
            # Another process may have finished its own turn since we looked.
            sent.extend(self._send(self._unsent(terms), terms, terms.webhook, signer))
        finally:
            self._ledger.transact(lambda txn: txn.add(txn.read(Tail, self._stream), SentRecord(events=sent)))
        return 0

    def _take_turn(self, txn: Transaction) -> bool:
        tail = txn.read(Tail, self._stream)
        if isinstance(tail.last, SendingRecord) and time.time() < tail.last.until <= time.time() + 2 * _LEASE:
            return False
        txn.add(tail, SendingRecord(until=time.time() + _LEASE))
        return True

    def backlog(self, terms: Approvals) -> tuple[int, int]:
        """How many events are still being tried, and how many were given up on in the last day."""
        now = self._ledger.clock()
        ages = [now - event.at for event in self._never_accepted(terms, now)]
        return sum(age < GIVE_UP_AFTER for age in ages), sum(GIVE_UP_AFTER <= age < _REMEMBERED for age in ages)

    def _never_accepted(self, terms: Approvals, now: float) -> Iterator[Event]:
        sent = {id for record in SentRecord.among(self._sent.records(_REMEMBERED)) for id in record.events}
        holds = (hold for hold in self._queue.holds(_REMEMBERED + 2 * terms.expire) if hold.held.announce)
        return (event for hold in holds for event in _events(hold, now, terms.expire) if event.id not in sent)

    def _unsent(self, terms: Approvals) -> list[Event]:
        now = self._ledger.clock()
        unsent = sorted((e for e in self._never_accepted(terms, now) if now - e.at < GIVE_UP_AFTER), key=lambda e: e.at)
        self._failing = {event.id: self._failing[event.id] for event in unsent if event.id in self._failing}
        return unsent

    def _send(
        self, events: list[Event], terms: Approvals, webhook: Webhook, signer: standardwebhooks.Webhook
    ) -> Iterator[str]:
        """Yields the id of each event that the receiver accepts."""
        started = time.time()
        due = [event for event in events if self._failing.get(event.id, _Failing(0, 0)).next_attempt <= started]
        for n, event in enumerate(due):
            if time.time() > min(started + _BATCH_TIME, self._closing_at):
                return
            body, now = self._body(event, terms, webhook), datetime.now(UTC)
            headers = {
                "webhook-id": event.id,
                "webhook-timestamp": str(int(now.timestamp())),
                "webhook-signature": signer.sign(event.id, now, body.decode()),
            }
            try:
                reply = post(webhook.url, body, headers, timeout=_REQUEST_TIMEOUT, patience=0)
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                # The error's text would hold the URL, which is often a credential.
                self._failed(due[n:], type(error).__name__, 0)
                return
            if reply.is_success:
                yield event.id
            elif reply.status_code in (429, 502, 503, 504):
                self._failed(due[n:], str(reply.status_code), retry_after(reply))
                return
            else:  # The receiver may object to this event alone, which must not hold up the others.
                self._failed([event], str(reply.status_code), 0)

    def _failed(self, events: list[Event], cause: str, asked_to_wait: float) -> None:
        """Try again after a quarter of the time that the failure has lasted, so that a short outage delays little."""
        now = time.time()
        log.warning("The approval webhook failed for call %s, and will be retried: %s.", events[0].hold.held.id, cause)
        for event in events:
            since = self._failing.get(event.id, _Failing(now, now)).since
            self._failing[event.id] = _Failing(since, now + max(min((now - since) / 4, 600), asked_to_wait, 0.5))

    def _body(self, event: Event, terms: Approvals, webhook: Webhook) -> bytes:
        [call] = held_calls(self._ledger, [event.hold], terms.expire)
        data = {name: getattr(call, name) for name in ("id", "agent", "tool", "rules")}
        data |= {"status": event.status, "link": terms.link(call.id)}
        if webhook.content:
            data |= {name: getattr(call, name) for name in ("args", "reason", "principal", "conversation", "attrs")}
            data["reviews"] = [asdict(review) for review in call.reviews]
        return orjson.dumps({"type": event.type, "timestamp": datetime.fromtimestamp(event.at, UTC), "data": data})


def _events(hold: Hold, now: float, lifetime: float) -> Iterator[Event]:
    """All that has happened to a held call so far."""
    held, reviewed = hold.held, False
    yield Event(held.id, "approval.requested", "waiting", held.at, hold)
    for record in hold.sequels:
        if isinstance(record, ReviewRecord) and record.status != "partial":
            reviewed = True
            yield Event(record.id, "approval.decided", record.status, record.at, hold)
        elif isinstance(record, AbandonedRecord | DecisionRecord) and not reviewed:
            status = "abandoned" if isinstance(record, AbandonedRecord) else "ran"
            yield Event(f"{held.id}-abandoned", "approval.abandoned", status, record.at, hold)
    status, expires = hold.status_at(now, lifetime)
    if status == "expired":
        yield Event(f"{held.id}-expired", "approval.expired", status, expires, hold)
