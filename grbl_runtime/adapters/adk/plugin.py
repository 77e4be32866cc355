"""The plugin that puts every agent of a runner under the guard.

ADK calls a plugin before an agent's own callbacks, which may still change a request or a call. So the plugin's
callbacks only put the guard in place, directly around the model and the tool.
"""

import weakref
from collections.abc import Mapping
from typing import Any

from google.adk.agents import BaseAgent, Context, LlmAgent
from google.adk.agents.invocation_context import InvocationContext
from google.adk.models import BaseLlm, LLMRegistry
from google.adk.models.llm_request import LlmRequest
from google.adk.plugins import BasePlugin
from google.adk.sessions import Session
from google.adk.tools.base_tool import BaseTool
from google.genai.types import Content

from grbl_runtime.adapters.adk import internals
from grbl_runtime.adapters.adk.models import GuardedLlm, messages_of
from grbl_runtime.adapters.adk.tools import asked_again, guard_call
from grbl_runtime.adapters.common.setup import Identify, Setup
from grbl_runtime.core.steps import arun_steps
from grbl_runtime.errors import UsageError
from grbl_runtime.runtime import Conversation, Run, Runtime


class GrblPlugin(BasePlugin):
    """Give it to a runner as one of `plugins`. A session is a conversation, and its user is the principal.

    `identify` is a function from the InvocationContext to any of `principal`, `context` and `attrs`. `models` names
    the models of the constitution's successions, which take the place of the root agent's.
    """

    def __init__(
        self, grbl: Runtime, *, identify: Identify | None = None, models: Mapping[str, BaseLlm | str] | None = None
    ) -> None:
        super().__init__("grbl")
        made = {name: LLMRegistry.new_llm(m) if isinstance(m, str) else m for name, m in (models or {}).items()}
        self._setup = Setup(grbl, identify or (lambda invocation: {"principal": invocation.user_id}), made)
        self._runs: dict[int, Run] = {}

    def conversation(self, session: Session) -> Conversation:
        """A session's conversation, to record its outcome in."""
        return self._setup.grbl.conversation(_name(session))

    async def before_run_callback(self, *, invocation_context: InvocationContext) -> None:
        config = invocation_context.run_config
        if invocation_context.live_request_queue or (config and config.support_cfc):
            raise UsageError("A live run cannot be guarded, because ADK runs its model and tools past the guard.")
        said = messages_of(filter(None, [invocation_context.user_content]))
        await arun_steps(self._run(invocation_context).hear([message for message in said if message.role == "user"]))

    async def after_run_callback(self, *, invocation_context: InvocationContext) -> None:
        if run := self._runs.pop(id(invocation_context.session), None):
            await run.aend()

    async def on_run_error_callback(self, *, invocation_context: InvocationContext, error: Exception) -> None:
        await self.after_run_callback(invocation_context=invocation_context)

    async def before_model_callback(self, *, callback_context: Context, llm_request: LlmRequest) -> None:
        invocation = internals.invocation_of(callback_context)
        if not isinstance(agent := invocation.agent, LlmAgent):
            raise UsageError("Only an LlmAgent's requests to a model can be guarded.")
        agent = agent.model.agent if isinstance(agent.model, GuardedLlm) else agent
        if not agent.sub_agents and not agent.parent_agent and not self._run(invocation).nested:
            self._setup.lint(llm_request.tools_dict)
        own = await agent.canonical_model_async(callback_context)
        model = GuardedLlm(
            model=own.model, own=own, agent=agent, invocation=invocation, run=self._run(invocation), setup=self._setup
        )
        invocation.agent = agent.model_copy(update={"model": model})  # The model puts the agent back.

    async def before_tool_callback(self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context) -> None:
        await guard_call(self._run(internals.invocation_of(tool_context)), tool, tool_context)

    async def after_agent_callback(self, *, agent: BaseAgent, callback_context: Context) -> Content | None:
        return asked_again(callback_context.session.events, callback_context.branch)

    def _run(self, invocation: InvocationContext) -> Run:
        """Each run of the runner loads its own copy of the session."""
        if (key := id(invocation.session)) not in self._runs:
            self._runs[key] = self._setup.run(_name(invocation.session), invocation)
            weakref.finalize(invocation.session, self._runs.pop, key, None)  # A cancelled run gets no last callback.
        return self._runs[key]


def _name(session: Session) -> str:
    """ADK's session ids are unique only within one application and user."""
    return "/".join(part.replace("/", "%2F") for part in (session.app_name, session.user_id, session.id))
