"""Each private name that the adapter depends on. A failure here says which one a new release has moved."""

from conformance.harness import Script
from conformance.scripted_pydantic_ai import scripted
from pydantic_ai import Agent, DeferredToolRequests, RunContext

from grbl_runtime.adapters.pydantic_ai import internals
from tests.adapters.pydantic_ai.moves import final, look


def conclude(total: int) -> int:
    """Give the total."""
    return total


async def test_what_a_tool_learns_of_its_run():
    saw = {}

    async def balance(ctx: RunContext) -> str:
        tool = ctx.tool_manager.tools["balance"]
        saw["_TOOL_FUNCTION_RUN_CONTEXT"] = internals.inside_a_tool()
        saw["_output_submitter"] = internals.output_can_pause(ctx)
        saw["_handles_deferred_tool_calls"] = internals.has_approval_handler(ctx) is False
        saw["gate_group_of"] = not internals.only_dispatches(tool)
        saw["FunctionSchema"] = internals.function_of(tool).takes_ctx
        saw["_CombinedToolsetTool"] = internals.is_unwrapped(tool)
        saw["_function_schema"] = set(internals.output_function_names(ctx)) == {"conclude"}
        saw["hook_validate"] = internals.structure_of(ctx, "final_result").validate({"total": "3"}) == 3
        return "120 EUR"

    model = scripted(Script(look("balance"), final({"total": 3})))
    result = await Agent(model, tools=[balance], output_type=[conclude, DeferredToolRequests]).run("Add up")
    saw["TOOL_STATUS_TEXTS"] = result.all_messages()[-1].parts[0].content in internals.STATUS_TEXTS
    assert len(saw) == 9
    assert [name for name, works in saw.items() if not works] == []
