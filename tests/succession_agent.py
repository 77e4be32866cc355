"""A hand-written agent loop with scripted models, for the succession tests."""

import itertools
from functools import partial

from grbl_runtime.succession import FunctionEvaluator, Step, ToolCall

_ids = itertools.count()


def constitution(options="", rest=""):
    return f"""
name: agent
tools:
  lookup: {{effect: read, trust: all}}
  note: {{effect: write, free: all}}
  pay: {{effect: send, free: all}}
successions:
  - {{id: up, incumbent: old, successor: new, evaluator: check, {options}}}
{rest}
"""


def says(text):
    return lambda messages: Step(text, (), 100, 10)


def does(*calls, then="good"):
    """A model that makes these (tool, args) calls one by one, and then answers."""

    def model(messages):
        made = len(list(itertools.takewhile(lambda m: m[0] != "user", reversed(messages)))) // 2
        return Step("", [ToolCall(f"call-{next(_ids)}", *calls[made])]) if made < len(calls) else Step(then)

    return model


def crashes(messages):
    raise ConnectionError("the provider is down")


def is_good(case, attempt):
    return attempt.answer == "good"


def judged_by(function=is_good, **options):
    return {"evaluators": {"check": FunctionEvaluator(function, **{"lineage": "unit-tests", **options})}}


def routed(router, chat):
    """The model that would answer a further request, which starts no turn."""
    with router.serve(chat, new_turn=False, shadow=None) as serving:
        return serving.model


class Driver:
    def __init__(self, agent, messages):
        self.agent, self.messages, self.thread = agent, list(messages), list(messages)

    def step(self, model, results):
        self.thread += [("tool", text) for text in results.values()]
        self.agent.shadowed.append(model)
        step = self.agent.models[model](self.thread)
        if not hasattr(step, "__await__"):
            self.thread.append(("assistant", step.text))
        return step

    def read(self, call):
        return self.agent.run(call)


class Agent:
    def __init__(self, grbl, ids=None, **models):
        self.grbl, self.models = grbl, {"old": says("bad"), "new": says("good"), **models}
        self.router = grbl.successions.router({name: f"{name}-1" for name in self.models} | (ids or {}))
        self.ran, self.shadowed = [], []

    def run(self, call):
        self.ran.append((call.name, dict(call.args)))
        return f"{call.name} result {len(self.ran)}"

    def ask(self, id=None, text="hello", *, drain=True, **who):
        """One user turn. Returns the name of the model that gave the answer."""
        chat = self.grbl.conversation(id or f"thread-{next(_ids)}", **who)
        chat.user_said(text)
        messages, results = [("user", text)], {}
        try:
            while True:
                serve = self.router.serve(
                    chat, new_turn=not results, results=results, shadow=partial(Driver, self, messages)
                )
                with serve as serving:
                    step = self.models[serving.model or "old"](messages)
                    chat.turn([call.id for call in step.calls])
                    serving.answered(step if step.calls else step._replace(text=chat.answer(step.text)))
                if not step.calls:
                    return serving.model
                results = {call.id: self._guarded(chat, call) for call in step.calls}
                messages += [("assistant", step.text), *(("tool", text) for text in results.values())]
        finally:
            if drain:
                assert self.grbl.successions.drain(30)

    def ask_many(self, count, **who):
        return [self.ask(**who) for _ in range(count)]

    def served_by(self, model, **who):
        """The id of a new conversation that is routed to this model."""
        for id in (f"thread-{next(_ids)}" for _ in range(2000)):
            if routed(self.router, self.grbl.conversation(id, **who)) == model:
                return id
        raise AssertionError(f"{model} serves nobody")

    def context(self, name="default"):
        return self.grbl.successions.status()[0].contexts[name]

    def last_pair(self):
        return self.grbl.successions.pairs("up", limit=1)[0]

    def _guarded(self, chat, call):
        decision = chat.check(call.name, call.args, call_id=call.id)
        return chat.record(decision, self.run(call)) if decision.verdict == "allow" else decision.message
