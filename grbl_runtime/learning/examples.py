"""Run the examples that stand under a constitution's rules."""

from dataclasses import dataclass

from grbl_runtime.guards.schema.base import is_glob, names_tool
from grbl_runtime.guards.schema.constitution import Constitution, Location
from grbl_runtime.guards.schema.rules import Example, Rule
from grbl_runtime.learning.replay.changes import last_screening
from grbl_runtime.runtime import Runtime


@dataclass(frozen=True, slots=True)
class ExampleResult:
    """One example, and what its rule did with it."""

    location: Location
    rule: str
    expected: str
    got: str
    reason: str


def run_examples(constitution: Constitution, now: float) -> list[ExampleResult]:
    """Put each example through a conversation in memory. Only the example's own rule counts toward its verdict."""
    results, clock = [], [now]
    with Runtime.rehearsal(constitution, clock=lambda: clock[0]) as runtime:
        for n, rule in enumerate(constitution.rules):
            for k, example in enumerate(rule.examples):
                # An example without a time describes the rule while it is in force.
                default = min(now, rule.expires.timestamp() - 1) if rule.expires else now
                clock[0] = example.now.timestamp() if example.now else default
                got, reason = _run(runtime, f"{n}/{k}", rule, example)
                results.append(ExampleResult(("rules", n, "examples", k), rule.id, example.expect, got, reason))
    return results


def _run(runtime: Runtime, id: str, rule: Rule, example: Example) -> tuple[str, str]:
    chat = runtime.conversation(id, principal=example.principal, context=example.context, attrs=example.attrs)
    if example.said is not None:
        chat.user_said(example.said)
    for earlier in example.history:
        chat.record(chat.imported_call(earlier.tool, earlier.args), earlier.result)
    if example.exposed:
        chat.saw("untrusted text", source="example")
    if rule.at == "answer":
        chat.answer(example.answer)
    else:
        tool = example.tool or _some_tool(runtime.constitution, rule)
        decision = chat.imported_call(tool, example.args)
        if rule.at == "call":
            unmatched = "" if names_tool(rule.tools, tool) else f"The rule does not cover {tool}."
            return next(((f.then, f.because) for f in decision.findings if f.rule == rule.id), ("allow", unmatched))
        chat.record(decision, example.result)
    return last_screening(chat, getattr(example, rule.at)).get(rule.id, "allow"), ""


def _some_tool(constitution: Constitution, rule: Rule) -> str:
    first = rule.tools[0] if rule.tools else "*"
    covered = (name for name in constitution.tools if names_tool((first,), name))
    return next(covered, first.replace("*", "tool").replace("?", "x")) if is_glob(first) else first
