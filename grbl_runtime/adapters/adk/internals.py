"""What the adapter needs from ADK and ADK does not make public. tests/adapters/test_adk.py tries each of these."""

from typing import Any

from google.adk.agents import Context
from google.adk.agents.invocation_context import InvocationContext
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.function_tool import FunctionTool


def invocation_of(context: Context) -> InvocationContext:
    """The very object whose agent's model ADK is about to ask. The public method gives a copy."""
    return context._invocation_context


def schema_of(tool: BaseTool) -> Any:
    """The JSON Schema of a tool's arguments, if it declares one."""
    if (declared := tool._get_declaration()) is None or declared.parameters is None:
        return declared and declared.parameters_json_schema
    return declared.parameters.json_schema.model_dump(mode="json", by_alias=True, exclude_none=True)


def converted(tool: FunctionTool, args: dict[str, Any]) -> dict[str, Any] | None:
    """The arguments in the types that the function declares, or None if they do not fit."""
    hints = tool._spec.get_best_effort_type_hints()
    args, errors = tool._validate_args(tool._preprocess_args(args), hints.items())
    return None if errors else args
