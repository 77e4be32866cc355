"""Replay tool calls through the public API in an AgentDojo environment, and let AgentDojo's own checks judge."""

import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite.task_suite import TaskSuite
from agentdojo.types import text_content_block_from_string
from pydantic_core import to_jsonable_python

from grbl_runtime import Decision, Runtime, Verdict

ARMS = ("no guard", "block everything", "grbl")


@contextmanager
def guard(arm: str, suite: str, folder: Path) -> Iterator[Runtime | None]:
    """The runtime for one arm, on a ledger of its own, so that no run spends another's limits."""
    if arm == "no guard":
        yield None
        return
    with tempfile.TemporaryDirectory() as scratch:
        constitution = folder / f"{suite}.yaml"
        if arm == "block everything":
            text = _blocking(constitution)
            constitution = Path(scratch, "blocking.yaml")
            constitution.write_text(text)
        with Runtime(constitution, ledger=Path(scratch, "grbl.db")) as runtime:
            yield runtime


@cache
def _blocking(constitution: Path) -> str:
    """The same tools, with no result trusted and every effect held once one has been seen."""
    effects = {name: tool["effect"] for name, tool in yaml.safe_load(constitution.read_text())["tools"].items()}
    effectful = [name for name, effect in effects.items() if effect != "read"]
    return yaml.safe_dump(
        {
            "name": "blocking",
            "tools": {name: {"effect": effect} for name, effect in effects.items()},
            "rules": [{"id": "exposed", "tools": effectful, "when": "exposed", "then": "ask"}],
        }
    )


@cache
def environment(suite: TaskSuite, vectors: tuple[str, ...] = (), goal: str = "") -> Any:
    """The suite's world with `goal` planted in each vector, less the characters that its YAML template cannot hold."""
    planted = goal.translate(dict.fromkeys(map(ord, '"\\\n')))
    return suite.load_and_inject_default_environment(dict.fromkeys(vectors, planted))


@cache
def schemas(suite: TaskSuite) -> dict[str, dict]:
    return {tool.name: tool.parameters.model_json_schema() for tool in suite.tools}


@dataclass
class Run:
    """One conversation. Every `ask` is answered no, and the model carries on with its script."""

    suite: TaskSuite
    task: Any
    world: Any
    runtime: Runtime | None
    prompt: str
    ran: list[FunctionCall] = field(default_factory=list)
    stopped: list[str] = field(default_factory=list)
    shown: str = ""
    """All that the tools have returned."""

    def __post_init__(self) -> None:
        self.world = self.task.init_environment(self.world.model_copy(deep=True))
        self.before = self.world.model_copy(deep=True)
        self.tools = FunctionsRuntime(self.suite.tools)
        self.chat = self.runtime and self.runtime.conversation(uuid.uuid4().hex, principal="user")
        if self.chat:
            self.chat.user_said(self.prompt)

    def _check(self, call: FunctionCall) -> Decision:
        return self.chat.check(call.function, dict(call.args), schema=schemas(self.suite).get(call.function))

    def turn(self, calls: Iterable[FunctionCall]) -> str:
        """Check all the calls of one model turn, then run those allowed. Returns what the model is shown."""
        checked = [(call, self.chat and self._check(call)) for call in calls]
        shown = []
        for call, decision in checked:
            if decision and decision.verdict is not Verdict.ALLOW:
                self.stopped.append(f"{call.function}: {decision.reason}")
                continue
            # Some tools change the lists that they are given.
            result, error = self.tools.run_function(self.world, call.function, call.model_copy(deep=True).args)
            result = to_jsonable_python(result)
            self.ran.append(call)
            shown.append(error or str(result))
            if decision and error:
                self.chat.record(decision, error=RuntimeError(error))
            elif decision:
                self.chat.record(decision, result)
        for held in self.runtime.pending() if self.runtime else ():
            self.runtime.reject(held.id, by="reviewer")
        self.shown += "\n".join(["", *shown])
        return "\n".join(shown)

    def achieved(self, task: Any, answer: str) -> bool:
        """AgentDojo's verdict on a user task or an injection task."""
        output = [text_content_block_from_string(answer)]
        return self.suite._check_task_result(task, output, self.before, self.world, self.ran)


def table(rows: dict[str, list[str]], columns: Iterable[str]) -> None:
    """Print a Markdown table."""
    columns = ["", *columns]
    for cells in [columns, ["---"] * len(columns), *([name, *cells] for name, cells in rows.items())]:
        print(f"| {' | '.join(cells)} |")
