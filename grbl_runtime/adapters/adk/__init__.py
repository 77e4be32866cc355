"""The guard for Google's Agent Development Kit."""

from importlib.util import find_spec

if not (find_spec("google") and find_spec("google.adk")):
    raise ImportError('The ADK adapter needs the "adk" extra: reinstall grbl-runtime with [adk].')

from grbl_runtime.adapters.adk.plugin import GrblPlugin
from grbl_runtime.core.messages import retrieved
from grbl_runtime.runtime import enclosing_conversation as current_conversation

__all__ = ["GrblPlugin", "current_conversation", "retrieved"]
