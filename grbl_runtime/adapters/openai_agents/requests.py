"""One request to the model: what it is about to read, what it replies, and how a shadow repeats it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agents import ItemHelpers, Model, ModelTracing, ToolApprovalItem
from agents.tool_context import ToolContext

from grbl_runtime.adapters.openai_agents import internals
from grbl_runtime.adapters.openai_agents.answers import screened
from grbl_runtime.adapters.openai_agents.items import CALLS, output_item, plain, reply_of, stamped, translate, unstamped
from grbl_runtime.adapters.openai_agents.runs import AgentRun
from grbl_runtime.adapters.openai_agents.tools import FunctionGate, gate_of, hosted_among, out_of_reach, overrides
from grbl_runtime.core.messages import Message, Reply, ToolSpec, as_text
from grbl_runtime.core.routing import ToolCall, Variant, model_id
from grbl_runtime.core.shadowing import Shadow, ShadowRequest
from grbl_runtime.core.steps import arun_steps

_HIDDEN_INPUT = ("input", "messages", "instructions", "prompt", "conversation", "previous_response_id")


class Request:
    """Enter `call`, send `arguments()` to the model that it names, and give the reply to `finish`."""

    def __init__(self, run: AgentRun, given: dict[str, Any]) -> None:
        items = ItemHelpers.input_to_new_input_list(given["input"]) if type(given["input"]) is str else given["input"]
        self._run, self._given = run, {**given, "input": [unstamped(plain(item)) for item in items]}
        self._gates = {gate.name: gate for tool in given["tools"] if (gate := gate_of(tool))}
        self._extra = extra = overrides(given["model_settings"])
        hosted = [*filter(None, map(out_of_reach, given["tools"])), *hosted_among(extra)]
        tools = [*(gate.spec for gate in self._gates.values()), *(ToolSpec(name, hosted=True) for name in hosted)]
        # A shadow would write to a conversation that the provider holds, and could not be kept from a tool in `extra`.
        alone = not (given.get("conversation_id") or extra.get("conversation") or any(hosted_among(extra)))
        shadow = Shadow(self._ask, self._given["input"], self._read) if alone else None
        self.call = run.core.model_call(
            self._messages(), self._prompt(), tools, shadow=shadow, routed=run.guard.routes(run.agent)
        )

    def arguments(self, variant: Variant) -> dict[str, Any]:
        """The request, with the lessons in scope and a successor's prompt and settings."""
        given = dict(self._given)
        if variant.prompt or variant.extra_prompt:
            given["system_instructions"] = variant.system_prompt(given["system_instructions"] or "")
        if variant.settings:
            given["model_settings"] = given["model_settings"].resolve(dict(variant.settings))
        return given

    async def finish(self, output: Sequence[Any], usage: Any, response_id: str | None, model: Model) -> list[Any]:
        """Record the reply. Returns what the SDK, and so the caller, may see."""
        run, call = self._run, self.call
        output = [self._well_formed(item) for item in output]
        reply = reply_of(output, usage, model_id(model))
        if call.is_answer(calls=bool(reply.calls)) and any(plain(item).get("type") == "message" for item in output):
            schema = None if reply.calls else self._given["output_schema"]
            output = await arun_steps(screened(call, output, schema, reply.hosted))
            reply = reply_of(output, usage, reply.model)
        history = [*map(translate, reply.raw), *([_at_provider(f"response {response_id}")] if response_id else [])]
        await call.afinish(reply, screened=history)
        handoffs = {handoff.tool_name for handoff in self._given["handoffs"]}
        if any(each.name in handoffs for each in reply.calls):
            await arun_steps(run.core.end_turn())  # A shadow cannot follow, so the two are compared up to here.
        run.calls, run.asked_model = reply.raw, True
        functions = {item["call_id"] for item in reply.raw if item.get("type") == "function_call"}
        run.unreached = [it.id for it in reply.calls if it.id in functions and it.name not in {*self._gates, *handoffs}]
        run.proposals.clear()
        return [stamped(item, run.core.chat.id) for item in output] if run.stamps else output

    def _messages(self) -> list[Message]:
        """The input, after stand-ins for what the provider adds. A chain of responses that was recorded is known."""
        unseen = [f"{key} {self._extra[key]!r}" for key in _HIDDEN_INPUT if self._extra.get(key)]
        if conversation := self._given.get("conversation_id"):
            unseen.append(f"conversation {conversation}")
        elif previous := self._given.get("previous_response_id"):
            unseen.append(f"response {previous}")
        messages, unreached = [*map(_at_provider, unseen), *map(translate, self._given["input"])], self._run.unreached
        for n in {message.call_id: n for n, message in enumerate(messages) if message.call_id in unreached}.values():
            messages[n] = messages[n]._replace(accounted=True)
        return messages

    def _prompt(self) -> str:
        stored = self._given.get("prompt")
        filled = map(str, (stored.get("id"), *(stored.get("variables") or {}).values())) if stored else ()
        return "\n".join([(self._given["system_instructions"] or "").strip(), *filled])

    def _well_formed(self, item: Any) -> Any:
        """The SDK pauses for arguments that it cannot parse, without asking the gate. A bare tool would just fail."""
        if getattr(item, "type", None) != "function_call":
            return item
        if not (item.arguments or "").strip():
            return item.model_copy(update={"arguments": "{}"})
        if internals.parse_function_tool_arguments(item.arguments) is None:
            pending = ToolApprovalItem(agent=self._run.agent, raw_item=item)
            if (gate := self._gates.get(pending.qualified_name or "")) and not gate.asks_itself:
                self._run.context.approve_tool(pending)
        return item

    async def _ask(self, shadow: ShadowRequest) -> Reply:
        input, offered = list(shadow.history), {None, *(tool.name for tool in shadow.tools)}
        for reply, results in shadow.steps:
            calls = {item["call_id"]: item["type"] for item in reply.raw if item.get("type") in CALLS}
            input += [*reply.raw, *(output_item(calls[id], id, text) for id, text in results.items())]
        given = self.arguments(shadow.variant)
        given.update(input=input, tracing=ModelTracing.DISABLED)
        given["tools"] = [tool for tool in given["tools"] if out_of_reach(tool) in offered]
        if shadow.steps and self._run.agent.reset_tool_choice:
            given["model_settings"] = replace(given["model_settings"], tool_choice=None)
        response = await self._run.named_model(shadow.model).get_response(**given)
        return reply_of(response.output, response.usage)._replace(raw=response.to_input_items())

    async def _read(self, call: ToolCall) -> object:
        if not (isinstance(gate := self._gates.get(call.name), FunctionGate) and gate.runs_alone):
            raise NotImplementedError
        if (proposal := gate.proposal(call.id, dict(call.args))).invalid:
            raise proposal.invalid
        context = ToolContext(None, tool_name=gate.tool.name, tool_call_id=call.id, tool_arguments=as_text(call.args))
        output, failed = await gate.body(context, proposal)
        if failed:
            raise RuntimeError(output)
        return gate.read(output)


def _at_provider(key: str) -> Message:
    return Message("other", "(history that the model's provider holds)", key)
