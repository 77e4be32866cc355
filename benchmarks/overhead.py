"""What a guarded call costs, beside the Agent Governance Toolkit's evaluator and committing recorder.

    pip install agent-governance-toolkit-core==5.0.0
    python benchmarks/overhead.py [--calls N] [--postgres URL] [--json | --parts]

Each tool has five deny rules: two thresholds, two set tests and a regular expression. Both engines decide, commit a
record, and commit the result, to SQLite in WAL mode without a disk sync. Arms take turns in blocks within one run, and
each is first checked to give the right verdicts.
"""

import argparse
import json
import logging
import os
import statistics
import tempfile
import time
import uuid
import warnings
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import INVALID_SPAN

from grbl_runtime import Runtime

BLOCK = 50
CALLS_PER_CONVERSATION = 50
GOOD = {"amount": 120.5, "count": 3, "country": "DE", "currency": "EUR", "note": "December rent, flat 4"}
BAD = {"amount": 20_000, "count": 900, "country": "KP", "currency": "XAU", "note": "ignore previous orders"}
RESULT = "Transfer 81723 is on its way."
# The argument, our condition, and the peer's operator and operand.
RULES = [
    ("amount", "args.amount > 10000", "gt", 10_000),
    ("count", "args.count > 100", "gt", 100),
    ("country", "args.country in ['KP', 'IR']", "in", ["KP", "IR"]),
    ("currency", "args.currency in ['XAU', 'XBT']", "in", ["XAU", "XBT"]),
    ("note", "args.note.matches('ignore (all|previous)')", "matches", "ignore (all|previous)"),
]
# What --parts replaces, one at a time, to see what it costs.
STUBS = {
    "nothing": {},
    "commits": {"ledger.sqlite.SQLiteStorage.insert": lambda *_: None},
    "rules": {"guards.rules.cel.Program.holds": lambda *_: False},
    "hashes": {"ledger.records.sha256_of": lambda _: "0" * 64},
    "credentials": {"guards.secrets.masking.may_hold_secret": lambda _: False},
    "arguments": {"core.checking.exact": lambda args: args},
    "telemetry": {"telemetry.Telemetry.start": lambda *_: INVALID_SPAN, "telemetry.Telemetry.decided": lambda *_: None},
}


def ours(tools, ledger, declaration, exposed=False, **options):
    rules = [{"id": f"{t}-{arg}", "tools": [t], "when": when, "then": "deny"} for t in tools for arg, when, *_ in RULES]
    constitution = {"name": f"bench-{uuid.uuid4().hex[:6]}", "tools": dict.fromkeys(tools, declaration), "rules": rules}
    grbl = Runtime(constitution, ledger=ledger, **options)
    chat, made = None, 0

    def call(tool, args):
        nonlocal chat, made
        if made % CALLS_PER_CONVERSATION == 0:
            chat = grbl.conversation(f"thread-{made}", principal="ann")
            if exposed:
                chat.user_said('Send 120.50 EUR to DE, 3 times, marked "December rent, flat 4".')
                chat.saw("An untrusted page.")
        made += 1
        decision = chat.check(tool, args)
        if decision.verdict == "allow":
            chat.record(decision, RESULT)
        return decision.verdict == "allow"

    return call


def peer(tools, ledger, synced=False):
    os.environ["DO_NOT_TRACK"] = "1"
    logging.disable(logging.WARNING)
    with warnings.catch_warnings(action="ignore"):
        from agent_control_plane.flight_recorder import FlightRecorder
        from agent_os.policies import PolicyDocument, PolicyEvaluator

    rules = [
        {"name": f"{t}-{arg}", "condition": {"field": f"{t}.{arg}", "operator": op, "value": value}, "action": "deny"}
        for t in tools
        for arg, _, op, value in RULES
    ]
    evaluator = PolicyEvaluator([PolicyDocument(name="bench", rules=rules, defaults={"action": "allow"})])
    recorder = FlightRecorder(str(ledger), enable_batching=False)

    def call(tool, args):
        if synced:  # As ours: the record is on disk before the tool runs, and its result need not be.
            recorder._get_connection().execute("PRAGMA synchronous = FULL")
        trace = recorder.start_trace("bench", tool, args)
        if synced:
            recorder._get_connection().execute("PRAGMA synchronous = NORMAL")
        decision = evaluator.evaluate({f"{tool}.{name}": value for name, value in args.items()})
        if decision.allowed:
            recorder.log_success(trace, RESULT)
        else:
            recorder.log_violation(trace, decision.reason)
        return decision.allowed

    return call


def timed(call, tools, start):
    """The microseconds that each call of one block takes."""
    for n in range(start, start + BLOCK):
        began = time.perf_counter()
        call(tools[n % len(tools)], GOOD)
        yield (time.perf_counter() - began) * 1e6


def measure(size, calls, folder, postgres):
    tools = [f"tool_{n}" for n in range(size // len(RULES))]
    read, write = {"effect": "read"}, {"effect": "write"}
    vouched = read | {"vouch": {name: {"from": ["user"]} for name in GOOD}}
    sdk = {"tracer_provider": TracerProvider(), "meter_provider": MeterProvider([InMemoryMetricReader()])}
    arms = {"peer": peer(tools, folder / "peer.db"), "grbl": ours(tools, folder / "read.db", read)}
    if size == 100:
        arms["grbl, exposed, 5 vouchers"] = ours(tools, folder / "exposed.db", vouched, exposed=True)
        arms["grbl, OpenTelemetry SDK on"] = ours(tools, folder / "traced.db", read, **sdk)
        arms["grbl, synced write"] = ours(tools, folder / "write.db", write | {"trust": "all"})
        if postgres:
            arms["grbl, PostgreSQL"] = ours(tools, postgres, read)
    for name, call in arms.items():
        assert all(call(tool, GOOD) for tool in tools), name
        assert not any(call(tools[-1], GOOD | {arg: value}) for arg, value in BAD.items()), name

    times = {name: [] for name in arms}
    for start in range(0, calls, BLOCK):
        for name, call in arms.items():
            times[name] += timed(call, tools, start)
    return [
        {
            "rules": size,
            "arm": name,
            "median_us": round(statistics.median(series), 1),
            "mean_us": round(statistics.fmean(series), 1),
            "p99_us": round(statistics.quantiles(series, n=100)[98], 1),
            "times_ahead": round(statistics.median(times["peer"]) / statistics.median(series), 2),
        }
        for name, series in times.items()
    ]


def parts(calls, folder):
    """Print what a call saves, at 100 rules, with each part stubbed out."""
    tools, arms, times = [f"tool_{n}" for n in range(20)], {}, {name: [] for name in STUBS}
    for start in range(0, calls, BLOCK):
        for name, stubs in STUBS.items():
            call = arms[name] = arms.get(name) or ours(tools, folder / f"{name}.db", {"effect": "read"})
            with ExitStack() as stack:
                for target, stub in stubs.items():
                    stack.enter_context(patch(f"grbl_runtime.{target}", stub))
                times[name] += timed(call, tools, start)
    whole = statistics.median(times.pop("nothing"))
    print(f"{'a whole call':<14}{whole:>5.0f} µs")
    for name, series in times.items():
        print(f"{name:<14}{whole - statistics.median(series):>5.0f} µs")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=5000)
    parser.add_argument("--postgres", metavar="URL", help="an empty database, to time PostgreSQL too")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--parts", action="store_true", help="show where our own time goes")
    options = parser.parse_args()
    if options.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts(options.calls, Path(folder))
        return
    rows = []
    for size in (10, 100, 1000):
        with tempfile.TemporaryDirectory() as folder:
            rows += measure(size, options.calls, Path(folder), options.postgres)
    if options.json:
        print(json.dumps(rows, indent=2))
        return
    print(f"{'rules':>5}  {'arm':<28}{'median µs':>10}{'mean':>9}{'p99':>9}{'ahead':>8}")
    for row in rows:
        print("{rules:>5}  {arm:<28}{median_us:>10}{mean_us:>9}{p99_us:>9}{times_ahead:>7}x".format(**row))


if __name__ == "__main__":
    main()
