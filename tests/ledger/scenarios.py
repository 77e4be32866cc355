"""Scenarios that fork, kill or limit processes. Each runs in an interpreter of its own, and prints what it saw.

python tests/ledger/scenarios.py NAME LEDGER [NUMBER]
"""

import json
import multiprocessing
import os
import random
import resource
import signal
import sys
import tempfile
import threading
from collections import Counter
from pathlib import Path

from grbl_runtime import LedgerError, Runtime
from grbl_runtime.ledger import Ledger
from grbl_runtime.ledger.checkpoints import short_seal
from grbl_runtime.ledger.verifying import verify

FORK = multiprocessing.get_context("fork")
BANK = {
    "name": "bank",
    "tools": {"pay": {"free": "all"}, "ration": {"free": "all"}, "wire": {"free": "all"}, "look": {"effect": "read"}},
    "rules": [{"id": "wires", "tools": ["wire"], "when": "true", "then": "ask"}],
    "limits": [
        {"id": "all", "tools": ["pay"], "max": 10**9, "per": "global"},
        {"id": "few", "tools": ["ration"], "max": 25, "per": "global"},
    ],
}


def in_children(work, count):
    """What `work(n)` returns in each of `count` forked processes that start together."""
    results, barrier = FORK.SimpleQueue(), FORK.Barrier(count)

    def child(n):
        barrier.wait()
        results.put(work(n))

    children = [FORK.Process(target=child, args=(n,), daemon=True) for n in range(count)]
    for process in children:
        process.start()
    for process in children:
        process.join()
        assert process.exitcode == 0
    return [results.get() for _ in children]


def call(grbl, conversation, tool="pay", run=lambda decision: None):
    chat = grbl.conversation(conversation)
    decision = chat.check(tool, {"to": "DE02"})
    if decision.verdict == "allow":
        run(decision)
        chat.record(decision, "")
    return str(decision.verdict)


def races(location):
    """Eight processes create one ledger. Eight more, forked after start-up, race for a limit and an approval."""

    def first_start(n):
        with Runtime(BANK, ledger=location) as grbl:
            return grbl.conversation("shared").stream

    Ledger(":memory:").close()  # Import once, and not in each child.
    streams = set(in_children(first_start, 8))
    with Runtime(BANK, ledger=location) as grbl:
        grbl.approve(grbl.conversation("shared").check("wire", {"to": "DE02"}).id, by="bob")
        wires = in_children(lambda n: call(grbl, "shared", "wire"), 8)
        rations = in_children(lambda n: [call(grbl, f"own-{n}", "ration") for _ in range(8)], 8)
        in_children(lambda n: grbl.conversation("shared").saw("a web page"), 1)
        verify(grbl.ledger)
        return {
            "keys": len(streams),
            "wires": Counter(wires),
            "rations": Counter(verdict for verdicts in rations for verdict in verdicts),
            "exposed": grbl.conversation("shared").exposed,
        }


def forks(location, times=12):
    """Fork while other threads write and read. The children go on writing after the parent has let go of the ledger."""
    grbl, stop, made = Runtime(BANK, ledger=location), threading.Event(), []
    for _ in range(20):
        made.append(call(grbl, "parent"))

    def write(n):
        while not stop.is_set():
            made.append(call(grbl, f"thread-{n}"))

    def read():
        while not stop.is_set():
            verify(grbl.ledger)

    def child(n):
        for _ in range(2):
            call(grbl, f"child-{n}")
        resume.wait()
        call(grbl, f"child-{n}")
        grbl.close()

    errors, resume = [], FORK.Event()
    threading.excepthook = lambda failure: errors.append(repr(failure.exc_value))
    threads = [threading.Thread(target=read), *(threading.Thread(target=write, args=(n,)) for n in range(3))]
    half_read = grbl.ledger.stream(grbl.conversation("parent").stream)
    next(half_read)
    for thread in threads:
        thread.start()
    children = [FORK.Process(target=child, args=(n,), daemon=True) for n in range(times)]
    for process in children:
        process.start()
    stop.set()
    for thread in threads:
        thread.join()
    rest = len(list(half_read))
    grbl.close()
    resume.set()
    for process in children:
        process.join()
    with Ledger(location) as ledger:
        verify(ledger)
        lost = len(made) + 3 * times - len(list(ledger.find(kind="result")))
    return {"errors": errors, "exits": sorted({process.exitcode for process in children}), "lost": lost, "rest": rest}


def patterns(location, times=12):
    """Fork while other threads match patterns, which RE2 does under locks of its own."""
    when = "args.text.matches('(a|b)*a(a|b){12}c') || holds(args.text, ['personal'])"
    grbl = Runtime({"name": "bank", "rules": [{"id": "words", "when": when, "then": "warn"}]}, ledger=location)
    stop = threading.Event()

    def check(name, size):
        text = "".join(random.choices("ab tokensk-@.1", k=size))
        assert grbl.conversation(name).check("look", {"text": text}).verdict == "allow"

    def work(n):
        while not stop.is_set():
            check(f"thread-{n}", 20_000)

    def child(n):
        signal.alarm(20)
        check(f"child-{n}", 2000)

    threads = [threading.Thread(target=work, args=(n,)) for n in range(3)]
    for thread in threads:
        thread.start()
    children = [FORK.Process(target=child, args=(n,), daemon=True) for n in range(times)]
    for process in children:
        process.start()
    stop.set()
    for each in (*threads, *children):
        each.join()
    grbl.close()
    return Counter(process.exitcode for process in children)


def kills(location, times=12):
    """SIGKILL busy workers. Each tool notes its capsule's id outside the ledger, as its effect."""
    rng, (effects, effect) = random.Random(0), os.pipe()
    with Runtime(BANK, ledger=location) as grbl:
        call(grbl, "first")
        seals = [short_seal(grbl.ledger)]

    def work(grbl, name):
        while True:
            for tool in ("pay", "look"):
                call(grbl, name, tool, lambda decision: os.write(effect, f"{decision.id}\n".encode()))

    def worker(n):
        grbl = Runtime(BANK, ledger=location)
        threading.Thread(target=work, args=(grbl, f"shared-{n // 6}")).start()
        work(grbl, f"own-{n}")

    ran, workers, killed, exits = [], [], 0, set()
    with os.fdopen(effects, "rb", buffering=0) as pipe:
        while killed < times:
            while len(workers) < min(3, times - killed):
                workers.append(FORK.Process(target=worker, args=(killed + len(workers),), daemon=True))
                workers[-1].start()
            ran += [pipe.read(2**16) for _ in range(rng.randrange(2, 30))]
            workers[0].join(rng.random() / 200)  # Let them get anywhere in their next calls.
            everyone = rng.random() < 0.25 or killed + len(workers) >= times  # Then the next start has to recover.
            victims = list(workers) if everyone else [rng.choice(workers)]
            for victim in victims:
                os.kill(victim.pid, signal.SIGKILL)
            for victim in victims:
                victim.join()
                workers.remove(victim)
                exits.add(victim.exitcode)
            killed += len(victims)
            if everyone:
                with Ledger(location) as ledger:
                    verify(ledger, seals[-1])
                    seals.append(short_seal(ledger))
        os.close(effect)
        ran = b"".join([*ran, pipe.readall()]).decode().split()

    with Ledger(location) as ledger:
        records = verify(ledger, seals[-1]).records
        everything = list(ledger.streams("bank/"))
    allowed = {r.id: r.tool for r in everything if r.kind == "decision" and r.verdict == "allow"}
    charged = {record.decision for record in everything if record.kind == "charge"}
    return {
        "killed": killed,
        "exits": sorted(exits),
        "records": records,
        "ran": len(ran),
        "ran without a capsule": len(set(ran) - allowed.keys()),
        "half committed": len(charged ^ {id for id, tool in allowed.items() if tool == "pay"}),
    }


def attempt(grbl):
    try:
        return call(grbl, "thread")
    except LedgerError as error:
        return str(error)


def full_disk(location):
    """The kernel refuses to let any file grow."""
    with Runtime(BANK, ledger=location) as grbl:
        seen, limits = [attempt(grbl)], resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
        seen += attempt(grbl), attempt(grbl)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        seen.append(attempt(grbl))
        return {"seen": seen, "records": verify(grbl.ledger).records}


def read_only(location):
    """The ledger's file is made read-only, and then writable again."""
    with Runtime(BANK, ledger=location) as warm:  # Import everything while it can still be read.
        call(warm, "thread")
        verify(warm.ledger)
    if os.geteuid() == 0:
        os.seteuid(65534)  # Root may write to anything.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "grbl.db")
        with Runtime(BANK, ledger=path) as grbl:
            seen = [attempt(grbl)]
        path.chmod(0o400)
        with Runtime(BANK, ledger=path) as grbl:
            seen += attempt(grbl), attempt(grbl)
            verify(grbl.ledger)
            path.chmod(0o600)
            seen.append(attempt(grbl))
            return {"seen": seen, "records": verify(grbl.ledger).records}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](sys.argv[2], *map(int, sys.argv[3:]))))
