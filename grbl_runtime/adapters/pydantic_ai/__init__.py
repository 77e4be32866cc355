"""The guard for Pydantic AI agents."""

from importlib.util import find_spec

if not find_spec("pydantic_ai"):
    raise ImportError(
        'The Pydantic AI adapter needs the "pydantic-ai" extra: reinstall grbl-runtime with [pydantic-ai].'
    )

from grbl_runtime.adapters.pydantic_ai.approvals import reviewed
from grbl_runtime.adapters.pydantic_ai.capability import GrblCapability, current_conversation
from grbl_runtime.core.messages import retrieved

__all__ = ["GrblCapability", "current_conversation", "retrieved", "reviewed"]
