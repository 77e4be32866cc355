"""Puts an agent, and every agent that it can reach, under a guard.

Invariant: the guard is part of the agent's class. So it holds for clones, and for whatever tools, MCP servers,
handoffs and hooks the agent is given later. Nothing else in the process is changed.
"""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

from agents import Agent, Handoff, Model, RunContextWrapper, Tool, handoff

from grbl_runtime.adapters.common.setup import Identify
from grbl_runtime.adapters.openai_agents import internals
from grbl_runtime.adapters.openai_agents.answers import CheckedBehaviour
from grbl_runtime.adapters.openai_agents.approvals import resume
from grbl_runtime.adapters.openai_agents.gates import Gate, calling
from grbl_runtime.adapters.openai_agents.handoffs import gated_handoff
from grbl_runtime.adapters.openai_agents.models import Watched, watch
from grbl_runtime.adapters.openai_agents.runs import AgentRun, Guard, active, required
from grbl_runtime.adapters.openai_agents.tools import OUT_OF_REACH, gate_for, hosted_among, out_of_reach, overrides
from grbl_runtime.core.model_call import refuse_unguarded
from grbl_runtime.core.steps import arun_steps
from grbl_runtime.errors import UsageError
from grbl_runtime.runtime import Runtime

A = TypeVar("A", bound=Agent[Any])


def guard(
    agent: A, grbl: Runtime, *, identify: Identify | None = None, models: Mapping[str, Model | str] | None = None
) -> A:
    """Guard an agent in place, with its handoffs and its agents used as tools, and return it. Run it as before.

    `identify` is a function from the run's RunContextWrapper to any of `principal`, `context` and `attrs`. `models`
    names the models of the constitution's successions. An agent that `guard` has been given before keeps that guard,
    and a clone is returned. Raises UsageError, and changes nothing, for a tool that cannot be guarded.
    """
    if not isinstance(agent, Agent):
        raise UsageError('`guard` takes an agents.Agent and a Runtime: guard(agent, Runtime("constitution.yaml")).')
    if strays := [name for name, model in (models or {}).items() if not isinstance(model, Model | str)]:
        raise UsageError(f'models["{strays[0]}"] must be an agents.Model, or the name of one.')
    if "grbl_root" in vars(agent):
        agent = cast(A, agent.clone())
    given, reached = Guard(agent, grbl, identify, models or {}), list(_reachable(agent))
    for each, by_handoff in reached:
        if by_handoff and each is not agent:
            _refuse_rival(given, each)
        if each is agent or not _has_own_guard(each):
            hosted = [*filter(None, map(out_of_reach, each.tools)), *hosted_among(overrides(each.model_settings))]
            refuse_unguarded(given.constitution, hosted, OUT_OF_REACH)
    _bind(agent, Binding(given, direct=True))
    vars(agent)["grbl_root"] = True
    for each, _ in reached:
        _adopt(given, each)
        given.tool_names.update(getattr(tool, "qualified_name", None) or tool.name for tool in each.tools)
        given.tool_names.update(item.tool_name for item in each.handoffs if isinstance(item, Handoff))
    given.unlisted = {id(each) for each, _ in reached if each.mcp_servers}
    if not given.unlisted:
        given.lint(given.tool_names)
    return agent


class Binding(NamedTuple):
    guard: Guard
    direct: bool = False
    """`guard` was given this very agent. It did not just reach it."""
    shared: bool = False
    """Guards that disagree have reached it, so a run cannot start there."""


class GuardedAgent(Agent[Any]):
    """Comes before the agent's own class."""

    grbl: ClassVar[Binding]
    unguarded_class: ClassVar[type[Agent[Any]]]
    model: Any = Watched()

    @property
    def tools(self) -> list[Tool]:
        """The runner reads this before any of the application's code runs, which is the guard's cue to start."""
        if launch := internals.launch():
            _start(self, launch)
        return cast(list[Tool], vars(self)["tools"])

    @tools.setter
    def tools(self, tools: list[Tool]) -> None:
        vars(self)["tools"] = tools

    @property
    def handoffs(self) -> list[Any]:
        """A saved state may resume at a target that was added after `guard`. The SDK finds that target here."""
        handoffs: list[Any] = vars(self)["handoffs"]
        for target in map(internals.agent_of, handoffs):
            if target and not isinstance(target, GuardedAgent):
                _bind(target, Binding(self.grbl.guard))
        return handoffs

    @handoffs.setter
    def handoffs(self, handoffs: list[Any]) -> None:
        vars(self)["handoffs"] = handoffs

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        """The SDK calls this first in every turn and every resume, and when it loads a RunState."""
        tools = await super().get_all_tools(run_context)
        earlier: dict[int, Gate[Any]] = vars(self).get("grbl_gates", {})
        gates = [gate if (gate := earlier.get(id(tool))) and gate.fits(tool) else gate_for(tool) for tool in tools]
        found = [gate for gate in gates if gate]
        vars(self)["grbl_gates"] = {id(gate.tool): gate for gate in found}
        if (run := active()) and run_context is run.context:
            run.agent, given = self, run.guard
            for agent in filter(None, (self, *map(internals.agent_of, tools))):
                _adopt(given, agent)
            if id(self) in given.unlisted:
                given.unlisted.discard(id(self))
                given.tool_names.update(gate.name for gate in found)
                if not given.unlisted:
                    given.lint(given.tool_names)
            await run.hear()
            if run.state and not run.begun:
                constitution = (await arun_steps(run.core.rulebook())).constitution
                refuse_unguarded(constitution, filter(None, map(out_of_reach, tools)), OUT_OF_REACH)
                await resume(run, run.state, found)
            run.begun = True
        return [gate.gated if gate else tool for tool, gate in zip(tools, gates, strict=True)]

    async def get_system_prompt(self, run_context: RunContextWrapper[Any]) -> str | None:
        required(f'The agent "{self.name}"')
        return await super().get_system_prompt(run_context)


def _start(agent: GuardedAgent, launch: internals.Launch) -> None:
    """Make the guarded run. An agent that was only reached follows the guard of the run whose tool starts it."""
    bound = (launch.agent if isinstance(launch.agent, GuardedAgent) else agent).grbl
    outer, tool = calling.get() or (None, None)
    if bound.shared and not outer:
        raise UsageError(
            f'"{agent.name}" is reached from agents that are guarded with different runtimes or `identify`, so '
            "it is not clear which applies. Start from one of those, or give them all the same two."
        )
    given = outer.guard if outer and not bound.direct else bound.guard
    internals.attach(AgentRun(given, agent, launch, outer if internals.agent_of(tool) is launch.agent else None))
    watch(launch.config)
    _adopt(given, agent)


def _adopt(given: Guard, agent: Agent[Any]) -> None:
    """Guard one agent that a run may come to, unless it has a guard of its own."""
    if not isinstance(agent, GuardedAgent):
        _bind(agent, Binding(given))
    elif not (agent.grbl.direct or agent.grbl.shared or given.agrees_with(agent.grbl.guard)):
        _bind(agent, Binding(given, shared=True))
    handoffs = [gated_handoff(handoff(h) if isinstance(h, Agent) else h, _arrive) for h in agent.handoffs]
    if any(new is not old for new, old in zip(handoffs, agent.handoffs, strict=True)):
        agent.handoffs = [*handoffs]
    if callable(behaviour := agent.tool_use_behavior) and not isinstance(behaviour, CheckedBehaviour):
        agent.tool_use_behavior = CheckedBehaviour(behaviour)


def _arrive(run: AgentRun, target: Agent[Any]) -> None:
    _refuse_rival(run.guard, target)
    _adopt(run.guard, target)


def _refuse_rival(given: Guard, agent: Agent[Any]) -> None:
    if isinstance(agent, GuardedAgent) and agent.grbl.direct and not given.agrees_with(agent.grbl.guard):
        raise UsageError(
            f'A handoff leads to "{agent.name}", which is guarded with another runtime or `identify`. A run has '
            "one of each: guard only the first agent, and those that it reaches are guarded with it."
        )


def _has_own_guard(agent: Agent[Any]) -> bool:
    return isinstance(agent, GuardedAgent) and agent.grbl.direct


def _bind(agent: Agent[Any], binding: Binding) -> None:
    own = agent.unguarded_class if isinstance(agent, GuardedAgent) else type(agent)
    members = {"grbl": binding, "unguarded_class": own, "__module__": own.__module__, "__qualname__": own.__qualname__}
    agent.__class__ = type(own)(own.__name__, (GuardedAgent, own), members)  # type: ignore[misc]


def _reachable(root: Agent[Any]) -> Iterator[tuple[Agent[Any], bool]]:
    """Each agent once, and whether handoffs alone lead to it."""
    queue, seen = [(root, True)], {id(root)}
    while queue:
        agent, by_handoff = queue.pop(0)
        yield agent, by_handoff
        for route, how in [*((h, by_handoff) for h in vars(agent)["handoffs"]), *((t, False) for t in agent.tools)]:
            if (target := internals.agent_of(route)) and id(target) not in seen:
                seen.add(id(target))
                if how or not _has_own_guard(target):
                    queue.append((target, how))
