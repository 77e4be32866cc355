"""The guard for the OpenAI Agents SDK."""

from importlib.metadata import distributions
from importlib.util import find_spec

# The adapter leans on parts of the SDK that older releases lack.
if not find_spec("agents") or not any(
    [*map(int, found.version.split(".")[:2])] >= [0, 30] for found in distributions(name="openai-agents")
):
    raise ImportError(
        'The OpenAI Agents adapter needs the "openai-agents" extra, with openai-agents 0.30 or later: reinstall '
        "grbl-runtime with [openai-agents]."
    )

from grbl_runtime.adapters.openai_agents.approvals import answer, questions
from grbl_runtime.adapters.openai_agents.guarding import guard
from grbl_runtime.adapters.openai_agents.runs import conversation_of, current_conversation
from grbl_runtime.core.messages import retrieved

__all__ = ["answer", "conversation_of", "current_conversation", "guard", "questions", "retrieved"]
