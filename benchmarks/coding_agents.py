"""How often the coding preset asks, and what one `grbl hook` costs.

python benchmarks/coding_agents.py asks LOG...   # each a JSON list of Claude Code's PreToolUse events
python benchmarks/coding_agents.py cost
"""

import json
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from grbl_runtime import Runtime
from grbl_runtime.adapters.coding import PRESET
from grbl_runtime.adapters.coding.hooks import Hooks
from grbl_runtime.adapters.coding.installing import GRBL
from grbl_runtime.adapters.coding.protocol import arguments, read_event

ROUNDS = 9
SOURCE = Path(json.__file__).read_text()[:6000]


def asks(logs):
    """The logs hold no prompts, so no host counts as named. A held call counts as approved, since it did run."""
    calls, stopped = 0, Counter()
    for log in logs:
        events = json.loads(Path(log).read_text())
        project = events[0]["cwd"]
        home = re.match(r"/(?:home|Users)/[^/]+|C:\\Users\\[^\\]+", events[0]["transcript_path"])[0]
        with Runtime.rehearsal(PRESET) as grbl:
            for event in events:
                attrs = {"project": project, "cwd": event["cwd"], "home": home}
                chat, tool = grbl.conversation(log, attrs=attrs), event["tool_name"]
                chat.saw("whatever the client shows its model")
                decision = chat.imported_call(tool, arguments(tool, event["tool_input"]))
                calls += 1
                if decision.findings:
                    stopped[decision.rules[0]] += 1
                    print(decision.observed, decision.rules[0], tool, json.dumps(decision.args)[:110])
    print(f"{stopped.total()} of {calls} calls ({stopped.total() / calls:.1%}) in {len(logs)} logs: {dict(stopped)}")


def event(name, session, n, folder):
    call = {"tool_name": "Bash", "tool_input": {"command": f"git diff src/m{n}.py | head -50"}, "tool_use_id": f"c{n}"}
    return {"hook_event_name": name, "session_id": session, "cwd": folder, "tool_response": f"{n} {SOURCE}", **call}


def cpu(command, given=""):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, input=given, text=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def cost():
    with tempfile.TemporaryDirectory() as folder:
        text, ledger = shutil.copy(PRESET, folder), f"{folder}/grbl.db"
        with Runtime(text, ledger=ledger) as grbl:
            hooks = Hooks(grbl, folder, "codex", None)
            for n in range(499):
                for name in ("PreToolUse", "PostToolUse"):
                    hooks.respond(read_event(event(name, "long", n, folder)))
        hook = [*GRBL, "hook", "codex", "-c", text, "-l", ledger, "--timeout", "60"]
        times = {}
        for n in range(500, 500 + ROUNDS):
            times.setdefault("import", []).append(cpu([sys.executable, "-c", "from grbl_runtime import Runtime"]))
            for label, session in (("first", f"new {n}"), ("500th", "long")):
                for name in ("PreToolUse", "PostToolUse"):
                    given = json.dumps(event(name, session, n, folder))
                    times.setdefault(f"{label} {name}", []).append(cpu(hook, given))
    for label, seconds in times.items():
        ratio = statistics.median(each / bare for each, bare in zip(seconds, times["import"], strict=True))
        print(f"{label:20} {statistics.median(seconds) * 1000:5.0f} ms of CPU, {ratio:.2f}x the import")


if __name__ == "__main__":
    asks(sys.argv[2:]) if sys.argv[1] == "asks" else cost()
