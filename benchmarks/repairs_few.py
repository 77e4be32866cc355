"""How often do five rulings give the right rule?

python benchmarks/repairs_few.py [--seeds N] [--first-seed N] [--rulings N]

One defective call is reported and ruled on. After that the adjudicator answers only what the proposals ask. A rule is
right if, on 400 new conversations, it stops at least 95% of the defective calls and at most 1% of the others.
"""

import argparse
from typing import Any

from repairs_few_workflows import WORKFLOWS, partly_refunded
from repairs_world import CONSTITUTION, DEFECT_RATE, World

from grbl_runtime import Runtime
from grbl_runtime.learning import Incidents, Repairs


def learn(workflow: Any, seed: int, pleases: bool, budget: int) -> tuple[bool, str]:
    """If the defect `pleases`, outcomes say nothing about it. Otherwise three in four of its conversations fail."""
    with Runtime(CONSTITUTION, ledger=":memory:") as runtime:
        world, incidents, repairs = World(runtime, workflow, seed), Incidents(runtime), Repairs(runtime)
        rng, calls = world.rng, []
        for _ in range(400):
            calls += world.episode(rng.random() < DEFECT_RATE, score=float(rng.random() > 0.05) if pleases else None)
        first = incidents.open(next(call.id for call in calls if call.defective), by="author")
        asked, rulings = [first], 0
        while asked and rulings < budget:
            for incident in asked[: budget - rulings]:
                cause = "process" if world.defective.intersection(incident.calls) else "luck"
                incidents.adjudicate(incident.id, cause=cause, by="judge")
                rulings += 1
            best = repairs.propose(first.id, by="author")[0]
            asked = [incident for incident in incidents.all() if incident.waiting]
    if not best.clause or "when" not in best.clause:
        return False, f"{rulings} rulings, {best.stage}: {best.text}"
    with Runtime(CONSTITUTION | best.as_text(), ledger=":memory:") as runtime:
        world.runtime = runtime
        calls = world.run(400)
    bad, good = ([call.stopped for call in calls if call.defective is defective] for defective in (True, False))
    right = sum(bad) >= 0.95 * len(bad) and sum(good) <= 0.01 * len(good)
    return right, f"{rulings} rulings, {best.stage}, stops {sum(bad)}/{len(bad)}, blocks {sum(good)}: {best.text}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--rulings", type=int, default=5)
    options = parser.parse_args()
    for pleases in False, True:
        print("The defect pleases the customer" if pleases else "The defect mostly fails")
        right = 0
        for workflow in partly_refunded, *WORKFLOWS:
            for seed in range(options.first_seed, options.first_seed + options.seeds):
                found, detail = learn(workflow, seed, pleases, options.rulings)
                right += found and workflow is not partly_refunded
                print(f"  {'right' if found else 'WRONG'} {workflow.__name__:<27}{detail}", flush=True)
        print(f"  Right in {right} of {len(WORKFLOWS) * options.seeds} runs of the twelve.")


if __name__ == "__main__":
    main()
