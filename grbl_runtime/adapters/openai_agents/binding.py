"""Putting an agent, and every agent that it can reach, under a guard.

Invariant: the guard is part of the agent's class. So it holds for clones, and for whatever tools, MCP servers,
handoffs and hooks the agent is given later.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from agents import Agent, Handoff, Model, RunContextWrapper, Tool, handoff

from grbl_runtime.adapters.common import Identify, Setup, refuse_unguarded
from grbl_runtime.adapters.openai_agents.answers import CheckedBehaviour
from grbl_runtime.adapters.openai_agents.approvals import resume
from grbl_runtime.adapters.openai_agents.gates import Gate
from grbl_runtime.adapters.openai_agents.handoffs import gated_handoff, target_of
from grbl_runtime.adapters.openai_agents.models import watched
from grbl_runtime.adapters.openai_agents.natives import OUT_OF_REACH, gate_for, out_of_reach, overrides, smuggled
from grbl_runtime.adapters.openai_agents.runs import Run, active, required
from grbl_runtime.errors import UsageError

if TYPE_CHECKING:
    from grbl_runtime.core.runtime import Runtime


class Guard(Setup[Model | str]):
    """What one call of `guard` was given."""

    def __init__(
        self, agent: Agent[Any], grbl: Runtime, identify: Identify | None, models: Mapping[str, Model | str]
    ) -> None:
        super().__init__(grbl, identify, models)
        self._model = vars(agent)["model"]
        self._names: set[str] = set()
        self._unlisted: set[int] = set()

    def agrees_with(self, other: Guard) -> bool:
        return self.grbl is other.grbl and self.identify == other.identify

    def routes(self, agent: Agent[Any]) -> bool:
        """An agent that was given a model of its own keeps it."""
        own = vars(agent)["model"]
        return self.router is not None and (own == self._model or own in self.models.values())

    def take(self, root: Agent[Any]) -> None:
        """Guard `root` and all that it reaches. If any of it is refused, nothing is changed."""
        reached = list(_reachable(root))
        for agent, by_handoff in reached:
            if by_handoff and agent is not root:
                self._refuse_rival(agent)
            if agent is root or not _has_own_guard(agent):
                hosted = [*filter(None, map(out_of_reach, agent.tools)), *smuggled(overrides(agent.model_settings))]
                refuse_unguarded(self.constitution, hosted, OUT_OF_REACH)
        _bind(root, Binding(self, direct=True))
        vars(root)["_grbl_root"] = True
        for agent, _ in reached:
            self.adopt(agent)
            self._names.update(getattr(tool, "qualified_name", None) or tool.name for tool in agent.tools)
            self._names.update(item.tool_name for item in agent.handoffs if isinstance(item, Handoff))
        self._unlisted = {id(agent) for agent, _ in reached if agent.mcp_servers}
        if not self._unlisted:
            self.lint(self._names)

    def adopt(self, agent: Agent[Any]) -> None:
        """Guard one agent that a run may come to, unless it has a guard of its own."""
        bound = binding_of(agent)
        if bound is None:
            _bind(agent, Binding(self))
        elif not (bound.direct or bound.shared or self.agrees_with(bound.guard)):
            _bind(agent, Binding(self, shared=True))
        handoffs = [gated_handoff(handoff(h) if isinstance(h, Agent) else h, _handed_over) for h in agent.handoffs]
        if any(new is not old for new, old in zip(handoffs, agent.handoffs, strict=True)):
            agent.handoffs = [*handoffs]
        if callable(behaviour := agent.tool_use_behavior) and not isinstance(behaviour, CheckedBehaviour):
            agent.tool_use_behavior = CheckedBehaviour(behaviour)

    def listed(self, agent: Agent[Any], gates: list[Gate[Any]]) -> None:
        """An MCP server's tools are not known until it has been asked."""
        if id(agent) in self._unlisted:
            self._unlisted.discard(id(agent))
            self._names.update(gate.name for gate in gates)
            if not self._unlisted:
                self.lint(self._names)

    def _refuse_rival(self, agent: Agent[Any]) -> None:
        if (bound := binding_of(agent)) and bound.direct and not self.agrees_with(bound.guard):
            raise UsageError(
                f'A handoff leads to "{agent.name}", which is guarded with another runtime or `identify`. A run has '
                "one of each: guard only the first agent, and those that it reaches are guarded with it."
            )


class Binding(NamedTuple):
    guard: Guard
    direct: bool = False
    """`guard` was given this very agent. It did not just reach it."""
    shared: bool = False
    """Guards that disagree have reached it, so a run cannot start there."""


class GuardedAgent(Agent[Any]):
    """Comes before the agent's own class."""

    _grbl: ClassVar[Binding]
    _grbl_class: ClassVar[type[Agent[Any]]]

    @property
    def model(self) -> str | Model | None:
        own: str | Model | None = vars(self)["model"]
        if own is None or isinstance(own, str) or (run := active()) is None:
            return own
        return run.models.get(id(own)) or watched(run, own)

    @model.setter
    def model(self, model: str | Model | None) -> None:
        vars(self)["model"] = getattr(model, "_grbl_own", model)

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        """The SDK calls this first in every turn and every resume, and when it loads a RunState."""
        tools = await super().get_all_tools(run_context)
        earlier: dict[int, Gate[Any]] = vars(self).get("_grbl_gates", {})
        gates = [gate if (gate := earlier.get(id(tool))) and gate.fits(tool) else gate_for(tool) for tool in tools]
        found = [gate for gate in gates if gate]
        vars(self)["_grbl_gates"] = {id(gate.tool): gate for gate in found}
        if (run := active()) and run_context is run.context:
            run.agent = self
            run.guard.adopt(self)
            run.guard.listed(self, found)
            if not run.begun:
                await run.begin()
                if run.state:
                    refuse_unguarded(run.rulebook.constitution, filter(None, map(out_of_reach, tools)), OUT_OF_REACH)
                    await resume(run, run.state, found)
            await run.hear()
        return [gate.gated if gate else tool for tool, gate in zip(tools, gates, strict=True)]

    async def get_system_prompt(self, run_context: RunContextWrapper[Any]) -> str | None:
        required(f'The agent "{self.name}"')
        return await super().get_system_prompt(run_context)


def binding_of(agent: object) -> Binding | None:
    return agent._grbl if isinstance(agent, GuardedAgent) else None


def _has_own_guard(agent: Agent[Any]) -> bool:
    return bool((bound := binding_of(agent)) and bound.direct)


def _bind(agent: Agent[Any], binding: Binding) -> None:
    own = agent._grbl_class if isinstance(agent, GuardedAgent) else type(agent)
    members = {"_grbl": binding, "_grbl_class": own, "__module__": own.__module__, "__qualname__": own.__qualname__}
    agent.__class__ = type(own)(own.__name__, (GuardedAgent, own), members)  # type: ignore[misc]


def _handed_over(run: Run, target: Agent[Any]) -> None:
    run.guard._refuse_rival(target)
    run.guard.adopt(target)


def _reachable(root: Agent[Any]) -> Iterator[tuple[Agent[Any], bool]]:
    """Each agent once, and whether handoffs alone lead to it."""
    queue, seen = [(root, True)], {id(root)}
    while queue:
        agent, by_handoff = queue.pop(0)
        yield agent, by_handoff
        targets = [(target_of(item) if isinstance(item, Handoff) else item, by_handoff) for item in agent.handoffs]
        targets += [(getattr(tool, "_agent_instance", None), False) for tool in agent.tools]
        for target, how in targets:
            if isinstance(target, Agent) and id(target) not in seen:
                seen.add(id(target))
                if not _has_own_guard(target) or how:
                    queue.append((target, how))
