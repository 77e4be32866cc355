"""`guard`, and the start and end of a guarded run.

Only the SDK's runner is told a run's session, configuration and input, and a RunConfig can replace the agent's model.
So `guard` wraps the default runner, once for the process. Runs of other agents pass straight through it.
"""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, suppress
from typing import Any, TypeVar, cast

from agents import Agent, Model, RunConfig, RunContextWrapper, RunResult, RunResultStreaming, RunState
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner

from grbl_runtime.adapters.common import Identify
from grbl_runtime.adapters.openai_agents.binding import Guard, binding_of
from grbl_runtime.adapters.openai_agents.gates import Passage, underway
from grbl_runtime.adapters.openai_agents.models import WatchedProvider, watched
from grbl_runtime.adapters.openai_agents.runs import Run, running
from grbl_runtime.core.runtime import Runtime
from grbl_runtime.errors import LedgerError, UsageError

A = TypeVar("A", bound=Agent[Any])

_installing = threading.Lock()


def guard(
    agent: A, grbl: Runtime, *, identify: Identify | None = None, models: Mapping[str, Model | str] | None = None
) -> A:
    """Guard an agent in place, with its handoffs and its agents used as tools, and return it. Run it as before.

    `identify` is a function from the run's RunContextWrapper to any of `principal`, `context` and `attrs`. `models`
    names the models of the constitution's successions. An agent that `guard` has been given before keeps that guard,
    and a clone is returned. Raises UsageError for a tool that cannot be guarded.
    """
    if not isinstance(agent, Agent):
        raise UsageError('`guard` takes an agents.Agent and a Runtime: guard(agent, Runtime("constitution.yaml")).')
    if strays := [name for name, model in (models or {}).items() if not isinstance(model, Model | str)]:
        raise UsageError(f'models["{strays[0]}"] must be an agents.Model, or the name of one.')
    if "_grbl_root" in vars(agent):
        agent = cast(A, agent.clone())
    Guard(agent, grbl, identify, models or {}).take(agent)
    with _installing:
        if not isinstance(runner := get_default_agent_runner(), GuardingRunner):
            set_default_agent_runner(GuardingRunner(runner))
    return agent


class GuardingRunner(AgentRunner):
    def __init__(self, inner: AgentRunner) -> None:
        self._inner = inner

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        launch = _Launch(starting_agent, input, options)
        try:
            with running(launch.run):
                return launch.started(await self._inner.run(starting_agent, input, **options))
        finally:
            await launch.finish()

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        if binding_of(_first(starting_agent, input)):
            return super().run_sync(starting_agent, input, **options)  # It drives `run` above.
        with running(None):
            return self._inner.run_sync(starting_agent, input, **options)

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResultStreaming:
        launch = _Launch(starting_agent, input, options)
        with running(launch.run):
            result = launch.started(self._inner.run_streamed(starting_agent, input, **options))
        events: Any = result.stream_events

        async def stream_events() -> AsyncIterator[Any]:
            try:
                async with aclosing(events()) as stream:
                    async for event in stream:
                        yield event
            finally:
                if result.is_complete:
                    await launch.finish()

        if launch.run:
            vars(result)["stream_events"] = stream_events
        return result


R = TypeVar("R", RunResult, RunResultStreaming)


class _Launch:
    """Makes the Run if the agent is guarded, and changes `options` so that every model request passes the guard."""

    run: Run | None = None

    def __init__(self, starting_agent: Agent[Any], input: Any, options: dict[str, Any]) -> None:
        agent, passage = _first(starting_agent, input), underway.get()
        delegated = passage and getattr(passage.gate.tool, "_agent_instance", None) is starting_agent
        self._call: Passage | None = passage if delegated else None
        if (guard := self._guard_for(agent, starting_agent, passage)) is None:
            return
        given = options.get("run_config")
        config = given if isinstance(given, RunConfig) else RunConfig(**(given or {}))
        self._provider = None if given is config or "model_provider" in (given or {}) else config.model_provider
        if not isinstance(input, RunState) and not isinstance(options.get("context"), RunContextWrapper):
            options["context"] = RunContextWrapper(options.get("context"))
        own = getattr(config.model, "_grbl_own", config.model)
        provider = getattr(config.model_provider, "_grbl_own", config.model_provider)
        config = dataclasses.replace(config, model=own, model_provider=provider)
        self.run = run = Run(guard, agent, input, config, options, self._call.run if self._call else None)
        model = watched(run, own) if isinstance(own, Model) else own
        options["run_config"] = dataclasses.replace(config, model=model, model_provider=WatchedProvider(provider))
        guard.adopt(agent)

    def _guard_for(self, agent: Agent[Any], starting_agent: Agent[Any], passage: Passage | None) -> Guard | None:
        bound = binding_of(starting_agent) or binding_of(agent)
        if passage and (self._call or bound) and not (bound and bound.direct):
            return passage.run.guard
        if bound and bound.shared:
            raise UsageError(
                f'"{agent.name}" is reached from agents that are guarded with different runtimes or `identify`, so '
                "it is not clear which applies. Start from one of those, or give them all the same two."
            )
        return bound.guard if bound else None

    def started(self, result: R) -> R:
        if self._call:
            self._call.child = result
        if self.run:
            vars(result)["_grbl_run"] = self.run
        return result

    async def finish(self) -> None:
        if self.run:
            # The run's own result or error matters more. A result that stays unmarked only counts as untrusted.
            with suppress(LedgerError):
                await self.run.end()
            if self._provider and not self.run.guard.router:  # A shadow may still be using it.
                await self._provider.aclose()


def _first(starting_agent: Agent[Any], input: object) -> Agent[Any]:
    agent: Agent[Any] = (input._current_agent if isinstance(input, RunState) else None) or starting_agent
    return agent
