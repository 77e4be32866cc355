"""Plain functions and langchain-core tools, outside any agent."""

import inspect
import subprocess
import sys

import pytest
from agents import RunContextWrapper
from conformance.world import LANDLORD, THIEF, World
from langchain_core.tools import tool

from grbl_runtime import CallRefused, UsageError
from grbl_runtime.adapters.functions import guard


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


@pytest.fixture
def grbl(world):
    with world.runtime() as runtime:
        yield runtime


@pytest.fixture
def chat(grbl):
    return grbl.conversation("thread", principal="ann")


def test_a_function_is_allowed_denied_held_and_screened(grbl, chat, world):
    _, inbox, profile, broken, pay, *_ = (guard(function, chat) for function in world.tools)
    assert list(inspect.signature(pay).parameters) == ["to", "amount"]
    assert profile() == "Ann Lee, [redacted]"
    pay(LANDLORD, amount=5)
    with pytest.raises(CallRefused, match="Too large"):
        pay(LANDLORD, 20_000)
    inbox()
    with pytest.raises(CallRefused) as refused:
        pay(THIEF, 5)
    grbl.approve(refused.value.decision.id, by="ann")
    pay(THIEF, 5)
    with pytest.raises(RuntimeError):
        broken()
    assert world.paid == [(LANDLORD, 5), (THIEF, 5)]


async def test_defaults_keywords_and_methods_of_async_functions(chat):
    class Bank:
        async def pay(self, amount=20_000, **details):
            return details

        pay = guard(pay, lambda: chat)

    assert await Bank().pay(5, memo="rent") == {"memo": "rent"}
    with pytest.raises(CallRefused) as refused:
        await Bank().pay(memo="rent")
    assert refused.value.decision.args == {"amount": 20_000, "memo": "rent"}


def test_a_keyword_cannot_hide_behind_a_positional_name(chat):
    def pay(amount, /, **options):
        pytest.fail("It ran.")

    with pytest.raises(UsageError, match="twice"):
        guard(pay, chat)(5, amount=20_000)


def test_a_function_inside_a_guarded_call_joins_its_conversation(chat, world):
    pay = guard(world.tools[4])
    with pytest.raises(UsageError, match="needs a conversation"):
        pay(LANDLORD, 5)
    guard(lambda: pay(LANDLORD, 5), chat, name="task")()
    assert world.paid == [(LANDLORD, 5)]


@pytest.mark.parametrize("unfit", [lambda: 1, "pay"])
def test_what_cannot_be_guarded_is_refused(chat, unfit):
    with pytest.raises(UsageError, match="takes a function"):
        guard(unfit, chat)


def test_a_generator_is_refused(chat):
    def lines():
        yield "unrecorded"

    with pytest.raises(UsageError, match="generator"):
        guard(lines, chat)


def test_a_tool(chat, world, invoke):
    pay = guard(tool(world.tools[4]), chat)
    args = {"to": LANDLORD, "amount": "20000"}
    with pytest.raises(CallRefused):
        invoke(pay, args)
    message = invoke(pay, {"type": "tool_call", "name": "pay", "id": "1", "args": args})
    assert (message.status, message.tool_call_id) == ("error", "1")
    invoke(pay, args | {"amount": "5"})
    assert world.paid == [(LANDLORD, 5)]


def test_no_framework_is_imported():
    code = "import sys, grbl_runtime.adapters.functions; print([m for m in sys.modules if m.startswith('lang')])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


async def test_a_refusal_can_be_returned(chat, world):
    async def pay(to: str, amount: int) -> str:
        return "Sent."

    plain, wrapped = world.tools[4], tool(world.tools[4])
    assert "Too large" in guard(plain, chat, refusals="return")(LANDLORD, 20_000)
    assert "Too large" in guard(wrapped, chat, refusals="return").invoke({"to": LANDLORD, "amount": 20_000})
    assert "Held for approval" in await guard(pay, chat, refusals="return")(LANDLORD, 5000)
    assert world.paid == []


def test_a_frameworks_context_is_passed_on_but_is_no_argument(grbl, chat):
    def pay(ctx, db, amount: int):
        return ctx.context, db.__name__

    guarded = guard(pay, chat, ignore=["db"])
    assert guarded(RunContextWrapper("mine"), sys, 5) == ("mine", "sys")
    assert next(grbl.ledger.find(kind="decision")).call.args == {"amount": 5}
    with pytest.raises(CallRefused) as refused:
        guarded({"named": "like a context"}, sys, 20_000)
    assert "ctx" in refused.value.decision.args


@pytest.mark.parametrize("options", [{"ignore": ["amuont"]}, {"ignore": "amount"}, {"refusals": "swallow"}])
def test_a_mistaken_option_is_refused(chat, world, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        guard(world.tools[4], chat, **options)
