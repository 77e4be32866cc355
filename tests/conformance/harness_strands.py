"""Strands Agents, with its sessions kept in files. It is not in requirements.lock, so its scenarios may be skipped."""

import json
import shutil
from importlib.util import find_spec

import pytest
from conformance.harness import Call, Harness, Outcome, Script

if find_spec("strands"):
    from conformance.scripted_strands import Scripted, as_tools
    from strands import Agent
    from strands.session import SnapshotSessionManager
    from strands.storage import LocalFileStorage

    from grbl_runtime.adapters.strands import GrblHooks


class Strands(Harness):
    title = "Strands"
    modes = ("stream",)

    def __init__(self, *args, **kwargs):
        pytest.importorskip("strands", reason="`.ci/strands` installs it")
        super().__init__(*args, **kwargs)
        models = {name: Scripted(script, name) for name, script in (self.models or {}).items()}
        self.hooks = GrblHooks(self.grbl, identify=self.identify, models=models)

    def build(self, script, *more, thread=None, **options):
        session = thread and SnapshotSessionManager(thread, storage=LocalFileStorage(str(self.folder / thread)))
        tools = [*as_tools(self.tools), *more]
        return Agent(Scripted(script), tools=tools, hooks=[self.hooks], session_manager=session, **options)

    def run(self, text, script, *, thread="thread"):
        return self._drive(self.build(script, thread=thread), text)

    def resume(self, answers, script, *, thread="thread"):
        shutil.rmtree(session := self.folder / thread)
        shutil.copytree(self.folder / f"{thread}.paused", session)
        waiting = json.loads((self.folder / f"{thread}.json").read_text())
        responses = [{"interruptId": waiting[id], "response": answer} for id, answer in answers.items()]
        return self._drive(self.build(script, thread=thread), [{"interruptResponse": it} for it in responses], False)

    def run_summarised(self, text, summary, script):
        agent = self.build(script, thread="thread")
        agent.messages[:] = [{"role": "user", "content": [{"text": summary}]}]  # As its summarising manager does.
        return self._drive(agent, text)

    def run_delegating(self, text, brief, script, *, before=()):
        task = self.build(script, callback_handler=None).as_tool(name="task", description="Delegate.")
        outer = Script(*before, [Call("task", {"input": brief}, "task-1")], "done")
        return self._drive(self.build(outer, task, thread="thread"), text)

    def _drive(self, agent, given, keep=True):
        streamed, thread = [], agent.session_id

        def hear(data=None, event=None, message=None, **_):
            streamed.append(data or str(event or (message or {}).get("content")))

        agent.callback_handler = hear
        result = agent(given)
        waiting = {interrupt.reason["id"]: interrupt.id for interrupt in result.interrupts or ()}
        if waiting and keep:
            shutil.copytree(self.folder / thread, self.folder / f"{thread}.paused")
            (self.folder / f"{thread}.json").write_text(json.dumps(waiting))
        return Outcome(None if waiting else str(result).strip(), list(waiting), streamed)


HARNESSES = [Strands]
