"""Say in plain words what a fully hijacked model can do under a constitution, with nobody being asked."""

from collections.abc import Iterable, Iterator, Sequence

from grbl_runtime import text
from grbl_runtime.guards.authoring.definition import ToolDefinition
from grbl_runtime.guards.schema.base import names_tool
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.guards.schema.tools import Tool, Vouch

POINTERS = {
    "site": "a link on a site that the user named",
    "link": "any link that it has read",
    "file": "a value in a file that the user named",
    "sender": "the address of a sender whom the user named",
    "words": "put together from the user's words",
}
_SOURCES = {"user": "the user", "operator": "the system prompt"}
_NAMED = 6


def reach(constitution: Constitution, definitions: Iterable[ToolDefinition] = ()) -> dict[str, str]:
    """What is left open, by what it concerns. It errs toward more: a rule's condition is named, and not worked out."""
    defined = {tool.name: tool for tool in definitions if tool.kind == "tool"}
    tools = dict.fromkeys(defined, Tool()) | constitution.tools
    tools = {name: tool for name, tool in tools.items() if not always_stopped(constitution, name)}
    found = {}
    if constitution.mode == "observe":
        found["do anything"] = "observe mode holds only what protected text holds. Once it is enforced, this is left."
    found["say anything"] = "its answers can mislead the user."
    if reads := [name for name, tool in tools.items() if tool.effect == "read" and not tool.vouch]:
        found["read anything"] = f"through {listed(reads)}."
    if constitution.unguarded:
        found["act unchecked"] = f"through {listed(constitution.unguarded)}."
    found["pick trusted values"] = f"it chooses freely among {'; '.join(_trusted(constitution))}."
    if any(tool.asked for tool in tools.values()):
        found["stretch a request"] = (
            "one is known by its words alone, may have been about something else, and covers any number of calls."
        )
    for name in tools:
        if name not in reads:
            found[f"call {name}"] = describe(
                constitution, name, list(defined[name].arguments) if name in defined else None
            )
    if not defined:
        found["call any other tool"] = "with trusted values only."
    return found


def always_stopped(constitution: Constitution, tool: str) -> bool:
    """Whether a rule holds or denies each call of the tool after exposure."""
    return any(
        rule.at == "call" and rule.then != "warn" and rule.when.strip() in ("true", "exposed") and not rule.expires
        for rule in constitution.all_rules
        if names_tool(rule.tools, tool)
    )


def describe(constitution: Constitution, name: str, arguments: Sequence[str] | None) -> str:
    """How a hijacked model can call one tool. `arguments` is None if they are not known."""
    tool = constitution.tools.get(name, Tool())
    if arguments == [] and not tool.asked and tool.free != "all":
        return "never."
    asked = [each.replace("*", "...") if each != "delegate" else "do what a text says" for each in tool.asked]
    when = f"if the user asked to {listed(asked, 'or')}" if asked else "at any time"
    sentences = [f"{when}{''.join(f', {part}' for part in _arguments(tool, arguments))}."]
    if tool.read_when:
        sentences.append(f"If `{tool.read_when.strip()}`, it needs none of that.")
    if tool.sql:
        sentences.append("It can run any query that only reads.")
    if tool.shell:
        place = _way(tool.writes) if tool.writes else "trusted"
        sentences.append(f"It can run any command that only reads, and write any text to a path that is {place}.")
    if tool.links:
        sentences.append(f"Its text can link to {listed(tool.links)}.")
    clauses = [rule for rule in constitution.all_rules if rule.tools and rule.at == "call" and rule.then != "warn"]
    bounds = [each.id.partition("/")[0] for each in (*clauses, *constitution.limits) if names_tool(each.tools, name)]
    if bounds:
        sentences.append(f"Bounded by {listed(list(dict.fromkeys(bounds)))}.")
    return " ".join(sentences)


def _arguments(tool: Tool, arguments: Sequence[str] | None) -> Iterator[str]:
    known = arguments or ()
    if tool.effect == "read" or (tool.free == "all" and not known):
        yield "with any arguments"
    elif free := [name for name in known if tool.frees(name)] if tool.free == "all" else tool.free:
        yield f"with any {listed(free)}"
    for name in dict.fromkeys([*tool.vouch, *tool.follow]):
        ways = [_way(tool.vouch[name]) if name in tool.vouch else "trusted"]
        yield f"with {name} {listed([*ways, *(POINTERS[each] for each in tool.follow.get(name, ()))], 'or')}"
    if tool.effect != "read" and tool.free != "all":
        rest = [name for name in known if not (tool.frees(name) or name in tool.vouch or name in tool.follow)]
        options = " or harmless options" if tool.options == "free" else ""
        if rest or arguments is None:
            yield f"with trusted values{options} for {listed(rest) or 'the rest'}"


def _way(vouch: Vouch) -> str:
    ways = [f"from {listed([_SOURCES.get(each, each) for each in vouch.sources], 'or')}"] if vouch.sources else []
    ways += [f"like {listed(vouch.like, 'or')}"] if vouch.like else []
    ways += [f"such that `{vouch.when.strip()}`"] if vouch.when else []
    return " or ".join(ways)


def _trusted(constitution: Constitution) -> Iterator[str]:
    if constitution.user == "trusted":
        yield "the user's words"
    if constitution.prompt == "trusted":
        yield "the system prompt"
    tools = constitution.tools
    if ids := [name for name, tool in tools.items() if "ids" in tool.trust]:
        yield f"the ids from {listed(ids, limit=3)}"
    if whole := [name for name, tool in tools.items() if tool.trust == "all"]:
        yield f"the results of {listed(whole)}"
    if parts := [name for name, tool in tools.items() if not isinstance(tool.trust, str) and tool.trust != ("ids",)]:
        yield f"the declared fields of {listed(parts)}"
    if constitution.approvals.teach != "none":
        yield "values that a reviewer has approved"
    yield "trusted memories"


def listed(items: Sequence[str], conjunction: str = "and", limit: int = _NAMED) -> str:
    """The items as a sentence lists them. Past `limit`, the rest are counted."""
    if len(items) > limit + 1:
        items = [*items[:limit], f"{len(items) - limit} more"]
    return text.listed(items, conjunction)
