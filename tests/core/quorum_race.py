"""Eight processes approve each held call at the same moment, and then try to run it. Seven of them are Bob.

python tests/core/quorum_race.py CONSTITUTION LEDGER
"""

import json
import multiprocessing
import sys
from contextlib import suppress

from grbl_runtime import ApprovalError, Runtime

FORK = multiprocessing.get_context("fork")
barrier, results = FORK.Barrier(8), FORK.Queue()


def race(grbl, name, calls):
    for call in calls:
        barrier.wait(30)
        with suppress(ApprovalError):
            grbl.approve(call.id, by=name)
        results.put((call.id, grbl.conversation(call.conversation).check(call.tool, call.args).verdict.value))


with Runtime(sys.argv[1], ledger=sys.argv[2]) as grbl:
    calls = grbl.pending()
    for name in ["bob"] * 7 + ["cy"]:
        FORK.Process(target=race, args=(grbl, name, calls), daemon=True).start()
    print(json.dumps([results.get(timeout=30) for _ in range(8 * len(calls))]))
