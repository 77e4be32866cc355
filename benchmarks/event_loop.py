"""For how long large values hold an event loop.

    python benchmarks/event_loop.py [--against TREE]

Each input goes through `acheck` and `arecord`, and then another call in the same conversation needs a voucher. A task
ticks every millisecond meanwhile. The figure is the most CPU time that the process spent between two ticks, so other
load on the machine does not add to it. It is the least of three runs.
"""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
import time
from pydoc_data.topics import topics

from grbl_runtime import Runtime

PROSE = " ".join(" ".join(topics.values()).split()) * 100
TOOLS = {"trusted": {"effect": "read", "trust": "all"}, "untrusted": {"effect": "read"}, "send": {"effect": "send"}}


def rows(count):
    return [{"id": n, "email": f"user{n}@acme.test", "note": PROSE[n : n + 80]} for n in range(count)]


INPUTS = {
    "60 KB of trusted text": ("trusted", {}, PROSE[:60_000]),
    "60 KB of trusted rows": ("trusted", {}, rows(300)),
    "1 MB of trusted text": ("trusted", {}, PROSE[:1_000_000]),
    "1 MB of trusted rows": ("trusted", {}, rows(7500)),
    "5 MB of trusted text": ("trusted", {}, PROSE[:5_000_000]),
    "5 MB of untrusted text": ("untrusted", {}, PROSE[:5_000_000]),
    "30 MB of trusted text": ("trusted", {}, PROSE[:30_000_000]),
    "1 MB of arguments": ("trusted", {"text": PROSE[:1_000_000]}, "done"),
}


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
    await chat.arecord(await chat.acheck(tool, args), result)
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
        Runtime({"name": "a", "tools": TOOLS}, ledger=f"{folder}/a.db") as grbl,
    ):
        for name, given in INPUTS.items():
            held = min(asyncio.run(longest_hold(grbl.conversation(f"{name} {n}"), *given)) for n in range(3))
            print(f"{name:<24}{held * 1e3:>7.0f} ms", flush=True)
    if options.against:
        print("The earlier version:", flush=True)
        subprocess.run([sys.executable, __file__], env=os.environ | {"PYTHONPATH": options.against}, check=True)


if __name__ == "__main__":
    main()
