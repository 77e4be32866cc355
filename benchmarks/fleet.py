"""Synced calls a second from many threads and processes, beside an earlier version and the peer of overhead.py.

    python benchmarks/fleet.py [--against TREE] [--postgres URL] [--peer] [--seconds 1.5] [--rounds 2]

A call is a checked `send` and its result. Each thread has its own conversations. In the hot case every call is charged
to one global limit, and a second run shows that exactly the limit is admitted. TREE is a checkout of another version.
Arms take turns, each in a fresh interpreter on a fresh ledger. CPU is the callers' own, without the server's.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from contextlib import contextmanager
from itertools import product
from pathlib import Path

FORK = multiprocessing.get_context("fork")
SHAPES = {"1x64": (1, 64), "8x8": (8, 8)}
RATION = 150


def guarded(location, hot):
    import overhead

    from grbl_runtime import LedgerError, Runtime

    limits = [
        {"id": "hot", "tools": ["pay"], "max": 10**9, "per": "global", "window": "24h"},
        {"id": "ration", "tools": ["ration"], "max": RATION, "per": "global", "window": "24h"},
    ]
    rules = [{"id": name, "when": when, "then": "deny"} for name, when, *_ in overhead.RULES]
    tools = {name: {"effect": "send", "trust": "all"} for name in ("pay", "ration")}
    grbl = Runtime({"name": "fleet", "tools": tools, "rules": rules, "limits": limits if hot else []}, ledger=location)

    def caller():
        chat, made = None, 0

        def call(tool="pay"):
            nonlocal chat, made
            if made % overhead.CALLS_PER_CONVERSATION == 0:
                chat = grbl.conversation(uuid.uuid4().hex, principal="ann")
            made += 1
            try:
                if (decision := chat.check(tool, overhead.GOOD)).verdict == "allow":
                    chat.record(decision, overhead.RESULT)
            except LedgerError:
                return None
            return decision.verdict == "allow"

        return call

    caller()()
    grbl.ledger.close()  # Each process opens connections of its own.
    return caller


def peer(location):
    import overhead

    call = overhead.peer(["pay"], location, synced=True)

    def attempt():
        try:
            return call("pay", overhead.GOOD)
        except Exception:
            return None

    return lambda: attempt


def in_parallel(work, warm_up, processes, threads):
    """What `work()` returns in each thread, and the CPU seconds of them all."""
    results, barrier = FORK.SimpleQueue(), FORK.Barrier(processes)

    def process():
        found, start = [], threading.Barrier(threads + 1)
        pool = [threading.Thread(target=lambda: (start.wait(), found.append(work()))) for _ in range(threads)]
        for thread in pool:
            thread.start()
        warm_up()  # A process's first call connects and compiles.
        barrier.wait()
        cpu = time.process_time()
        start.wait()
        for thread in pool:
            thread.join()
        results.put((found, time.process_time() - cpu))

    children = [FORK.Process(target=process) for _ in range(processes)]
    for child in children:
        child.start()
    found, cpu = zip(*(results.get() for _ in children), strict=True)
    for child in children:
        child.join()
    return [each for some in found for each in some], sum(cpu)


def measure(location, shape, case, seconds):
    caller = peer(location) if case == "peer" else guarded(location, case == "hot")

    def work():
        call, times, failed = caller(), [], 0
        began = now = time.monotonic()
        while now < began + seconds:
            failed += call() is None
            times.append(time.monotonic() - now)
            now += times[-1]
        return len(times) - failed, failed, max(times), began, now

    found, cpu = in_parallel(work, caller(), *SHAPES[shape])
    done, failed, slowest, began, ended = zip(*found, strict=True)
    figures = {
        "calls/s": sum(done) / (max(ended) - min(began)),
        "CPU µs": cpu / sum(done) * 1e6,
        "slowest ms": max(slowest) * 1e3,
        "least share": min(done) / statistics.mean(done),
        "failed": sum(failed),
    }
    if case == "hot":
        admitted, _ = in_parallel(lambda: sum(bool(caller()("ration")) for _ in range(3)), caller(), *SHAPES[shape])
        figures["over limit"] = sum(admitted) - RATION
    return figures


@contextmanager
def fresh_ledger(postgres):
    with tempfile.TemporaryDirectory() as folder:
        if not postgres:
            yield f"{folder}/fleet.db", folder
            return
        import psycopg

        with psycopg.connect(postgres, autocommit=True) as db:
            db.execute(f"CREATE SCHEMA {(schema := f'fleet_{uuid.uuid4().hex}')}")
            try:
                yield f"{postgres}{'&' if '?' in postgres else '?'}options=-csearch_path%3D{schema}", folder
            finally:
                db.execute(f"DROP SCHEMA {schema} CASCADE")


def run_arm(tree, postgres, shape, case, seconds):
    with fresh_ledger(postgres) as (location, folder):
        path = os.pathsep.join(filter(None, [str(tree), os.environ.get("PYTHONPATH")]))
        command = [sys.executable, __file__, "--seconds", str(seconds), "--arm", location, shape, case]
        env = os.environ | {"PYTHONPATH": path, "XDG_CONFIG_HOME": folder}
        return json.loads(subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--against", metavar="TREE", type=Path)
    parser.add_argument("--postgres", metavar="URL", help="a server with fsync on, to time PostgreSQL too")
    parser.add_argument("--peer", action="store_true")
    parser.add_argument("--only", default="", help="only the rows whose name holds this")
    parser.add_argument("--seconds", type=float, default=1.5)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--arm", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.arm:
        print(json.dumps(measure(*options.arm, options.seconds)))
        return
    databases = {"SQLite": None} | ({"PostgreSQL": options.postgres} if options.postgres else {})
    for database, shape, case in product(databases, SHAPES, ("separate", "hot")):
        if options.only not in (title := f"{database} {shape} {case}"):
            continue
        arms = {"this": (Path(__file__).parents[1], case)}
        if options.against:
            arms["earlier"] = options.against, case
        if options.peer and (database, case) == ("SQLite", "separate"):
            arms["peer"] = Path(__file__).parents[1], "peer"
        runs = {name: [] for name in arms}
        for _, (name, (tree, work)) in product(range(options.rounds), arms.items()):
            runs[name].append(run_arm(tree, databases[database], shape, work, options.seconds))
        means = {name: {key: statistics.mean(run[key] for run in r) for key in r[0]} for name, r in runs.items()}
        for name, figures in means.items():
            shown = "  ".join(f"{key} {value:{'.2f' if 'share' in key else ',.0f'}}" for key, value in figures.items())
            ahead = f"  (this is {means['this']['calls/s'] / figures['calls/s']:.2f}x)" if name != "this" else ""
            print(f"{title:<25}{name:<8}{shown}{ahead}", flush=True)


if __name__ == "__main__":
    main()
