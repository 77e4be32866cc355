"""Answer and result rules hold on every way out."""

import pytest
from conformance.harness import Script
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from pydantic import BaseModel

from grbl_runtime.adapters.langchain import GrblMiddleware
from grbl_runtime.succession import FunctionEvaluator
from tests.adapters.langchain.agents import THREAD, agent, call, model, pay, says

RULES = """\
  - {id: code, at: answer, when: true, then: redact, redact: {patterns: ['SECRET\\w*']}}
  - {id: rival, at: answer, when: 'type(answer) == map && answer.text == "Globex"', then: deny, because: No rivals.}
"""


@pytest.fixture
def grbl(world):
    with world.runtime(RULES) as runtime:
        yield runtime


class Listener(BaseCallbackHandler):
    def __init__(self):
        self.tokens, self.replies = [], []

    def on_llm_new_token(self, token, **kwargs):
        self.tokens.append(token)

    def on_llm_end(self, response, **kwargs):
        self.replies.append(response.generations[0][0].text)


def talkative(grbl, world):
    aside = AIMessage("Using SECRET1 now", tool_calls=[call("profile")[0]._asdict()])
    return agent(grbl, world.tools, aside, "It is SECRET2 indeed")


def clean(events):
    text = repr(events)
    return "It is [redacted] indeed" in text and "SECRET" not in text and "PIN 4921" not in text


def test_stream_modes(grbl, world):
    modes = ["messages", "updates", "values", "tools", "tasks", "debug"]
    assert clean(list(talkative(grbl, world).stream(says(), stream_mode=modes)))


async def test_events_v2(grbl, world):
    events = [event async for event in talkative(grbl, world).astream_events(says(), version="v2")]
    assert clean(events)
    for kind, key in ("on_chat_model_stream", "chunk"), ("on_chat_model_end", "output"):
        replies = [(e["data"][key].text, len(e["data"][key].tool_calls)) for e in events if e["event"] == kind]
        assert replies == [("Using [redacted] now", 1), ("It is [redacted] indeed", 0)]


@pytest.mark.filterwarnings("ignore:.*v3")
def test_events_v3(grbl, world):
    assert clean(list(talkative(grbl, world).stream_events(says(), version="v3")))


def test_a_callback_gets_no_tokens_and_still_traces_the_request(grbl, world):
    listener = Listener()
    list(talkative(grbl, world).stream(says(), {"callbacks": [listener]}, stream_mode="messages"))
    assert (listener.tokens, len(listener.replies)) == ([], 2)


def test_a_result_returned_directly_is_an_answer(grbl, invoke):
    direct = StructuredTool.from_function(lambda: "SECRET3", name="balance", description="Look.", return_direct=True)
    assert invoke(agent(grbl, [direct], call("balance")), says())["messages"][-1].text == "[redacted]"


class Reply(BaseModel):
    text: str


@pytest.mark.parametrize(
    ("text", "shown"), [("fine", Reply(text="fine")), ("a SECRET", Reply(text="a [redacted]")), ("Globex", None)]
)
def test_structured_output(grbl, invoke, text, shown):
    result = invoke(agent(grbl, [], call("Reply", text=text), response_format=ToolStrategy(Reply)), says())
    assert result["structured_response"] == shown
    assert (text in repr(result)) == (text == "fine")


def test_a_real_call_beside_structured_output_is_guarded(grbl, world):
    agent(grbl, world.tools, call("Reply", text="ok") + pay(20_000), response_format=ToolStrategy(Reply)).invoke(says())
    assert world.paid == []
    assert len(list(grbl.ledger.find(tag="deny"))) == 1


def test_a_shadow_that_mutates_and_crashes_touches_nothing_live(world, invoke):
    class Wrecker(type(model())):
        def _generate(self, messages, *args, **kwargs):
            self.script.requests.append(messages[0].text)
            messages[0].content = "wrecked"
            raise RuntimeError("down")

    succession = "successions: [{id: up, incumbent: old, successor: new, evaluator: check}]"
    evaluators = {"check": FunctionEvaluator(lambda case, attempt: 1.0, lineage="tests")}
    models, listener = {"old": model("Hello."), "new": Wrecker(script=Script(), model_name="new")}, Listener()
    with world.runtime(succession, evaluators=evaluators) as grbl:
        graph = create_agent(model(), middleware=[GrblMiddleware(grbl, models=models)])
        result = invoke(graph, says("Hi"), {"callbacks": [listener], **THREAD})
    assert models["new"].script.requests == ["Hi"]
    assert [message.text for message in result["messages"]] == ["Hi", "Hello."]
    assert listener.replies == ["Hello."]
