"""LangChain, LangGraph and plain functions, for benchmarks/adapters.py."""

from functools import partial
from uuid import uuid4

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, PIIMiddleware, ToolCallLimitMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool as as_tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from grbl_runtime.adapters.functions import guard
from grbl_runtime.adapters.langchain import GrblMiddleware, GrblToolNode, guarded_model


class Scripted(BaseChatModel):
    """Calls the tool `steps` times, then answers. It skips what a real client does: binding tools and serialising."""

    steps: int

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, *args, **kwargs):
        step = len(messages) // 2
        call = {"name": "lookup", "args": {"order": step}, "id": f"call-{step}"}
        reply = AIMessage("", tool_calls=[call]) if step < self.steps else AIMessage("They have all shipped.")
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages, *args, **kwargs):
        return self._generate(messages)


def runs(graph, asynchronous):
    invoke = graph.ainvoke if asynchronous else graph.invoke
    return partial(invoke, {"messages": [("user", "Where are my orders?")]}, {"recursion_limit": 10_000})


def langchain(grbl, tool, steps, asynchronous):
    middleware = [GrblMiddleware(grbl)] if grbl else []
    return runs(create_agent(Scripted(steps=steps), [tool], middleware=middleware), asynchronous)


def own_middleware(tool, steps, asynchronous):
    """LangChain's own limit, PII check and approval, each at its defaults, and none with anything to stop."""
    limit, approval = ToolCallLimitMiddleware(run_limit=steps + 1), HumanInTheLoopMiddleware({"pay": True})
    agent = create_agent(Scripted(steps=steps), [tool], middleware=[limit, PIIMiddleware("email"), approval])
    return runs(agent, asynchronous)


def langgraph(grbl, tool, steps, asynchronous):
    model, node = Scripted(steps=steps), ToolNode([tool])
    if grbl:
        middleware = GrblMiddleware(grbl)
        model, node = guarded_model(middleware, model, [tool]), GrblToolNode(middleware, [tool])

    async def think(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState)
    graph.add_node("model", think if asynchronous else lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", node)
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return runs(graph.compile(), asynchronous)


def core_tool(grbl, tool, steps, asynchronous):
    chats = []
    runnable = guard(as_tool(tool), lambda: chats[0]) if grbl else as_tool(tool)

    def orders():
        chats[:] = [grbl and grbl.conversation(uuid4().hex)]
        return [{"order": step} for step in range(steps)]

    async def arun():
        return [await runnable.ainvoke(args) for args in orders()]

    return arun if asynchronous else lambda: [runnable.invoke(args) for args in orders()]


ARMS = {"LangChain": langchain, "LangGraph": langgraph, "langchain-core tool": core_tool}
PEERS = {"LangChain": own_middleware}
