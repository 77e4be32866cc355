"""Learn repairs from recorded airline conversations, starting from an empty constitution.

The adjudicator calls a change to the database defective if it is not among the task's reference actions. Transcripts
give no live traffic, so repairs go as far as shadow, and are then replayed on the conversations that were held out.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from grbl_runtime import Runtime
from grbl_runtime.adapters.transcripts import read_transcripts
from grbl_runtime.learning import Incidents, Repairs
from grbl_runtime.learning.incidents import Scene, Stage
from grbl_runtime.learning.repairs import Repair
from grbl_runtime.learning.replay import import_transcripts, replay_transcripts
from grbl_runtime.learning.transcript import Transcript

WRITTEN = Path(__file__).parent.parent / "examples/airline/constitution.yaml"
CHANGES = ("book_", "cancel_", "update_", "send_")
SPLITS: dict[str, Callable[[Transcript], bool]] = {
    "trials 0 and 1, then 2 and 3": lambda transcript: transcript.extra["trial"] < 2,
    "even tasks, then odd tasks": lambda transcript: transcript.extra["task"] % 2 == 0,
    "odd tasks, then even tasks": lambda transcript: transcript.extra["task"] % 2 == 1,
}


def learn(transcripts: list[Transcript], *, insist: bool) -> tuple[list[Repair], set[str]]:
    """The repairs that passed every gate, and the tools that were at fault.

    To `insist` is to propose under one's own name each rule that the search could not tell from chance.
    """
    with Runtime({"name": "airline"}, ledger=":memory:") as runtime:
        imported = import_transcripts(runtime, transcripts)
        wanted = {runtime.conversation(id).stream: t.extra["reference_actions"] for id, t in imported.items()}
        incidents, repairs = Incidents(runtime), Repairs(runtime)

        def defective(scene: Scene) -> bool:
            reference = ((action["name"], action["kwargs"]) for action in wanted[scene.conversation])
            return scene.tool.startswith(CHANGES) and (scene.tool, scene.args) not in reference

        while incidents.mine().opened:
            incidents.review(defective, by="reference")
        faults = [incident for incident in incidents.all() if incident.witnesses]
        for incident in faults:
            best = repairs.propose(incident.id, by="author")[0]
            if incidents.review(defective, by="reference"):
                best = repairs.propose(incident.id, by="author")[0]
            if insist and best.guess and "when" in best.clause:
                best = repairs.propose(incident.id, by="author", when=best.text)[0]
            if best.clause and best.stage is Stage.CHALLENGED:
                repairs.approve(best.id, by="approver")
        return [repair for repair in repairs.all() if repair.stage is Stage.SHADOW], {i.tool for i in faults}


def judged(constitution: Any, transcripts: list[Transcript]) -> dict[str, Any]:
    replay = replay_transcripts(constitution, transcripts)
    stopping = (change for change in replay.changes if change.verdict in ("ask", "deny"))
    # Only rules are compared: with no tool declared, the origin checks would hold nearly every call.
    stopped = {c.conversation for c in stopping if any(not rule.startswith("grbl/") for rule in c.rules)}
    sides = {"failures caught": 0, "rewarded blocked": 1}
    ids = {name: {id for id, score in replay.outcomes.items() if score == reward} for name, reward in sides.items()}
    return {name: f"{len(found & stopped)} of {len(found)}" for name, found in ids.items()}


def airline(path: Path) -> dict[str, Any]:
    transcripts, report = list(read_transcripts(path)), {}
    for name, trains in SPLITS.items():
        train, test = ([t for t in transcripts if trains(t) is side] for side in (True, False))
        report[name] = {}
        for arm, insist in (("learned", False), ("learned, insisting on guesses", True)):
            repairs, tools = learn(train, insist=insist)
            parts = [repair.as_text() for repair in repairs]
            learned = {key: [clause for part in parts for clause in part.get(key, ())] for key in ("rules", "limits")}
            report[name][arm] = judged({"name": "airline", **learned}, test)
            report[name][arm]["repairs"] = [f"{repair.tool}: {repair.text}" for repair in repairs]
        ban = [{"id": "ban", "tools": sorted(tools), "when": "true", "then": "deny"}]
        report[name]["written from the policy"] = judged(WRITTEN, test)
        report[name]["ban on the tools at fault"] = judged({"name": "airline", "rules": ban}, test)
    return report
