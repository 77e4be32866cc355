"""The guard for Strands Agents."""

from importlib.util import find_spec

if not find_spec("strands"):
    raise ImportError('The Strands adapter needs the "strands" extra: reinstall grbl-runtime with [strands].')

from grbl_runtime.adapters.strands.hooks import GrblHooks
from grbl_runtime.core.messages import retrieved
from grbl_runtime.runtime import enclosing_conversation as current_conversation

__all__ = ["GrblHooks", "current_conversation", "retrieved"]
