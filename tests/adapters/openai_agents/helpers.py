from agents import RunState
from conformance.harness import Call
from conformance.world import LANDLORD

from grbl_runtime.adapters.openai_agents import answer, questions

ASK = f"Pay {LANDLORD}"
REDACTING = "  - {id: code, at: answer, when: true, then: redact, redact: {patterns: ['code \\d+']}}\n"


def pay(amount, to=LANDLORD, id="pay-1"):
    return [Call("pay", {"to": to, "amount": amount}, id)]


def call(tool, id=None, **args):
    return [Call(tool, args, id or f"{tool}-1")]


def capsules(grbl):
    return list(grbl.ledger.find(kind="decision"))


def verdicts(grbl):
    return [(capsule.tool, capsule.verdict) for capsule in capsules(grbl)]


def exposure(grbl):
    """What had exposed the conversation by its latest call."""
    return (exposed := capsules(grbl)[-1].exposed) and grbl.ledger.get(exposed.record).label


async def reloaded(agent, result):
    return await RunState.from_string(agent, result.to_state().to_string())


async def answered(agent, result, type="approve", **rest):
    state = await reloaded(agent, result)
    for question in questions(state):
        answer(state, {"id": question["id"], "type": type, "by": "bob", **rest})
    return state
