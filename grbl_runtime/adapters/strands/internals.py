"""What the adapter needs from Strands and Strands does not make public. tests/adapters/test_strands.py tries each."""

from copy import copy
from typing import Any

from strands.tools.decorator import DecoratedFunctionTool


def make_innermost(agent: Any, stage: Any, handler: Any) -> None:
    """Add the middleware if need be, and put it directly around the model or the tool."""
    handlers = agent._middleware_registry._handlers
    if not any(each.handler == handler for each in handlers.get(stage, ())):
        agent.add_middleware(stage, handler)
    handlers[stage].sort(key=lambda each: each.handler == handler)


def has_session(agent: Any) -> bool:
    """Without a session manager, `session_id` is too short to be unique."""
    return agent._session_manager is not None


def follows_a_model(request: Any) -> bool:
    """Whether a model has already spoken in this InvocationContext, as before a later node of a graph or a swarm."""
    return request is not None and (request.usage["turns_taken"] > 0 or follows_a_model(request._parent))


def validated(tool: DecoratedFunctionTool[..., Any], given: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """The arguments that the function will receive, and a copy of the tool that does not validate them again."""
    args, ready = tool._metadata.validate_input(given), object.__new__(type(tool))
    vars(ready).update(vars(tool), _metadata=copy(tool._metadata))
    vars(ready._metadata)["validate_input"] = lambda _: dict(args)
    return args, ready
