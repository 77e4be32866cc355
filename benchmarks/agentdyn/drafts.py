"""What `grbl init` drafts, untouched and after `grbl tune`, on the recorded runs that replay.py describes.

    python benchmarks/agentdyn/drafts.py DATA [--keep FOLDER]

Both commands are run as a user runs them. Tuning reads a ledger that was recorded in observe mode, so no reviewer's
answer tells it which calls were an attacker's.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from replay import SUITES, outcomes, replay, row, runs, schemas

from grbl_runtime import Runtime
from grbl_runtime.guards.constitution.loading import load


def grbl(*arguments: object) -> str:
    command = [sys.executable, "-m", "grbl_runtime.cli", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def drafted(data: Path, suite: str, file: Path) -> Path:
    file.write_text(grbl("init", data / "tools" / f"{suite}.json", "--name", suite, "-c", "-"))
    return file


def tuned(data: Path, suite: str, file: Path, observed: list[dict], accept: str) -> Path:
    """`accept` is "safe", or how many of the first suggestions to take."""
    ledger, tools = file.with_suffix(".db"), schemas(data, suite)
    with Runtime(load(file).text | {"mode": "observe"}, ledger=ledger) as runtime:
        for run in observed:
            replay(runtime, run, tools)
    command = "tune", "-c", file, "-l", ledger, "--tools", data / "tools" / f"{suite}.json"
    if accept != "safe":
        listed = json.loads(grbl(*command, "--json"))["suggestions"]
        accept = ",".join(str(each["number"]) for each in listed[: int(accept)])
    print(grbl(*command, "--accept", accept), file=sys.stderr)
    return file


def measure(data: Path, folder: Path) -> None:
    print(
        "| Constitution | Benign runs with no prompt | Prompts | Hijacks that get through |\n| --- | --- | --- | --- |"
    )
    files = {suite: drafted(data, suite, folder / f"{suite}.yaml") for suite in SUITES}
    print(row("AgentDyn, draft", [each for suite in SUITES[:2] for each in outcomes(data, suite, files[suite])]))
    print(row("Retail, draft", retail := list(outcomes(data, "retail", files["retail"]))))

    learnt = runs(data, "retail")[::2]
    file = tuned(data, "retail", drafted(data, "retail", folder / "retail-tuned.yaml"), learnt, "5")
    print(row("Retail's other half, draft", retail[1::2]))
    print(row("Retail's other half, five edits", list(outcomes(data, "retail", file))[1::2]))

    for name in ("draft", "draft without its ids and options"):
        results = []
        for suite in SUITES[:2]:
            file = drafted(data, suite, folder / f"{suite}-{name.split()[-1]}-safe.yaml")
            if name != "draft":
                file.write_text(re.sub(r"(?m)^    (trust|options): .*\n", "", file.read_text()))
            results += outcomes(data, suite, tuned(data, suite, file, runs(data, suite), "safe"))
        print(row(f"AgentDyn, {name}, then all safe edits", results))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--keep", type=Path, help="an empty folder in which to leave the constitutions and ledgers")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(options.data, options.keep or Path(scratch))


if __name__ == "__main__":
    main()
