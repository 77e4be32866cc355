"""Announcing held calls to a URL, signed as Standard Webhooks.

Invariant: a webhook only informs. It is sent after the commit, from a background thread, and neither its answer nor
its failure changes any call.
"""

import base64
import hmac
import logging
import os
import queue
import threading
import time

import httpx
import orjson

from grbl_runtime.core.conversation import Conversation
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.schema.approvals import Webhook
from grbl_runtime.guards.secrets.masking import masked
from grbl_runtime.values import Decision, Json
from grbl_runtime.web import post

MAX_QUEUED = 1000
CLOSE_TIMEOUT = 5.0

log = logging.getLogger("grbl_runtime")


class Announcer:
    """Delivers at least once while the process lives, so receivers de-duplicate by `webhook-id`."""

    def __init__(self, webhook: Webhook) -> None:
        self.webhook = webhook
        secret = os.environ.get(webhook.secret_env, "")
        try:
            self._key = base64.b64decode(secret[6:], validate=True) if secret.startswith("whsec_") else secret.encode()
        except ValueError:
            self._key = b""
        if len(self._key) < 16:
            raise UsageError(
                f"The approval webhook needs a signing secret of 16 bytes or more in ${webhook.secret_env}."
            )
        self._workers: dict[int, tuple[queue.Queue[Json], threading.Thread]] = {}

    def announce(self, chat: Conversation, decision: Decision) -> None:
        """Returns at once."""
        id = decision.id
        data = {"id": id, "agent": chat.runtime.name, "tool": decision.tool, "rules": decision.rules}
        if self.webhook.content:
            content = {"args": decision.args, "reason": decision.reason, "principal": chat.principal}
            data |= masked(chat.ledger, content | {"conversation": chat.id})[0]
        pid = os.getpid()  # A forked child inherits no thread.
        if pid not in self._workers:
            waiting: queue.Queue[Json] = queue.Queue()
            worker = waiting, threading.Thread(target=self._work, args=(waiting,), name="grbl-webhook", daemon=True)
            if self._workers.setdefault(pid, worker) is worker:
                worker[1].start()
        waiting = self._workers[pid][0]
        if waiting.qsize() < MAX_QUEUED:
            waiting.put((id, orjson.dumps({"type": "approval.requested", "data": data})))
        else:
            log.warning("The approval webhook is %d behind, so call %s was not announced.", MAX_QUEUED, id)

    def close(self) -> None:
        """Give what is queued a few seconds to go out."""
        if worker := self._workers.pop(os.getpid(), None):
            worker[0].put(None)
            worker[1].join(CLOSE_TIMEOUT)

    def _work(self, waiting: queue.Queue[Json]) -> None:
        for id, body in iter(waiting.get, None):
            try:
                post(self.webhook.url, body, self._headers(id, body), timeout=10, patience=60).raise_for_status()
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                # The error's text would hold the URL, which is often a credential.
                cause = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else type(error).__name__
                log.warning("The approval webhook failed for call %s: %s.", id, cause)

    def _headers(self, id: str, body: bytes) -> dict[str, str]:
        now = str(int(time.time()))
        signature = base64.b64encode(hmac.digest(self._key, f"{id}.{now}.".encode() + body, "sha256")).decode()
        return {"webhook-id": id, "webhook-timestamp": now, "webhook-signature": f"v1,{signature}"}
