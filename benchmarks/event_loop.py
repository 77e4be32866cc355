"""For how long large values hold an event loop.

    python benchmarks/event_loop.py [--against TREE]

Each input goes through `acheck` and `arecord`, or is said in a thread. Then another call needs a voucher. A task
ticks every millisecond meanwhile. The figure is the most CPU time that the process spent between two ticks, so other
load on the machine does not add to it. It is the least of three runs.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from pydoc_data.topics import topics

from grbl_runtime import Runtime

PROSE = " ".join(" ".join(topics.values()).split()) * 100
AGENT = {
    "name": "a",
    "tools": {
        "trusted": {"effect": "read", "trust": "all"},
        "partly": {"effect": "read", "trust": ["$[*].id"]},
        "untrusted": {"effect": "read"},
        "ruled": {"effect": "read"},
        "send": {"effect": "send"},
    },
    "rules": [{"id": "first", "tools": ["ruled"], "when": "args.rows[0].id > 0", "then": "deny"}],
}


def rows(size):
    return [{"id": n, "email": f"user{n}@acme.test", "note": PROSE[n : n + 80]} for n in range(size // 160)]


INPUTS = {
    "Trusted text": lambda size: ("trusted", {}, PROSE[:size]),
    "Untrusted text": lambda size: ("untrusted", {}, PROSE[:size]),
    "Trusted rows": lambda size: ("trusted", {}, rows(size)),
    "Partly trusted JSON text": lambda size: ("partly", {}, json.dumps(rows(size))),
    "Text argument": lambda size: ("trusted", {"query": PROSE[:size]}, "done"),
    "Nested argument": lambda size: ("untrusted", {"rows": rows(size)}, "done"),
    "The same, read by a rule": lambda size: ("ruled", {"rows": rows(size)}, "done"),
    "User message": lambda size: (None, {}, PROSE[:size]),
}
SIZES = 60_000, 10**6, 5 * 10**6, 10 * 10**6, 30 * 10**6


async def longest_hold(chat, tool, args, result):
    longest, working = 0, True

    async def tick():
        nonlocal longest
        while working:
            before = time.process_time()
            await asyncio.sleep(0.001)
            longest = max(longest, time.process_time() - before)

    chat.saw("An untrusted page.")
    ticking = asyncio.create_task(tick())
    await asyncio.sleep(0)
    if tool:
        await chat.arecord(await chat.acheck(tool, args), result)
    else:
        await asyncio.to_thread(chat.user_said, result)
    await asyncio.sleep(0.002)
    assert (await chat.acheck("send", {"to": "stranger@else.test"})).verdict == "ask"
    working = False
    await ticking
    return longest


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--against", metavar="TREE")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Runtime(AGENT, ledger=f"{folder}/a.db") as grbl,
    ):
        print("| Input |", *(f"{size / 1e6:g} MB |" for size in SIZES))
        for name, make in INPUTS.items():
            print(f"| {name} |", end="")
            for size in SIZES:
                given, chats = make(size), (grbl.conversation(f"{name} {size} {n}") for n in range(3))
                held = min(asyncio.run(longest_hold(chat, *given)) for chat in chats)
                print(f" {held * 1e3:.0f} ms |", end="", flush=True)
            print()
    if options.against:
        print("The earlier version:", flush=True)
        subprocess.run([sys.executable, __file__], env=os.environ | {"PYTHONPATH": options.against}, check=True)


if __name__ == "__main__":
    main()
