"""Posting JSON to a service that the user named."""

from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache

import httpx
import tenacity

_tls = cache(httpx.create_ssl_context)


def post(url: str, body: bytes, headers: Mapping[str, str], *, timeout: float, patience: float) -> httpx.Response:
    """The last reply, or the last httpx error. Redirects are not followed.

    Connection failures and the statuses 408, 429 and 5xx are retried for up to `patience` seconds, never sooner than
    Retry-After asks.
    """
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(httpx.TransportError)
        | tenacity.retry_if_result(lambda reply: reply.status_code in (408, 429) or reply.is_server_error),
        wait=_wait,
        stop=tenacity.stop_after_attempt(6) | tenacity.stop_before_delay(patience),
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )
    headers = {"content-type": "application/json", **headers}
    return retrying(httpx.post, url, content=body, headers=headers, timeout=timeout, verify=_tls())


def retry_after(reply: httpx.Response) -> float:
    """How many seconds the service asks us to wait before trying again."""
    asked: str = reply.headers.get("retry-after", "0").strip()
    try:
        if asked.isdecimal():
            return float(asked)
        return max(0, (parsedate_to_datetime(asked) - datetime.now(UTC)).total_seconds())
    except (ValueError, TypeError):
        return 0


def _wait(state: tenacity.RetryCallState) -> float:
    backoff = tenacity.wait_random_exponential(0.5, 20)(state)
    return backoff if state.outcome is None or state.outcome.failed else backoff + retry_after(state.outcome.result())
