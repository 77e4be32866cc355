"""A simulated year under retention: the size of the database and of the process, and whether the seals still verify.

    python benchmarks/year.py [--conversations 10] [--against TREE]

Each day has that many conversations of ten calls under a daily limit, a short seal, and one run of the maintenance
jobs, with `retention: {conversations: 30d, archive: 30d}`. TREE is a checkout of a version with no retention, which
erases by age each month instead. SQLite and Linux only.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

from grbl_runtime import Runtime
from grbl_runtime.ledger.checkpoints import short_seal
from grbl_runtime.ledger.erasing import erase, plan_erasure
from grbl_runtime.ledger.seals import seal
from grbl_runtime.ledger.verifying import verify

DAY = 86_400
RETAINS = find_spec("grbl_runtime.maintenance") is not None
SHOP = {
    "name": "shop",
    "tools": {"lookup": {"effect": "read", "trust": "all"}, "refund": {"effect": "write", "trust": "all"}},
    "limits": [{"id": "daily", "tools": ["refund"], "max": 10**6, "per": "global", "window": "1d"}],
} | ({"retention": {"conversations": "30d", "archive": "30d"}} if RETAINS else {})


def converse(grbl, name):
    chat = grbl.conversation(name, principal=f"customer of {name}")
    chat.user_said(f"Please refund what I ordered in {name}.")
    for n in range(10):
        decision = chat.check("refund" if n % 5 == 4 else "lookup", {"order": f"A{n}"})
        assert decision.verdict == "allow"
        chat.record(decision, {"order": f"A{n}", "status": "delivered", "total": 19.99})


def megabytes(*files):
    return sum(file.stat().st_size for file in files) / 1e6


def simulate(folder, conversations):
    ahead, real = 0, time.time_ns
    with patch("time.time_ns", lambda: real() + ahead * 10**9):  # Record ids follow the simulated clock too.
        grbl, seals = Runtime(SHOP, ledger=folder / "grbl.db", clock=lambda: time.time_ns() / 1e9), []
        for day in range(1, 366):
            for n in range(conversations):
                converse(grbl, f"day {day} number {n}")
            ahead += DAY
            if RETAINS:
                from grbl_runtime.maintenance import maintain

                assert not any(report.error for report in maintain(grbl))
            elif day % 30 == 0:
                erase(grbl.ledger, plan_erasure(grbl.ledger, older_than=30 * DAY), by="operator", scrub=False)
            latest = short_seal(grbl.ledger)
            if day == 20:
                seals += seal(grbl.ledger), latest
            if day % 73 == 0:
                memory = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6
                sizes = f"database {megabytes(folder / 'grbl.db'):5.2f} MB, process {memory:4.0f} MB"
                print(f"day {day:>3}: {sizes}, archives {megabytes(*folder.glob('*.archive/*')):4.1f} MB", flush=True)
        found = [verify(grbl.ledger, sealed) for sealed in (seals[0], latest)][-1]
        print(f"{found.records:,} records verify against the full seal of day 20 and the short seal of day 365.")
        if RETAINS:
            from grbl_runtime.ledger.archiving import verify_with_archives

            found = verify_with_archives(grbl.ledger, folder / "grbl.db.archive", seals[1])
            print(f"With the archives, {found.records:,} verify against the short seal of day 20.")
        grbl.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--conversations", type=int, default=10)
    parser.add_argument("--against", metavar="TREE")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        simulate(Path(folder), options.conversations)
    if options.against:
        print("The earlier version:", flush=True)
        command = [sys.executable, __file__, "--conversations", str(options.conversations)]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": options.against}, check=True)


if __name__ == "__main__":
    main()
