"""Google's Agent Development Kit, with its sessions kept in files."""

import re
import warnings
from typing import Any

from conformance.harness import Call, Harness, Outcome, Script
from conformance.world import once
from google.adk.agents import LlmAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.apps import App
from google.adk.events import Event, EventActions
from google.adk.events.event_actions import EventCompaction
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService, Session
from google.adk.tools import AgentTool, FunctionTool
from google.genai import types

from grbl_runtime.adapters.adk import GrblPlugin

as_tools = once(FunctionTool)


class Scripted(BaseLlm):
    """A Script as a model. Like Gemini, it gives its calls no ids. A reply may also hold ADK's own parts."""

    script: Any
    model: str = "scripted"
    requests: list = []  # noqa: RUF012

    async def generate_content_async(self, llm_request, stream=False):
        self.requests.append(llm_request)
        shown = [content.model_dump(exclude_none=True) for content in llm_request.contents]
        reply = self.script.reply(f"{llm_request.config.system_instruction} {shown}")
        for word in re.findall(r"\s*\S+", reply) if stream and isinstance(reply, str) else ():
            yield LlmResponse(content=types.ModelContent(word), partial=True)
        parts = [types.Part(text=reply)] if isinstance(reply, str) else reply
        parts = [types.Part.from_function_call(name=p.name, args=p.args) if isinstance(p, Call) else p for p in parts]
        usage = types.GenerateContentResponseUsageMetadata(prompt_token_count=70, candidates_token_count=3)
        yield LlmResponse(content=types.ModelContent(parts), usage_metadata=usage)


def confirmations(events):
    """By the id of the request: the question of each call that waits."""
    asked = (call for event in events for call in event.get_function_calls() if call.name == "adk_request_confirmation")
    return {call.id: call.args["toolConfirmation"].get("payload") for call in asked}


def confirming(responses):
    """The message that answers confirmation requests, given each response by the request's id."""
    parts = [
        types.FunctionResponse(id=id, name="adk_request_confirmation", response=it) for id, it in responses.items()
    ]
    return types.UserContent([types.Part(function_response=part) for part in parts])


class Adk(Harness):
    title = "Google ADK"
    modes = ("async stream",)

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        models = {name: Scripted(script=script, model=name) for name, script in (self.models or {}).items()}
        self.plugin = GrblPlugin(self.grbl, identify=self.identify, models=models)

    def build(self, script, *more, name="agent"):
        return LlmAgent(name=name, model=Scripted(script=script), tools=[*as_tools(self.tools), *more])

    def run(self, text, script, *, thread="thread"):
        return self.wait(self._drive(self.build(script), types.UserContent(text), self._load(thread)))

    def resume(self, answers, script, *, thread="thread"):
        session, responses = self._load(thread, "paused"), {}
        for id, question in confirmations(session.events).items():
            if (answer := answers.get(question["id"])) is not None:
                responses[id] = {"confirmed": bool(answer), "payload": answer if isinstance(answer, dict) else None}
        return self.wait(self._drive(self.build(script), confirming(responses), session, keep=False))

    def run_summarised(self, text, summary, script):
        session = self._load("thread")
        span = {"start_timestamp": session.events[0].timestamp, "end_timestamp": session.events[-1].timestamp}
        compaction = EventCompaction(**span, compacted_content=types.ModelContent(summary))
        session.events.append(
            Event(author="user", invocation_id="summary", actions=EventActions(compaction=compaction))
        )
        return self.wait(self._drive(self.build(script), types.UserContent(text), session))

    def run_delegating(self, text, brief, script, *, before=()):
        outer = Script(*before, [Call("task", {"request": brief}, "task-1")], "done")
        agent = self.build(outer, AgentTool(self.build(script, name="task")))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The `plugins` argument")  # AgentTool itself passes it.
            return self.wait(self._drive(agent, types.UserContent(text), self._load("thread")))

    def _load(self, thread, which="latest"):
        saved = self.folder / f"{thread}.{which}"
        return (
            Session.model_validate_json(saved.read_text())
            if saved.exists()
            else Session(id=thread, app_name="app", user_id="ann")
        )

    async def _drive(self, agent, message, session, keep=True):
        service, events = InMemorySessionService(), []
        service.sessions = {"app": {"ann": {session.id: session}}}
        runner = Runner(app=App(name="app", root_agent=agent, plugins=[self.plugin]), session_service=service)
        config = RunConfig(streaming_mode=StreamingMode.SSE)
        try:
            async for event in runner.run_async(
                user_id="ann", session_id=session.id, new_message=message, run_config=config
            ):
                events.append(event)
        finally:
            (self.folder / f"{session.id}.latest").write_text(session.model_dump_json())
        await self.grbl.successions.adrain()
        if (paused := [question["id"] for question in confirmations(events).values()]) and keep:
            (self.folder / f"{session.id}.paused").write_text(session.model_dump_json())
        parts = [part for event in events if event.content for part in event.content.parts]
        streamed = [part.text or str(part.function_response and part.function_response.response) for part in parts]
        return Outcome(None if paused else streamed[-1], paused, streamed)


HARNESSES = [Adk]
