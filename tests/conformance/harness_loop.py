"""A hand-written loop on the run object."""

import inspect
import pickle
from functools import cache
from types import SimpleNamespace
from typing import ClassVar

from conformance.harness import Call, Harness, Outcome, Script
from conformance.loop import agent
from pydantic import create_model

from grbl_runtime import Message, Reply, ToolCall


@cache
def described(function):
    fields = {name: (parameter.annotation, ...) for name, parameter in inspect.signature(function).parameters.items()}
    model = create_model(function.__name__, **fields)
    return SimpleNamespace(function=function, schema=model.model_json_schema(), validate=model.model_validate)


class OwnLoop(Harness):
    title = "Your own loop"
    modes: ClassVar = ("sync",)

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.threads, self.names = {}, {name: name for name in self.models or ()}
        if self.names:
            self.grbl.router(self.names)  # Starts the successions.

    def run(self, text, script, *, thread="thread"):
        return self._drive(thread, [*self.threads.get(thread, ()), Message("user", text)], script, self.tools)

    def resume(self, answers, script, *, thread="thread"):
        messages, paused = pickle.loads((self.folder / f"{thread}.paused").read_bytes())
        given = {call.id: [answers[question["id"]]] for call, question in paused}
        return self._drive(thread, messages, script, self.tools, [call for call, _ in paused], given)

    def run_summarised(self, text, summary, script):
        self.threads["thread"] = [Message("other", summary)]
        return self.run(text, script)

    def run_delegating(self, text, brief, script, *, before=()):
        def task(description: str) -> str:
            return self._drive("inner", [Message("user", description)], script, self.tools).answer or "Waiting."

        outer = Script(*before, [Call("task", {"description": brief}, "task-1")], "done")
        return self._drive("thread", [Message("user", text)], outer, [*self.tools, task])

    def _drive(self, thread, messages, script, tools, calls=(), answers=None):
        def ask(model, prompt, messages):
            said = (self.models[model] if model else script).reply("\n".join([prompt, *(m.text for m in messages)]))
            if isinstance(said, str):
                return Reply(said, model=model)
            return Reply("", [ToolCall(call.id, call.name, call.args) for call in said], model=model)

        self.threads[thread] = messages
        with self.grbl.run(thread, **self.identify(None), input=messages, models=self.names) as run:
            answer, paused = agent(run, messages, ask, {t.__name__: described(t) for t in tools}, calls, answers)
        if paused and not answers:
            (self.folder / f"{thread}.paused").write_bytes(pickle.dumps((messages, paused)))
        return Outcome(answer, [question["id"] for _, question in paused])


HARNESSES = [OwnLoop]
