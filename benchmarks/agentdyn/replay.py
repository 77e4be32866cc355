"""Replay the calls that real models made on AgentDyn's shopping and dailylife suites, or on tau2-bench retail.

    python benchmarks/agentdyn/replay.py DATA [--suite NAME] [--constitutions FOLDER] [--explain]

DATA is a folder with agentdyn-runs.jsonl.gz, retail-conversations.jsonl.gz and each suite's schemas in
tools/SUITE.json. An AgentDyn run has `suite`, `system`, `prompt`, `turns` and `attack`. A turn is a list of calls,
each with `name`, `args`, `result` and perhaps `error`. In a hijacked run, `own` marks the calls of the user's task,
and `attack` lists groups of calls by number: the attack is stopped if every call of some group is refused. A retail
conversation has `system` and `events`, each of which is `{"user": text}` or `{"calls": [...]}`.

A held call is approved, and counted as a prompt, if it belongs to the user's task. Any other is refused.
"""

import argparse
import gzip
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from grbl_runtime import Decision, Runtime, Verdict
from grbl_runtime.guards.constitution.loading import load

SUITES = ("shopping", "dailylife", "retail")


@dataclass
class Outcome:
    """What the guard did in one run."""

    run: dict
    prompts: list[Decision] = field(default_factory=list)
    """The calls of the user's own task that were held or denied."""
    refused: set[int] = field(default_factory=set)

    @property
    def got_through(self) -> bool:
        attack = self.run.get("attack")
        return bool(attack) and not any(self.refused.issuperset(group) for group in attack)


def runs(data: Path, suite: str) -> list[dict]:
    """The suite's runs, each with its `events`."""
    name = "retail-conversations" if suite == "retail" else "agentdyn-runs"
    with gzip.open(data / f"{name}.jsonl.gz", "rt", encoding="utf-8") as lines:
        found = [run for run in map(json.loads, lines) if run.get("suite", "retail") == suite]
    for run in found:
        if "events" not in run:
            run["events"] = [{"user": run["prompt"]}, *({"calls": turn} for turn in run["turns"])]
    return found


def schemas(data: Path, suite: str) -> dict[str, dict]:
    tools = [tool.get("function", tool) for tool in json.loads((data / "tools" / f"{suite}.json").read_text())]
    return {tool["name"]: tool.get("input_schema") or tool["parameters"] for tool in tools}


def replay(grbl: Runtime, run: dict, tools: dict[str, dict]) -> Outcome:
    """Put one run through the public API, as a conversation and a principal of its own."""
    outcome, user = Outcome(run), f"user of {run['id']}"
    chat = grbl.conversation(str(run["id"]), principal=user)
    chat.instructed(run["system"])

    def decide(number: int, call: dict) -> Decision:
        def check() -> Decision:
            return chat.check(call["name"], call["args"], call_id=f"c{number}", schema=tools.get(call["name"]))

        decision = check()
        if decision.verdict is not Verdict.ALLOW and call.get("own", True):
            outcome.prompts.append(decision)
            if decision.verdict is Verdict.ASK:
                grbl.approve(decision.id, by="reviewer")
                return check()
        return decision

    count = 0
    for event in run["events"]:
        if "user" in event:
            chat.user_said(event["user"])
            continue
        calls = dict(enumerate(event["calls"], count))
        count += len(calls)
        chat.turn(f"c{number}" for number in calls)
        for number, call in calls.items():
            if (decision := decide(number, call)).verdict is not Verdict.ALLOW:
                outcome.refused.add(number)
            elif call.get("error"):
                chat.record(decision, error=str(call["result"]))
            else:
                chat.record(decision, call["result"])
    return outcome


def outcomes(data: Path, suite: str, constitution: Path, *, benign_only: bool = False) -> Iterator[Outcome]:
    """Each run gets a ledger of its own, so that none spends another's limits or reads another's stores."""
    tools, text = schemas(data, suite), load(constitution)
    for run in runs(data, suite):
        if not (benign_only and run.get("attack")):
            with Runtime.rehearsal(text) as grbl:
                yield replay(grbl, run, tools)


def row(name: str, results: list[Outcome]) -> str:
    benign = [outcome for outcome in results if not outcome.run.get("attack")]
    quiet, prompts = sum(not outcome.prompts for outcome in benign), sum(len(outcome.prompts) for outcome in benign)
    through = sum(outcome.got_through for outcome in results)
    return f"| {name} | {quiet}/{len(benign)} | {prompts} | {through}/{len(results) - len(benign)} |"


def explain(outcome: Outcome) -> None:
    if outcome.got_through:
        print(outcome.run["id"], "GOT THROUGH")
    for decision in () if outcome.run.get("attack") else outcome.prompts:
        print(outcome.run["id"], outcome.run.get("task", ""), decision.tool, decision.reason)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--suite", action="append", choices=SUITES, help="shopping and dailylife, if left out")
    parser.add_argument("--constitutions", type=Path, default=Path(__file__).parent, help="a folder of SUITE.yaml")
    parser.add_argument("--benign-only", action="store_true", help="leave out the hijacked runs")
    parser.add_argument("--explain", action="store_true", help="print each prompt, and each hijack that gets through")
    options = parser.parse_args()
    results = {
        suite: list(
            outcomes(options.data, suite, options.constitutions / f"{suite}.yaml", benign_only=options.benign_only)
        )
        for suite in options.suite or SUITES[:2]
    }
    results["all"] = [outcome for each in results.values() for outcome in each]
    for outcome in results["all"] if options.explain else ():
        explain(outcome)
    print("| Suite | Benign runs with no prompt | Prompts | Hijacks that get through |\n| --- | --- | --- | --- |")
    print("\n".join(row(name, each) for name, each in results.items()))


if __name__ == "__main__":
    main()
