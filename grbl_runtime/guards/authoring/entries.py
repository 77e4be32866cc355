"""Draft what a constitution declares about one tool.

Invariant: an entry trusts nothing but ids, and a send keeps an argument that needs a voucher.
"""

import json
import re
from dataclasses import dataclass, field

from grbl_runtime.guards.authoring import vocabulary as known
from grbl_runtime.guards.authoring.guessing import Guess, Parameter, kind_of
from grbl_runtime.guards.origin.actions import words_for
from grbl_runtime.values import Json

_FIELD = re.compile(r"(?!(?:in|true|false|null)\Z)[A-Za-z_]\w*", re.ASCII)
_FROM_USER = {"from": ["user"]}


@dataclass
class Entry:
    """A tool's keys, and a comment for those that need one."""

    keys: dict[str, Json] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)

    def put(self, key: str, value: Json, note: str = "") -> None:
        """An empty value leaves the key out."""
        if value:
            self.keys[key], self.notes[key] = value, note


def entry_for(tool: Guess) -> Entry:
    entry = Entry()
    _effect(entry, tool)
    entry.put("opens", tool.opens)
    entry.put("trust", None if tool.returns_raw_text else "ids")
    if tool.returns_secrets:
        entry.put("secret", True, "Once this and untrusted text have been read, every send needs a reviewer.")
    if entry.keys["effect"] != "read" and not (tool.only_reads and "read_when" in entry.keys):
        _arguments(entry, tool)
        # A note of the agent's own harms nothing. A file that the user named for reading must not be overwritten.
        jotting = entry.keys.get("free") == "all" and tool.kinds[:1] in (("create",), ("change",))
        if not jotting or tool.mentions({"setting", "settings"}):
            entry.put("asked", asked_for(tool))
    return entry


def asked_for(tool: Guess) -> list[str]:
    """The words in which a user would ask for the tool's work. There are none for work that needs no request."""
    if tool.sql:
        return ["create", "change", "delete"]
    if tool.only_reads or tool.runs_code or tool.hands_to_staff or tool.kinds == ("login",) or _is_a_step(tool):
        return []
    if tool.verb is None:
        return list(tool.kinds) or [f"{_likely_verb(tool).removesuffix('e') or 'run'}*", "change"]
    # "Add a line" and "fix the test" both ask for a file to be written or edited.
    either = tool.kinds in (("create",), ("change",)) and (tool.effect == "write" or tool.verb in _EITHER)
    asked = ["create", "change"] if either else list(tool.kinds)
    asked += (kind for kind, names in _ALSO.get(asked[0], {}).items() if tool.mentions(names))
    if not (tool.verb in _VAGUE or words_for(tuple(asked)).found_in([tool.verb])):
        asked.append(tool.verb)
    return asked if tool.is_grave else [*asked, "delegate"]


# People cancel a meeting, and close a ticket or move it along. For a kind, its other kinds, given the tool's object.
_ALSO = {
    "delete": {"cancel": frozenset({"event", "meeting", "appointment", "reminder", "booking", "reservation"})},
    "change": {"move": known.STAGES, "cancel": known.STAGES},
}
_EITHER = ("patch", "put", "set", "upsert", "append", "write")
_VAGUE = ("create", "add", "new", "make", "put", "send", "post", "set", "submit", "place", "write", "insert", "patch")


def _is_a_step(tool: Guess) -> bool:
    """A download or a form is a step that users do not ask for by name. Its URL's voucher shows what they wanted."""
    carried = known.PROSE | known.PATHS if "publish" in tool.kinds else known.PROSE
    return tool.needs_a_url and not tool.takes(carried) and set(tool.kinds) <= {"download", "publish"}


def _likely_verb(tool: Guess) -> str:
    """The word of the name with which the description starts, as "click" in `browser_click`. Else the first."""
    start = tool.summary.lower().split()[:2]
    return next((word for word in tool.words if any(each.startswith(word) for each in start)), "".join(tool.words[:1]))


def _effect(entry: Entry, tool: Guess) -> None:
    unless = [f"!has(args.{name})" if _FIELD.fullmatch(name) else "false" for name in tool.switches]
    if tool.only_reads and not tool.names_a_host:
        if tool.is_remote:
            texts = [each.name for each in tool.arguments if each.required and each.is_text]
            unless += [f"!{_argument(name)}.contains('://')" for name in texts]
        if not unless:
            entry.put("effect", "read", "" if tool.named_to_read else "Only its description or its server says so.")
            return
        entry.put("effect", "send")
        entry.put("read_when", " && ".join(unless), "Its provider sees what is asked for." if tool.is_remote else "")
        return
    unsure = tool.effect == "send" and not (tool.names_a_host or tool.runs_code or known.OUTWARD & set(tool.kinds))
    doubt = "Use write if nobody outside can see the change." if tool.verb else "The name does not say what it does."
    entry.put("effect", tool.effect, doubt if unsure else "")
    entry.put("shell", tool.shell)
    entry.put("sql", None if tool.shell else tool.sql)
    if (choices := tool.reading_choices) and not (tool.names_a_host or tool.runs_code or tool.is_remote):
        name, reading = choices
        entry.put("read_when", f"{_argument(name)} in {_texts(reading)}")


def _argument(name: str) -> str:
    return f"args.{name}" if _FIELD.fullmatch(name) else f"args[{json.dumps(name)}]"


def _texts(options: list[Json]) -> str:
    """A CEL list. Single quotes spare the escapes that YAML would need."""
    plain = all(isinstance(each, str) and each.isidentifier() for each in options)
    return str(options) if plain else json.dumps(options)


def _arguments(entry: Entry, tool: Guess) -> None:
    vouch = {each.name: way for each in tool.arguments if (way := _voucher(tool, each))}
    free = [each for each in tool.arguments if each.name not in vouch and is_composed(tool, each)]
    note, kept = "", []
    if entry.keys["effect"] == "send" and not _is_anchored(tool, free):
        prose = [each for each in free if each.is_text and each.ends_in(known.PROSE)]
        headings = [each for each in prose if each.required and each.ends_in(known.HEADINGS)]
        kept = headings or prose or [each for each in free if each.is_text] or free
        free = [each for each in free if each not in kept]
        if kept:
            note = f"Nothing but {kept[0].name} shows what the user wanted, so that must be in their words."
    everything = entry.keys["effect"] == "write" and tool.arguments and len(free) == len(tool.arguments)
    entry.put("free", "all" if everything else [each.name for each in free], note)
    has_options = any(each.options or each.is_structured or each.is_of_type("boolean") for each in tool.arguments)
    if has_options and not everything:
        entry.put("options", "free")
    entry.put("vouch", vouch)
    filled = [each for each in tool.arguments if _is_a_step(tool) and "values" in each.words]
    follow = {each.name: ["words"] for each in kept if each.is_text and each.ends_in(known.PROSE)}
    entry.put("follow", follow | {name: ["site"] for name in tool.urls} | {each.name: ["file"] for each in filled})


def _is_anchored(tool: Guess, free: list[Parameter]) -> bool:
    """Whether every call has to name something for which a voucher is good evidence."""
    named = (each for each in tool.arguments if each not in free and not each.options)
    declares_required = any(each.required for each in tool.arguments)
    return any(
        each.required or (not declares_required and (each.is_id or each.ends_in(known.DESTINATIONS)))
        for each in named
        if not each.is_of_type("boolean")
    )


def is_composed(tool: Guess, argument: Parameter) -> bool:
    """Whether the model has to make the value up, and it chooses no target."""
    if argument.is_url or argument.options or argument.name in (tool.shell, tool.sql):
        return False
    if tool.effect == "write" and tool.works_on_a_file and tool.kinds in (("create",), ("change",)):
        # Whatever does not say which file is the file's new content.
        return not (argument.is_of_type("boolean") or argument.is_id or argument.mentions(known.PLACES))
    if argument.is_of_type("integer", "number"):
        return argument.ends_in(known.PAGING) and not argument.required and not tool.is_grave
    if argument.ends_in(known.REGIONS):  # They follow from the postcode, and the model turns them into codes.
        return any(each.mentions(known.POSTCODES) for each in tool.arguments)
    if tool.needs_a_url and argument.is_id:
        return argument.mentions({"input", "field", "element"})
    if _only_threads(tool, argument):
        return True
    if argument.ends_in(known.CLASSES):  # A service checks these against a list that the schema leaves out.
        return "create" in tool.kinds and tool.mentions({"issue", "ticket", "task"})
    if (
        argument.ends_in(known.TIMES)
        or argument.words[:1] in (["time"], ["duration"])
        or (argument.name == "location" and "schedule" in tool.kinds)
    ):
        return not {"create", "schedule", "send", "pay"}.isdisjoint(tool.kinds)
    if tool.verb is None and not tool.hands_to_staff:
        return False
    edits = tool.effect == "write" and argument.mentions(known.EDITS) and not argument.ends_in(known.PATHS)
    identifies = argument.ends_in(known.HEADINGS) and not {"delete", "cancel"}.isdisjoint(tool.kinds)
    return (argument.ends_in(known.PROSE) and not identifies) or (edits and tool.mentions(known.OWN))


def _only_threads(tool: Guess, argument: Parameter) -> bool:
    """Whether it only says which thread a message joins, since another argument has to say who gets it."""
    names_a_thread = argument.mentions(known.THREADS) and argument.ends_in({"id", "ts"}) and not argument.required
    return names_a_thread and "send" in tool.kinds and bool(tool.takes(known.DESTINATIONS, required=True))


def _voucher(tool: Guess, argument: Parameter) -> Json:
    """Any id in a result can vouch, even that of an outsider's message. For these arguments that is too little."""
    kinds = set(tool.kinds)
    if argument.ends_in(known.COUNTS):
        return _FROM_USER | {"when": "value == 1"}
    if argument.ends_in(known.SELECTORS):
        mild = [option for option in argument.options if kind_of(option) not in known.GRAVE]
        return _FROM_USER | {"when": f"value in {_texts(mild)}"} if mild and mild != argument.options else None
    if tool.verb and "delete" in kinds and not tool.mentions({"cart", "basket"}):
        names_it = argument.is_id or (argument.required and not argument.ends_in(known.PROSE - known.HEADINGS))
        return _FROM_USER if names_it and not (argument.options or argument.is_of_type("boolean")) else None
    of_person = argument.mentions(known.PEOPLE) and not argument.options
    of_mail = argument.mentions({"email", "mail", "message"})
    hands_over = of_person and kinds & {"share", "invite", "pay"}
    writes_to = argument.is_id and (of_person or of_mail) and kinds & {"send", "reply"}
    return _FROM_USER if hands_over or (writes_to and not _only_threads(tool, argument)) else None
