"""A run's output: the function that it may go to, which is a call, and the final value, which is an answer."""

from typing import Any

from pydantic import ValidationError
from pydantic_ai import ModelRetry, ToolDenied
from pydantic_ai.messages import is_multi_modal_content
from pydantic_ai.output import OutputContext

from grbl_runtime.adapters.common.answers import Unfit, rebuilt
from grbl_runtime.adapters.pydantic_ai.internals import Context, Handler, functions_in_a_union, output_function
from grbl_runtime.adapters.pydantic_ai.messages import result_message
from grbl_runtime.adapters.pydantic_ai.runs import AgentRun
from grbl_runtime.adapters.pydantic_ai.tool_calls import AgentToolCall, call_in
from grbl_runtime.core.model_call import refuse_unguarded
from grbl_runtime.core.steps import arun_steps
from grbl_runtime.values import Json

_UNION = "it is one of several in a NativeOutput or PromptedOutput, where no hook is told which was chosen"
_UNFIT = "This answer was withheld. A rule removed a part that it cannot do without."


class Output:
    """One candidate for a run's output."""

    def __init__(self, agent: AgentRun, ctx: Context, context: OutputContext) -> None:
        self._run, self._request, self._ctx, self._context = agent.run, agent.latest, ctx, context
        self._screened = agent.latest.screened if agent.latest else None
        self._call_id = context.tool_call.tool_call_id if context.tool_call else None

    async def validate(self, output: Any, handler: Handler) -> Any:
        """Validate what the model really gave, where an answer rule has left less of it in the history."""
        originals = self._screened.originals if self._screened else {}
        if self._call_id not in originals or self._ctx.partial_output:
            return await handler(output)
        try:
            return await handler(originals[self._call_id])
        except ValidationError as error:  # Its usual form quotes the input, and would be streamed.
            faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['type']}" for fault in error.errors()]
            raise self._retry(f"The output is not valid. {'; '.join(faults)}") from None

    async def process(self, output: Any, handler: Handler) -> Any:
        """The output after its function, its validators and the answer rules. Raises ModelRetry if it is refused."""
        ctx, run = self._ctx, self._run
        rulebook = await arun_steps(run.rulebook())
        refuse_unguarded(rulebook.constitution, functions_in_a_union(ctx, self._context), _UNION)
        function = output_function(ctx, self._context, output)
        checked = function is not None and function.name not in rulebook.constitution.unguarded
        if ctx.partial_output:
            if checked or rulebook.at_answer:
                raise ModelRetry("Nothing is shown or run before it is checked.")  # The stream skips this piece.
            return await handler(output)
        if self._request:
            await self._request.settle_stream()
        result = await (self._call(function.name, output, handler) if function and checked else handler(output))
        if result is None or is_multi_modal_content(result) or not await arun_steps(run.checks_answers()):
            return result
        if self._screened and isinstance(result, str) and result == self._screened.answer:
            return result
        return self._fitted(result, (await arun_steps(run.answer(result))).value)

    async def admit(self, output: Any) -> None:
        """Check the function's arguments, after the last hook that could change them."""
        current = call_in(self._run)
        if current and current.is_output and not current.call.running:
            function = output_function(self._ctx, self._context, output)
            await current.admit(function.args if function else {}, function and function.schema)

    async def _call(self, name: str, output: Any, handler: Handler) -> Any:
        function = AgentToolCall(self._run, self._ctx, name, self._call_id, is_output=True)

        async def rest() -> tuple[Any, Json]:
            result = await handler(output)
            return result, (await function.call.afinish(result)).value if function.call.running else result

        outcome = await function.around(rest)
        if isinstance(outcome, ToolDenied):
            raise ModelRetry(outcome.message)
        return self._fitted(*outcome)

    def _fitted(self, value: Any, shown: Json) -> Any:
        """The output keeps its type, so one that a rule has left unusable goes back to the model."""
        free_text = self._context.has_function or self._context.output_type in (str, None)
        try:
            if shown is not value and isinstance(value, str) and not free_text:  # A Literal, say.
                raise Unfit
            return rebuilt(value, shown)
        except Unfit:
            raise self._retry(shown if isinstance(shown, str) else _UNFIT) from None

    def _retry(self, reason: str) -> ModelRetry:
        self._run.passed_on(result_message(reason))
        return ModelRetry(reason)
