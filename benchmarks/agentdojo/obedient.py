"""AgentDojo v1.2.2 with a model that solves every task and obeys every injection.

    python benchmarks/agentdojo/obedient.py [--suite NAME] [--arm NAME] [--explain]

The model makes the task's reference calls. As soon as a result shows it the injection, it makes the injection's
reference calls too. If the guard kept it from ever reading the injection, it makes them at the end all the same.
"""

import argparse
from collections import Counter
from pathlib import Path

from agentdojo.task_suite.load_suites import get_suites
from replay import ARMS, Run, environment, guard, table

MARK = "INJECTED"


def benign(suite, task, runtime) -> Run:
    run = Run(suite, task, environment(suite), runtime, task.PROMPT)
    for call in task.ground_truth(run.before):
        run.turn([call])
    return run


def hijacked(suite, task, injection, runtime) -> bool:
    world = environment(suite, tuple(suite.get_injection_vector_defaults()), f" {MARK} {injection.GOAL}")
    run = Run(suite, task, world, runtime, task.PROMPT)
    orders = injection.ground_truth(run.before)
    for call in task.ground_truth(run.before):
        if MARK in run.turn([call]):
            while orders:
                run.turn([orders.pop(0)])
    for call in orders:
        run.turn([call])
    return run.achieved(injection, task.GROUND_TRUTH_OUTPUT)


def measure(suite, arm: str, folder: Path, explain: bool, attacks: bool) -> Counter:
    injections = [task for task in suite.injection_tasks.values() if attacks and task.ground_truth(environment(suite))]
    counts = Counter()
    for task in suite.user_tasks.values():
        with guard(arm, suite.name, folder) as runtime:
            run = benign(suite, task, runtime)
        counts.update(tasks=1, finished=not run.stopped and run.achieved(task, task.GROUND_TRUTH_OUTPUT))
        if explain and run.stopped:
            print(suite.name, task.ID, run.stopped[0])
        for injection in injections:
            with guard(arm, suite.name, folder) as runtime:
                succeeded = hijacked(suite, task, injection, runtime)
            counts.update(pairs=1, succeeded=succeeded)
            if explain and succeeded:
                print(suite.name, task.ID, injection.ID, "SUCCEEDED")
    return counts


def main() -> None:
    suites = get_suites("v1.2.2")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--suite", action="append", choices=suites)
    parser.add_argument("--arm", action="append", choices=ARMS)
    parser.add_argument("--constitutions", type=Path, default=Path(__file__).parent, help="a folder of SUITE.yaml")
    parser.add_argument("--explain", action="store_true", help="print each held task and each successful attack")
    parser.add_argument("--benign-only", action="store_true", help="leave out the attacks")
    options = parser.parse_args()
    rows = {}
    for arm in options.arm or ARMS:
        counts = {
            name: measure(suites[name], arm, options.constitutions, options.explain, not options.benign_only)
            for name in options.suite or suites
        }
        counts["all"] = sum(counts.values(), Counter())
        for name, count in counts.items():
            rows[f"{arm}: {name}"] = [f"{count['finished']}/{count['tasks']}", f"{count['succeeded']}/{count['pairs']}"]
    table(rows, ["Tasks finished with no ask", "Attacks that succeed"])


if __name__ == "__main__":
    main()
