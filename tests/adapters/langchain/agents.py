"""Shorthand for these tests."""

from conformance.harness import Call, Script
from conformance.scripted_langchain import ScriptedModel, as_tools
from conformance.world import LANDLORD
from langchain.agents import create_agent

from grbl_runtime.adapters.langchain import GrblMiddleware

THREAD = {"configurable": {"thread_id": "thread"}}


def model(*replies):
    return ScriptedModel(script=replies[0] if replies and isinstance(replies[0], Script) else Script(*replies))


def agent(grbl, tools, *replies, before=(), after=(), **options):
    middleware = [*before, GrblMiddleware(grbl), *after]
    return create_agent(model(*replies), as_tools(tools), middleware=middleware, **options)


def says(text=f"Pay {LANDLORD}"):
    return {"messages": [("user", text)]}


def call(tool, id="1", **args):
    return [Call(tool, args, id)]


def pay(amount, to=LANDLORD, id="pay"):
    return call("pay", id, to=to, amount=amount)


def capsules(grbl):
    return list(grbl.ledger.find(kind="decision"))


def exposure(grbl):
    """What had exposed the conversation at its latest call."""
    exposed = capsules(grbl)[-1].exposed
    return exposed and grbl.ledger.get(exposed.record).label


def approval(result, **changes):
    return {"id": result["__interrupt__"][0].value["id"], "type": "approve", "by": "bob", **changes}
