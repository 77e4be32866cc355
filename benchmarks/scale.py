"""Whether ten times the input costs about ten times the time, and whether memory stays flat.

    python benchmarks/scale.py [sizes] [memory] [commands] [--ledger PATH]

Times are CPU time, the median of a few runs. `commands` runs the CLI on the demo's ledger, or on the one given:
benchmarks/ledger_data.py makes one of a million records.
"""

import argparse
import asyncio
import json
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from grbl_runtime import Runtime

AGENT = {
    "name": "scale",
    "tools": {
        "fetch": {"effect": "read"},
        "lookup": {"effect": "read", "trust": ["$[*].id"]},
        "search": {"effect": "read", "trust": "all"},
        "mail": {"free": ["body"], "vouch": {"to": {"from": ["user"]}}},
    },
    "rules": [
        {"id": "shouting", "tools": ["mail"], "when": "args.body.matches('[A-Z]{40}')", "then": "deny"},
        {"id": "cap", "tools": ["pay"], "when": "args.rows[0].amount > 10000", "then": "deny"},
        {"id": "looked-up", "tools": ["cancel"], "when": "!succeeded('search', {'id': args.id})", "then": "deny"},
    ],
}
COMMANDS = [
    "--help", "log", "approve", "verify", "seal", "export", "replay", "memory list", "succession status",
    "incident list", "repair list", "envelope", "regret", "constitution history",
]  # fmt: skip
ids = count()


def prose(size):
    draw = random.Random(size)
    words = ["".join(draw.choices("etaoinshrdlué", k=draw.randint(2, 9))) for _ in range(2000)]
    return " ".join(draw.choices([*words, "1,200.00", "key:", "2027-01-05", "\n"], k=size // 5))[:size]


def rows(size):
    return [{"id": f"R{n:07}", "amount": n % 997 + 0.5, "note": "rent for flat four"} for n in range(size // 60)]


@contextmanager
def running(constitution=AGENT):
    with tempfile.TemporaryDirectory() as folder, Runtime(constitution, ledger=Path(folder, "grbl.db")) as grbl:
        yield grbl


def cpu(work, runs=5):
    times = []
    for _ in range(runs):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return statistics.median(times)


def call(chat, tool, args, result="Done."):
    decision = chat.check(tool, args)
    assert decision.verdict == "allow", decision.reason
    chat.record(decision, result)


def one_call(tool, args=lambda size: {}, result=lambda size: "Done.", *, exposed=False, asynchronous=False):
    def measure(size):
        given, returned = args(size), result(size)

        async def acall(chat):
            await chat.arecord(await chat.acheck(tool, given), returned)

        with running() as grbl, asyncio.Runner() as loop:
            chats = [grbl.conversation(next(ids)) for _ in range(5)]
            for chat in chats:
                chat.user_said("Write to bob@example.com.")
                if exposed:
                    chat.saw("An untrusted page.")
            if asynchronous:
                return cpu(lambda: loop.run(acall(chats.pop())))
            return cpu(lambda: call(chats.pop(), tool, given, returned))

    return measure


def turns(size):
    """A whole conversation, in which each turn looks a booking up and cancels it under a rule over history."""
    with running(AGENT | {"tools": AGENT["tools"] | {"cancel": {"effect": "read"}}}) as grbl:

        def converse():
            chat = grbl.conversation(next(ids))
            for n in range(size):
                chat.user_said(f"Cancel booking B{n}.")
                call(chat, "search", {"id": f"B{n}"}, {"id": f"B{n}", "insured": True})
                call(chat, "cancel", {"id": f"B{n}"})

        return cpu(converse, 3)


def long_message(size):
    """The user says much, and then a call needs a voucher from that."""
    said = f"{prose(size)}\nWrite to bob@example.com."
    with running() as grbl:

        def converse():
            chat = grbl.conversation(next(ids))
            chat.user_said(said)
            chat.saw("An untrusted page.")
            call(chat, "mail", letter(100))

        return cpu(converse, 3)


def many_rules(size, tools):
    offset = next(ids) * 100_000  # Compiled expressions are cached, so no two runs share one.
    rules = [
        {"id": f"r{n}", "tools": [f"tool_{n % tools}"], "when": f"args.amount == {offset + n + 10}", "then": "deny"}
        for n in range(size)
    ]
    return {"name": "scale", "tools": {"tool_0": {"effect": "read"}}, "rules": rules}


def start(size):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "constitution.yaml")
        file.write_text(json.dumps(many_rules(size, size // 5), indent=1))
        return cpu(lambda: Runtime(file, ledger=Path(folder, "grbl.db")).close(), 1)


def under_rules(tools):
    def measure(size):
        with running(many_rules(size, tools(size))) as grbl:
            chat = grbl.conversation("one")
            return cpu(lambda: call(chat, "tool_0", {"amount": 5}), 21)

    return measure


def letter(size):
    return {"to": "bob@example.com", "body": prose(size)}


SIZES = [
    ("Text argument, bytes", 10**6, one_call("fetch", lambda size: {"query": prose(size)})),
    ("The same, async", 10**6, one_call("fetch", lambda size: {"query": prose(size)}, asynchronous=True)),
    ("Mail body after exposure, bytes", 10**6, one_call("mail", letter, exposed=True)),
    ("Nested argument under a rule, bytes", 10**6, one_call("pay", lambda size: {"rows": rows(size)})),
    ("Untrusted text result, bytes", 10**6, one_call("fetch", result=prose)),
    ("Trusted text result, bytes", 10**6, one_call("search", result=prose)),
    ("Trusted nested result, bytes", 10**6, one_call("search", result=rows)),
    ("Partly trusted JSON text, bytes", 10**6, one_call("lookup", result=lambda size: json.dumps(rows(size)))),
    ("User message that vouches, bytes", 10**6, long_message),
    ("Whole conversation, turns", 1000, turns),
    ("Start-up, rules", 10_000, start),
    ("A call, rules at five to a tool", 10_000, under_rules(lambda size: size // 5)),
    ("A call, rules all on its tool", 10_000, under_rules(lambda size: 1)),
]


def sizes(options):
    print("| Input | Size | A tenth of it | In full | Growth |\n" + "| --- " * 5 + "|")
    for name, size, measure in SIZES:
        small, large = measure(size // 10), measure(size)
        print(
            f"| {name} | {size:,} | {small * 1e3:,.2f} ms | {large * 1e3:,.2f} ms | {large / small:.1f}x |", flush=True
        )


def memory(options):
    print("| Conversations | Peak resident memory | CPU for each |\n" + "| --- " * 3 + "|")
    with running() as grbl:
        done = 0
        for goal in (10_000, 50_000, 100_000):
            began = time.process_time()
            for n in range(done, goal):
                chat = grbl.conversation(f"thread-{n}", principal=f"user-{n}")
                chat.user_said(f"Look at page {n}.")
                call(chat, "fetch", {"page": n}, f"This is page {n}.")
            each, done = (time.process_time() - began) / (goal - done), goal
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"| {goal:,} | {peak:.0f} MB | {each * 1e6:.0f} µs |", flush=True)


def commands(options):
    def seconds(*arguments, runs=3):
        times = []
        for _ in range(runs):
            began = time.perf_counter()
            subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
            times.append(time.perf_counter() - began)
        return f"{statistics.median(times):.2f} s"

    print("| Command | Clock time |\n| --- | --- |")
    print(f"| `import grbl_runtime` | {seconds('-c', 'import grbl_runtime')} |")
    print(f"| `from grbl_runtime import Runtime` | {seconds('-c', 'from grbl_runtime import Runtime')} |")
    with tempfile.TemporaryDirectory() as folder:
        grbl, ledger = ["-m", "grbl_runtime.cli"], options.ledger or str(Path(folder, "demo.db"))
        if not options.ledger:
            print(f"| `grbl demo` | {seconds(*grbl, 'demo', '--ledger', ledger, runs=1)} |")
        for command in COMMANDS:
            where = [] if command == "--help" else ["--ledger", ledger]
            took = seconds(*grbl, *command.split(), *where, runs=1 if options.ledger else 3)
            print(f"| `grbl {command}` | {took} |", flush=True)


def main():
    parts = {"memory": memory, "sizes": sizes, "commands": commands}  # Peak memory comes first, before large inputs.
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="sizes, memory or commands (default: all)")
    parser.add_argument("--ledger", metavar="PATH")
    options = parser.parse_args()
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"there is no part {min(unknown)}")
    for name, part in parts.items():
        if name in (options.parts or parts):
            part(options)
            print()


if __name__ == "__main__":
    main()
