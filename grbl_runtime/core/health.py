"""What is measured each time that metrics are collected: the approval queue, the webhook and the ledger."""

from grbl_runtime.core.approvals import Approvals
from grbl_runtime.ledger import Ledger
from grbl_runtime.telemetry import Readers


def readers(ledger: Ledger, approvals: Approvals) -> Readers:
    """Gauges come from the ledger, so all of an agent's processes report the same. Counters are each one's own."""

    def longest_wait() -> float:
        now = ledger.clock()
        return now - min([now, *approvals.waiting_since()])

    return {
        "grbl.approvals.waiting": lambda: len(approvals.waiting_since()),
        "grbl.approvals.longest_wait": longest_wait,
        "grbl.webhooks.unsent": lambda: approvals.backlog()[0],
        "grbl.webhooks.dropped": lambda: approvals.backlog()[1],
        "grbl.ledger.commits": lambda: ledger.activity.commits,
        "grbl.ledger.wait": lambda: ledger.activity.seconds,
        "grbl.ledger.conflicts": lambda: ledger.activity.conflicts,
        "grbl.ledger.failures": lambda: ledger.activity.failures,
    }
