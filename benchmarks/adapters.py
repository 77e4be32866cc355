"""Time each adapter against its bare framework: python benchmarks/adapters.py [NAME ...]

A run is one user message, `--steps` tool calls by a scripted model that takes no time, and an answer. The arms take
turns run by run, and the medians are reported. CPU time leaves out waiting, so the synced path is given by the clock.

Each file in adapter_arms/ has ARMS, a mapping from a name to `build(grbl, tool, steps, asynchronous)`. That returns a
function (or coroutine function) which makes one run in a new conversation, bare if `grbl` is None. Its PEERS,
if any, map the same names to `build(tool, steps, asynchronous)`: the framework's own way of doing part of the job.
"""

import argparse
import asyncio
import inspect
import runpy
import tempfile
import time
from pathlib import Path
from statistics import median

from grbl_runtime import Runtime

CONSTITUTION = {"name": "bench", "prompt": "trusted"}
PADDING = [""]


def lookup(order: int) -> str:
    """Look an order up."""
    return f"Order {order} has shipped.{PADDING[0]}"


async def alookup(order: int) -> str:
    """Look an order up."""
    return lookup(order)


alookup.__name__ = "lookup"


def constitution(effect):
    rules = [
        {"id": f"rule-{n}", "tools": ["lookup"], "when": f"args.order == {-n - 1}", "then": "deny"} for n in range(10)
    ]
    return CONSTITUTION | {"tools": {"lookup": {"effect": effect, "trust": "all"}}, "rules": rules}


def compare(arms, runs):
    """Each arm's median CPU time and clock time per run."""
    samples = [[] for _ in arms]
    with asyncio.Runner() as loop:
        for n in range(runs + 5):
            for arm, times in zip(arms, samples, strict=True):
                cpu, clock = time.process_time(), time.perf_counter()
                if inspect.iscoroutine(result := arm()):
                    loop.run(result)
                if n >= 5:
                    times.append((time.process_time() - cpu, time.perf_counter() - clock))
    return [tuple(map(median, zip(*times, strict=True))) for times in samples]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="the adapters to time (default: all)")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--runs", type=int, default=60)
    parser.add_argument("--result-bytes", type=int, default=0, help="pad each result by this much")
    options = parser.parse_args()
    PADDING[0] = " It went by road." * (options.result_bytes // 17)
    files = sorted(Path(__file__).with_name("adapter_arms").glob("*.py"))
    modules = [runpy.run_path(str(file)) for file in files]
    builders = {name: build for module in modules for name, build in module["ARMS"].items()}
    peers = {name: build for module in modules for name, build in module.get("PEERS", {}).items()}
    if unknown := set(options.names) - builders.keys():
        parser.error(f"there is no {min(unknown)}. Choose from: {', '.join(builders)}")

    print("| Adapter | Mode | Bare, CPU per step | Read, CPU | Synced, CPU | Synced, clock | Own middleware, CPU |")
    print("| --- " * 7 + "|")
    for name in options.names or builders:
        for asynchronous in (False, True):
            tool = alookup if asynchronous else lookup
            with (
                tempfile.TemporaryDirectory() as folder,
                Runtime(constitution("read"), ledger=Path(folder, "read.db")) as reading,
                Runtime(constitution("write"), ledger=Path(folder, "write.db")) as writing,
            ):
                arms = [builders[name](grbl, tool, options.steps, asynchronous) for grbl in (None, reading, writing)]
                arms += [peers[name](tool, options.steps, asynchronous)] if name in peers else []
                bare, read, synced, *peer = compare(arms, options.runs)
                checked = sum(1 for _ in reading.ledger.find(kind="result"))
            if checked != (options.runs + 5) * options.steps:
                raise SystemExit(f"{name} recorded {checked} results, so it did not guard every call.")

            def against(guarded, base):
                return f"{guarded / base:.2f}x (+{(guarded - base) / options.steps * 1e3:.2f} ms)"

            cells = [against(read[0], bare[0]), against(synced[0], bare[0]), against(synced[1], bare[1])]
            cells.append(against(peer[0][0], bare[0]) if peer else "")
            mode = "async" if asynchronous else "sync"
            print(f"| {name} | {mode} | {bare[0] / options.steps * 1e3:.3f} ms | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
