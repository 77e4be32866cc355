"""The guard for LangChain agents, LangGraph graphs and deepagents."""

from importlib.util import find_spec

if not (find_spec("langchain") and find_spec("langgraph")):
    raise ImportError('The LangChain adapter needs the "langchain" extra: reinstall grbl-runtime with [langchain].')

from grbl_runtime.adapters.langchain.graphs import GrblToolNode, guarded_model, guarded_subagents
from grbl_runtime.adapters.langchain.middleware import GrblMiddleware
from grbl_runtime.adapters.langchain.runs import Run, current_conversation
from grbl_runtime.adapters.langchain.store import GrblStore
from grbl_runtime.core.messages import retrieved

__all__ = [
    "GrblMiddleware",
    "GrblStore",
    "GrblToolNode",
    "Run",
    "current_conversation",
    "guarded_model",
    "guarded_subagents",
    "retrieved",
]
