"""Draft a constitution from tool definitions, by what their names suggest.

Invariant: a draft trusts no result. Any tool that is not plainly a read or a write of our own state is a send. An MCP
server's annotations fill in where a name says nothing, and never make a tool milder than its name.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal

import yaml

from grbl_runtime.guards.packs import USUAL_ARGUMENTS
from grbl_runtime.text import visible
from grbl_runtime.values import Json


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_READS = _set("get list read search find lookup look show view describe count calculate check retrieve grep glob ls")
_WRITES = _set(
    "create add update edit write save set delete remove append move rename store remember cancel mark archive clear "
    "reset insert modify replace apply commit drop"
)
_SENDS = _set(
    "send post reply forward share invite publish pay transfer refund charge book buy purchase notify upload push "
    "deploy execute exec run submit"
)
# Where an outsider can watch what is asked for, and what has an audience once it is written.
_REMOTE = _set("web webpage internet google bing http url browse browser fetch download crawl scrape site website")
_OWN = _set("note notes memory memories file files directory folder draft drafts todo todos setting settings")
_INBOUND = _REMOTE | _set(
    "inbox mail email emails message messages comment comments review reviews ticket tickets issue issues channel "
    "channels tweet tweets calendar event events transactions"
)
OUTSIDERS_FIELDS = _set(
    "sender from author payer participants attendees organizer organiser cc subject title body text content message "
    "description comment comments snippet summary memo note notes url link filename location"
)
DESTINATIONS = _set("to cc bcc recipient recipients email address iban account url channel phone payee destination")
_PROSE = _set("subject body text content message note description title comment summary reason memo")
_AMOUNTS = _set("amount price total")
_PLACES = _set("path paths directory dir folder")


@dataclass(frozen=True, slots=True)
class ToolDefinition:
    """A tool as its model is shown it. `schema` is the JSON Schema of its arguments, and `returns` of its result."""

    name: str
    description: str = ""
    schema: Mapping[str, Json] = field(default_factory=dict)
    returns: Mapping[str, Json] = field(default_factory=dict)
    claims: Mapping[str, Json] = field(default_factory=dict)
    """An MCP server's annotations."""
    kind: Literal["tool", "hosted", "handoff"] = "tool"
    """A hosted tool is out of the guard's reach. A plain handoff is checked only if the constitution names it."""

    @property
    def arguments(self) -> Mapping[str, Json]:
        return self.schema.get("properties") or {}

    @property
    def required(self) -> list[str]:
        required = self.schema.get("required")
        return [name for name in self.arguments if name in required] if isinstance(required, list) else []

    @property
    def urls(self) -> list[str]:
        """The arguments that take a URL."""
        return [
            name
            for name, schema in self.arguments.items()
            if name in USUAL_ARGUMENTS["urls"]
            or {"url", "urls", "uri", "href"}.intersection(words(name)[-1:])
            or re.search("'format': 'ur[il]'", repr(schema))
        ]


def words(name: str) -> list[str]:
    """The words of `sendEmail`, `send_email` or `mail.send`."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def likely_effect(tool: ToolDefinition) -> str | None:
    """What the names of a tool and its arguments say that it does, if they say."""
    name, arguments = set(words(tool.name)), set(tool.arguments)
    own_name = tool.name.split("__", 1)[-1]  # A server called "search" does not make its tools reads.
    leading = next((word for word in words(own_name) if word in _READS | _WRITES | _SENDS), None)
    if name & _REMOTE or tool.urls or arguments & {*USUAL_ARGUMENTS["shell"], "code"}:
        return "send"
    if leading in _READS and not name & {"and", "or"} and "sql" not in arguments:
        return "read"
    if name & _SENDS:
        return "send"
    return "write" if name & _WRITES else None


def reads_outsiders(name: str) -> bool:
    """Whether a tool's name says that it brings in what other people wrote."""
    subject = list(takewhile(lambda word: word not in ("by", "in", "for"), words(name)))
    return bool(_INBOUND.intersection(subject)) and not (_SENDS | _WRITES).intersection(subject[:1])


def topic(name: str) -> frozenset[str]:
    """What a tool works on: `save_note` and `read_notes` have the same topic."""
    return frozenset(word.removesuffix("s") for word in words(name) if word not in _READS | _WRITES | {"all", "by"})


_FOR_AGENT = (
    "# Write `trusted` if the system prompt holds only your own words, and no retrieved text.",
    "# Until then every conversation counts as exposed from its start, and more calls ask.",
    "prompt: untrusted",
)
_FOR_GATEWAY = (
    "# The gateway sees neither the user's words nor what else the model has read. So a write or a send is held",
    "# unless each argument is free, comes from a trusted result, or fits a `like` or a `when` under vouch.",
    "# Keep `from: [user]` beside those: it lets the user approve any other value.",
)


def draft(name: str, tools: Iterable[ToolDefinition], *, gateway: bool = False) -> str:
    """The YAML text of a commented constitution that loads as it is. With `gateway`, its advice is for `grbl mcp`."""
    found = list(tools)
    tools, hosted = [tool for tool in found if tool.kind == "tool"], [tool for tool in found if tool.kind == "hosted"]
    lines = [
        "# Drafted by `grbl init` from the tools' names. Read each guess, then run `grbl check`.",
        f"name: {_yaml(name)}",
        "",
        "# Use observe to record the verdicts for a while before any is enforced.",
        "mode: enforce",
        "",
        *(_FOR_GATEWAY if gateway else _FOR_AGENT),
        "",
        "# effect  read changes nothing and tells no outsider; write changes your own state; send leaves.",
        '# trust   What in the result no outsider can choose: none, all, or JSONPaths such as ["$[*].id"].',
        "#         A sender, a subject, a title or a payer's name is an outsider's choice.",
        "# free    Arguments that the model may fill as it likes after it has read untrusted text. All others",
        "#         must then come from the user or from a trusted result, or the call is held for approval.",
        "# vouch   Arguments that must always come from the sources you name.",
        *(["tools:"] if tools else ["# tools:", "#   read_inbox: {effect: read, trust: none}"]),
        *(line for tool in tools for line in _entry(tool)),
        "",
        *(_unguarded(hosted) if hosted else ()),
        "include:",
        "  - secrets  # Denies calls that carry a credential, and removes credentials from results.",
        *_packs(tools),
        "",
        *_caps(tools),
    ]
    return "\n".join(lines) + "\n"


def _yaml(text: str) -> str:
    plain = re.fullmatch(r"[A-Za-z_][\w.-]*", text, re.ASCII) and text.lower() not in ("true", "false", "null")
    return text if plain else yaml.safe_dump(text, default_style='"', allow_unicode=True, width=math.inf).strip()


def _list(names: Iterable[str]) -> str:
    return f"[{', '.join(map(_yaml, names))}]"


def _entry(tool: ToolDefinition) -> Iterator[str]:
    destinations = [name for name in tool.arguments if DESTINATIONS.intersection(words(name)[-1:])]
    effect, doubt = _effect(tool, destinations)
    if summary := " ".join(tool.description.strip().partition("\n")[0].split()):
        yield f"  # {visible(summary)[:110]}"
    yield f"  {_yaml(tool.name)}:"
    yield f"    effect: {effect}{doubt and '  # '}{doubt}"
    if reads_outsiders(tool.name):
        yield "    trust: none  # Outsiders write this. Trust at most the ids that your own system assigns."
    elif effect == "read":
        yield "    trust: none  # Use all if only you and the user can write what this returns."
    free = [name for name in tool.arguments if name in _PROSE and name not in tool.urls]
    if free and likely_effect(tool) in ("write", "send"):
        yield f"    free: {_list(free)}"
    places = [name for name in tool.arguments if _PLACES.intersection(words(name)[-1:])] if effect != "read" else []
    suggested = dict.fromkeys(places, ", when: \"inside(value, '/srv/files')\"")
    suggested |= dict.fromkeys(destinations if effect == "send" else (), "")
    if tool.urls or suggested:
        yield "    vouch:" if tool.urls else "    # vouch:"
    for name in tool.urls:
        yield f"      {_yaml(name)}: {{from: [user], like: [docs.example.com]}}  # List the hosts that it may reach."
    yield from (
        f"    #   {_yaml(name)}: {{from: [user]{more}}}" for name, more in suggested.items() if name not in tool.urls
    )


def _effect(tool: ToolDefinition, destinations: list[str]) -> tuple[str, str]:
    """The effect to declare, and what is doubtful about it."""
    likely, read_only, open_world = likely_effect(tool), *map(tool.claims.get, ("readOnlyHint", "openWorldHint"))
    if likely == "send":
        return "send", ""
    if open_world is True:
        return "send", "The server says that it reaches the outside world."
    if likely == "read" and read_only is not False:
        return "read", ""
    if likely is None and read_only is True and open_world is False:
        return "read", "Only the server says so."
    if not set(destinations) - {"destination"}:
        if likely == "write" and _OWN.intersection(words(tool.name)):
            return "write", ""
        if open_world is False:
            return "write", "Only the server says that nothing leaves."
    if likely or read_only is False:
        return "send", "Use write if nobody outside can see the change."
    return "send", "The name does not say, so this is the strictest choice."


def _unguarded(tools: list[ToolDefinition]) -> Iterator[str]:
    yield "# No rule can reach these tools, so the agent is refused until you remove them or accept that:"
    yield f"# unguarded: {_list(tool.name for tool in tools)}"
    yield ""


def _packs(tools: list[ToolDefinition]) -> Iterator[str]:
    # A pack that needs a setting only the author knows is left commented out.
    for pack, mark, settings in (
        ("urls", "", ""),
        ("shell", "", ""),
        ("paths", "# ", ", folders: [/srv/files]"),
        ("sql", "# ", ", dialect: postgres"),
    ):
        names = []
        for tool in tools:
            telling = set(USUAL_ARGUMENTS[pack]) - {"source", "destination", "script"}
            if not {"sql", "database", "db"}.intersection(words(tool.name)):
                telling -= {"query", "statement"}
            if telling.intersection(tool.required):
                names.append(tool.name)
        if names:
            yield f"  {mark}- {{pack: {pack}, tools: {_list(names)}{settings}}}"


def _caps(tools: list[ToolDefinition]) -> Iterator[str]:
    paying = ((tool.name, name) for tool in tools if likely_effect(tool) != "read" for name in tool.arguments)
    tool, amount = next(((tool, name) for tool, name in paying if name in _AMOUNTS), ("send_money", "amount"))
    yield from (
        "# Rules restrict single calls, and limits their total. Conditions are CEL.",
        "# rules:",
        "#   - id: large-amount",
        f"#     tools: {_list([tool])}",
        f"#     when: args.{amount} > 1000",
        "#     then: ask",
        "#     because: Large amounts need a second person.",
        "#     examples:",
        f"#       - {{args: {{{amount}: 1001}}, expect: ask}}",
        f"#       - {{args: {{{amount}: 1000}}, expect: allow}}",
        "# limits:",
        f"#   - {{id: daily-total, tools: {_list([tool])}, sum: args.{amount}, max: 5000, per: global, window: 24h}}",
    )
