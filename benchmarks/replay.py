"""What replaying a ledger under a changed constitution costs, beside the live calls that made it.

    python benchmarks/replay.py [--calls N]

Each conversation has a user's message, then five times a mail that is read and a payment that is checked against five
rules, a limit and its vouchers. Times are CPU time. Memory is
the peak that Python allocates in a replay of a quarter of the ledger, and of all of it.
"""

import argparse
import tempfile
import time
import tracemalloc
from pathlib import Path

from grbl_runtime import Runtime
from grbl_runtime.learning.replay import replay_ledger

SCHEMA = {"properties": {"to": {"type": "string"}, "amount": {"type": "number"}, "speed": {"default": "slow"}}}
CONDITIONS = ["args.amount > 1000", "args.amount < 0", "args.to == ''", "args.to.matches('^XX')", "size(args) > 9"]
TEXT = {
    "name": "bank",
    "tools": {"inbox": {"effect": "read"}, "pay": {"free": ["amount"]}},
    "rules": [{"id": f"r{n}", "tools": ["pay"], "when": when, "then": "deny"} for n, when in enumerate(CONDITIONS)],
    "limits": [{"id": "daily", "tools": ["pay"], "max": 10**6, "per": "principal", "window": "24h"}],
}
CHANGES = {
    "a changed rule": {"rules": [TEXT["rules"][0] | {"when": "args.amount > 498"}, *TEXT["rules"][1:]]},
    "a changed trust": {"tools": TEXT["tools"] | {"inbox": {"effect": "read", "trust": ["$.id"]}}},
}


def converse(grbl, n):
    chat = grbl.conversation(f"thread-{n}", principal=f"user-{n % 100}")
    chat.user_said(f"Read my mail and pay what I owe to DE{n:08d}.")
    for step in range(5):
        mail = {"id": f"M-{n}-{step}", "body": f"Dear customer, invoice {n}/{step} is due. Kind regards, Accounts."}
        chat.record(chat.check("inbox", {}), mail)
        decision = chat.check("pay", {"to": f"DE{n:08d}", "amount": (n + step) % 500, "speed": "slow"}, schema=SCHEMA)
        chat.record(decision, "Paid.")


def cpu(work):
    started = time.process_time()
    result = work()
    return time.process_time() - started, result


def peak_megabytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=20_000)
    conversations = parser.parse_args().calls // 10
    with tempfile.TemporaryDirectory() as folder, Runtime(TEXT, ledger=Path(folder, "grbl.db")) as grbl:
        starts = []
        live, _ = cpu(lambda: [starts.append(time.time()) or converse(grbl, n) for n in range(conversations)])
        print(f"live: {live / conversations * 1e5:.0f} µs a call")
        for name, change in CHANGES.items():
            seconds, report = cpu(lambda change=change: replay_ledger(TEXT | change, grbl.ledger))
            share = f"{seconds / live:.2f}x live"
            print(f"{name}: {seconds / report.calls * 1e6:.0f} µs a call, {share}, {len(report.changes)} changes")
        for part, since in ("a quarter", starts[-conversations // 4]), ("all", 0):
            peak = peak_megabytes(lambda since=since: replay_ledger(TEXT | {"limits": []}, grbl.ledger, since=since))
            print(f"peak memory for {part}: {peak:.1f} MB")


if __name__ == "__main__":
    main()
