"""Each private name or sentence that the adapter depends on. A failure here says which one a new release has moved.

test_notices.py does the same for the notices of LangChain's own middleware.
"""

from typing import Annotated

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolArg, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import ToolNode

from grbl_runtime.adapters.langchain import internals
from grbl_runtime.adapters.langchain_tools import internals as tool_internals
from tests.adapters.langchain.agents import THREAD, call, model, says


@tool
def look(page: int, user: Annotated[str, InjectedToolArg] = "", config: RunnableConfig = None) -> str:
    """Look."""
    return "Seen."


class Probe(AgentMiddleware):
    def __init__(self):
        self.saw, self.ends = {}, []

    def before_agent(self, state, runtime):
        config = internals.current_config()
        internals.kept_for_run(config)["begun"] = True
        internals.at_end_of_run(config, lambda: self.ends.append("sync"), self.end)

    async def end(self):
        self.ends.append("async")

    def wrap_model_call(self, request, handler):
        config = internals.current_config()
        handlers = config["callbacks"].handlers
        self.saw |= {
            "__pregel_runtime": internals.graph_runtime(config).context == "mine",
            "__pregel_checkpointer": internals.can_pause(config),
            "__pregel_read": bool(internals.messages_in_state(config)),
            "__pregel_call": "begun" in internals.kept_for_run(config),
            "the name of a middleware's node": internals.has_middleware(config, self.name),
            "ToolNode._wrap_tool_call": "look" in set().union(*internals.tools_in_graph(config, Probe)),
            "_execute_model_sync": internals.sends_to_model(handler),
            "tap_output_aiter": any(map(internals.feeds_a_stream, handlers)),
        }
        return handler(request)

    def wrap_tool_call(self, request, handler):
        self.saw["ToolNode's handler"] = internals.runs_the_tool(handler)
        return handler(request)


def test_what_a_middleware_learns_of_its_graph():
    probe = Probe()
    graph = create_agent(model(call("look", page=1), "Done."), [look], middleware=[probe], checkpointer=InMemorySaver())
    list(graph.stream(says(), THREAD, context="mine", stream_mode="messages"))
    assert len(probe.saw) == 9
    assert [name for name, works in probe.saw.items() if not works] == []
    assert probe.ends == ["sync"], "the loop's exit stack"


async def test_the_end_of_an_async_run():
    class Ending(AgentMiddleware):
        before_agent, end, ends = Probe.before_agent, Probe.end, []

    await create_agent(model("Done."), middleware=[Ending()]).ainvoke(says())
    assert Ending.ends == ["async"], "the async loop's exit stack"


@pytest.mark.parametrize(
    "name", ["_func", "_afunc", "_parse_input", "_extract_state", "_messages_key", "_combine_tool_outputs"]
)
def test_a_tool_nodes_private_name(name):
    assert hasattr(ToolNode([look]), name)


def test_the_tool_with_which_deepagents_delegates():
    tools = create_deep_agent(model()).nodes["tools"].bound.tools_by_name
    assert [name for name, each in tools.items() if internals.delegates(each)] == ["task"]


def test_a_tools_private_names():
    assert tool_internals.bodies(look) == ("func", None), "_run and _arun"
    assert tool_internals.injected(look) == {"user"}, "_filter_injected_args"
    assert tool_internals.validated(look, {"page": "2"}, "1")[1]["page"] == 2, "_to_args_and_kwargs"
    assert tool_internals.config_parameter(look.func) == "config", "_get_runnable_config_param"
    assert hasattr(look, tool_internals.PARSER)
