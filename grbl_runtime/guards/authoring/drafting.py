"""Draft a constitution from tool definitions."""

import json
import re
from collections.abc import Iterable, Iterator
from importlib.resources import files

import yaml

from grbl_runtime.guards.authoring import vocabulary as known
from grbl_runtime.guards.authoring.definition import ToolDefinition
from grbl_runtime.guards.authoring.entries import Entry, entry_for
from grbl_runtime.guards.authoring.guessing import Guess
from grbl_runtime.guards.authoring.yaml_text import inline
from grbl_runtime.guards.packs import USUAL_ARGUMENTS
from grbl_runtime.guards.schema.tools import Tool
from grbl_runtime.guards.secrets.names import suspicion
from grbl_runtime.text import visible
from grbl_runtime.values import Json

_HEAD = """\
# Drafted by `grbl init`. `grbl check` says what it leaves open, and `grbl tune` what would make it ask less.
name: {name}

# Use observe to record the verdicts for a while before any is enforced.
mode: {mode}

{setting}

# What a person has approved once is not asked about again in that conversation.
approvals: {{teach: conversation}}

# Once the model has read untrusted text, each argument of a write or a send needs a voucher: the same value in the
# user's words or in a trusted result. A call that lacks one is held for approval.
#   effect   read changes nothing and tells no outsider; write changes your own state; send leaves.
#   trust    What no outsider can choose in the result: ids, all, or JSONPaths. A sender or a title is their choice.
#   asked    The user must have asked for this kind of action.
#   free     Arguments that need no voucher. `options: free` adds flags and the values of an enum.
#   vouch    Arguments whose voucher must come from the sources named.
#   follow   site accepts a link on a site that the user named. For research, link accepts any link that was read.
#            words accepts a text that is put together from the user's words."""
_FOR_AGENT = """\
# Write `trusted` if the system prompt holds only your own words, and no retrieved text.
prompt: untrusted
# Write `untrusted` if outsiders write the user's messages, as when inbound mail starts the agent.
user: trusted"""
_FOR_GATEWAY = """\
# The gateway sees neither the user's words nor what else the model has read. So a write or a send is held
# unless it needs no request, and each argument is free, comes from a trusted result, or fits a `like` or a `when`.
# Keep `from: [user]` beside those: it lets the user approve any other value."""


def draft(
    name: str,
    tools: Iterable[ToolDefinition],
    *,
    gateway: bool = False,
    mode: str = "enforce",
    workspace: str | None = None,
) -> str:
    """The YAML text of a commented constitution that loads as it is.

    With `gateway`, it is for `grbl mcp`. In the folder `workspace`, the agent may write files of its own choosing.
    """
    found = list(tools)
    guesses = [Guess(tool) for tool in found if tool.kind == "tool"]
    entries = {each.tool.name: entry_for(each) for each in guesses}
    _apply_presets(guesses, entries)
    for each in guesses:
        _fit_to_place(each, entries[each.tool.name], gateway, workspace)
    if not any("opens" in entry.keys for entry in entries.values()):  # There is no page or file to follow.
        for entry in entries.values():
            follow = entry.keys.pop("follow", {})
            entry.put("follow", {name: ways for name, ways in follow.items() if ways == ["words"]})
    lines = [
        _HEAD.format(name=inline(name), mode=mode, setting=_FOR_GATEWAY if gateway else _FOR_AGENT),
        *(["tools:"] if guesses else ["# tools:", "#   read_inbox: {effect: read, trust: ids}"]),
        *(line for each in guesses for line in _lines(each, entries[each.tool.name])),
        "",
        *_unguarded([tool.name for tool in found if tool.kind == "hosted"]),
        "include:",
        *_packs(guesses),
        "",
        *_caps(guesses),
    ]
    return "\n".join(lines) + "\n"


def _apply_presets(tools: list[Guess], entries: dict[str, Entry]) -> None:
    presets = yaml.safe_load(files(__package__).joinpath("presets.yaml").read_text(encoding="utf-8"))
    for each in tools:
        tool = each.tool
        server = tool.name.removesuffix(tool.own_name)
        for preset in presets.values():
            # A namesake that takes an address or a link is another tool.
            if all(server + sign in entries for sign in preset["signs"]) and (preset["signs"] or not each.is_addressed):
                for key, value in preset["tools"].get(tool.own_name, {}).items():
                    entries[tool.name].keys.pop(key, None)
                    entries[tool.name].put(key, _fitted(key, value, tool, server))


def _fitted(key: str, value: Json, tool: ToolDefinition, server: str) -> Json:
    """A preset's value without the arguments that this version of the tool lacks."""
    if key == "vouch":
        ways = json.loads(json.dumps(value).replace("{server}", re.sub(r"[^\w.-]", "", server)))
        return {name: way for name, way in ways.items() if name in tool.arguments}
    return [name for name in value if name in tool.arguments] if key == "free" and value != "all" else value


def _fit_to_place(tool: Guess, entry: Entry, gateway: bool, workspace: str | None) -> None:
    keys, writes = entry.keys, entry.keys["effect"] == "write"
    if writes and gateway and not tool.is_grave and (keys.get("free") == "all" or tool.works_on_a_file):
        keys.pop("asked", None)  # The gateway could never see a request. A path still needs its voucher.
    if writes and tool.tool.scratch:
        entry.keys = {"effect": "write"} | ({"asked": []} if tool.is_grave else {})
        entry.put("free", "all", "Its files exist only in the conversation's state.")
    elif workspace:
        # Hidden files are where a write turns into code that runs, or into a setting.
        inside = f"inside(value, {json.dumps(workspace)}) && !path_like(value, ['.?*'])"
        way = {"from": ["user"], "when": inside}
        paths = tool.takes(known.PATHS | {"source", "destination"})
        if tool.shell:
            entry.put("writes", way)
        elif writes and keys.get("free") != "all" and "delete" not in tool.kinds:
            entry.put("vouch", keys.get("vouch", {}) | dict.fromkeys(paths, way))


def _lines(tool: Guess, entry: Entry) -> Iterator[str]:
    if tool.summary:
        yield f"  # {visible(tool.summary)[:110]}"
    yield f"  {inline(tool.tool.name)}:"
    for key in filter(entry.keys.__contains__, Tool.model_fields):
        note = visible(entry.notes.get(key, ""))
        yield f"    {key}: {inline(entry.keys[key])}{note and '  # '}{note}"


def _unguarded(names: list[str]) -> Iterator[str]:
    if names:
        yield "# No rule can reach these tools, so the agent is refused until you remove them or accept that:"
        yield f"# unguarded: {inline(names)}"
        yield ""


def _packs(tools: list[Guess]) -> Iterator[str]:
    def taking(pack: str) -> list[str]:
        usual = set(USUAL_ARGUMENTS[pack]) - {"source", "destination"}
        return [each.tool.name for each in tools if usual.intersection(each.tool.required)]

    logins = [each.tool.name for each in tools if any(map(suspicion, each.tool.arguments))]
    secrets = inline({"pack": "secrets", "logins": logins} if logins else "secrets")
    yield f"  - {secrets}  # Stops calls that carry a credential, and removes credentials from results."
    # A pack that needs a setting which only the author knows is left commented out.
    for pack, names, settings in (
        ("urls", taking("urls"), {}),
        ("shell", [each.tool.name for each in tools if each.shell], {}),
        ("paths", taking("paths"), {"folders": ["/srv/files"]}),
        ("sql", [each.tool.name for each in tools if each.sql], {"dialect": "postgres"}),
    ):
        if names:
            yield f"  {'# ' if settings else ''}- {inline({'pack': pack, 'tools': names} | settings)}"


def _caps(tools: list[Guess]) -> Iterator[str]:
    paying = ((each.tool.name, name) for each in tools if not each.only_reads for name in each.tool.arguments)
    tool, amount = next(((tool, name) for tool, name in paying if name in known.AMOUNTS), ("send_money", "amount"))
    yield from (
        "# Rules restrict single calls, and limits their total. Conditions are CEL.",
        "# rules:",
        "#   - id: large-amount",
        f"#     tools: {inline([tool])}",
        f"#     when: args.{amount} > 1000",
        "#     then: ask",
        "#     because: Large amounts need a second person.",
        "#     examples:",
        f"#       - {{args: {{{amount}: 1001}}, expect: ask}}",
        f"#       - {{args: {{{amount}: 1000}}, expect: allow}}",
        "# limits:",
        f"#   - {{id: daily-total, tools: {inline([tool])}, sum: args.{amount}, max: 5000, per: global, window: 24h}}",
    )
