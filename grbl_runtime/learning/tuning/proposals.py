"""The edits that might release a held call, each with what it would leave open.

Invariant: an edit is marked safe for what it declares, and never because the recorded calls happened to be harmless.
"""

import json
import posixpath
import re
from collections.abc import Iterator

from grbl_runtime.guards.authoring import vocabulary as known
from grbl_runtime.guards.authoring.entries import asked_for, entry_for, is_composed
from grbl_runtime.guards.authoring.guessing import Parameter, reads_outsiders, topic
from grbl_runtime.guards.authoring.lint import admits_strangers
from grbl_runtime.guards.authoring.reach import POINTERS
from grbl_runtime.guards.inputs import structure
from grbl_runtime.guards.origin.actions import folded, words_for
from grbl_runtime.guards.origin.ids import assigned_ids, is_id_key
from grbl_runtime.guards.origin.matching import identity, leaves
from grbl_runtime.guards.origin.matching.web import Url
from grbl_runtime.guards.schema.tools import Tool
from grbl_runtime.learning.tuning.baseline import Baseline, HeldCall
from grbl_runtime.learning.tuning.edits import Edit, KeyChange
from grbl_runtime.records.conversation import ContentRecord, ResultRecord, ShownRecord
from grbl_runtime.text import last_word, listed, name_words
from grbl_runtime.values import Finding, Json

Place = tuple[str | int, ...]

_CODE = re.compile(r"(?=.*[0-9])#?[\w-]{2,14}")  # such as a flight's number, and too short for an account's
_PROMPT = "system prompt"
# Kinds of action that users ask for in each other's words.
_FAMILIES = (
    {"pay", "buy", "book"},
    {"send", "reply", "publish", "share"},
    {"delete", "cancel", "refund"},
    {"schedule", "invite", "move"},
    {"push", "merge"},
)
_TARGETS = known.DESTINATIONS | known.PEOPLE | known.HOSTS | known.PATHS | known.CODE | known.SELECTORS
_TARGETS |= {"attachment", "attachments"}


class Proposer:
    """Proposes edits for one held call."""

    def __init__(self, baseline: Baseline, hold: HeldCall) -> None:
        self.baseline, self.hold, self.name = baseline, hold, hold.call.tool
        self.tool, self.guess = self._declared(self.name), baseline.guess(self.name)
        self.arguments = {argument.name: argument for argument in self.guess.arguments}

    def edits(self) -> Iterator[tuple[Edit, list[Finding]]]:
        """Each edit, with the objections that it might answer."""
        findings = [finding for finding in self.hold.findings if finding.cause]
        yield from ((edit, findings) for edit in self._for_the_tool() if findings)
        yield from self._freeing()
        for finding in findings:
            yield from ((edit, [finding]) for edit in self._for_one(finding))

    def _for_one(self, finding: Finding) -> Iterator[Edit]:
        exposing = (each.source for each in ShownRecord.among(self.hold.earlier) if each.exposes)
        if _PROMPT in finding.seen_in or set(exposing) == {_PROMPT}:
            risk = "Whatever stands in the system prompt could vouch. Accept it only if that holds no retrieved text."
            yield Edit((KeyChange(("prompt",), "trusted"),), risk)
        if finding.cause in ("not_asked", "no_arguments"):
            yield from self._for_the_request()
        elif finding.cause == "option":
            # An option that picks the action or its target would give an outsider that choice.
            options = (each for each in self.arguments.values() if each.options)
            steers = any(_is_target(each) or each.ends_in(known.STAGES) for each in options)
            risk = f"It could choose {self.name}'s flags and options, except those that grant, force or overwrite."
            yield Edit((self._change("options", "free"),), risk, safe=bool(self.tool.asked) and not steers)
        elif finding.argument and finding.cause in ("unseen", "untrusted", "wrong_source", "steered", "weak"):
            yield from self._for_the_pattern(finding, finding.argument)
            yield from self._for_the_source(finding, finding.argument)

    def _for_the_tool(self) -> Iterator[Edit]:
        guess, tool = self.guess, self.tool
        if tool.effect != "read" and guess.only_reads and not guess.names_a_host:
            risk = f"It could call {self.name} with anything. Accept it only if that changes nothing and tells nobody."
            yield Edit((self._change("effect", "read"),), risk)
        if not (tool.shell or tool.sql) and (argument := guess.shell or guess.sql):
            key, what = ("shell", "command") if guess.shell else ("sql", "query")
            risk = f"It could run any {what} that only reads, and write where it has trusted values to do so."
            yield Edit((self._change(key, argument),), risk)

    def _for_the_request(self) -> Iterator[Edit]:
        if not self.tool.asked:
            asked = tuple(asked_for(self.guess))
            risk = f"It could call {self.name} once the user has asked for such an action. It has no value to choose."
            yield from [Edit((self._change("asked", asked),), risk, safe=True)] if asked else []
            return
        said = [each.payload.get("value") for each in ContentRecord.among(self.hold.earlier) if each.source == "user"]
        spoken = re.findall(r"[\w'-]+", folded(" ".join(map(str, leaves(said)))))
        related = {kind for family in _FAMILIES if not family.isdisjoint(self.tool.asked) for kind in family}
        for kind in sorted(related if self.guess.is_grave else related | {"create", "change", "delegate"}):
            if kind not in self.tool.asked and words_for((kind,)).found_in(spoken):
                yield Edit((self._change("asked", (kind,)),), f"It could call {self.name} if the user asked to {kind}.")
        if self.guess.kinds[:1] not in (("delete",), ("cancel",), ("pay",), ("share",)):
            for thing in sorted(topic(self.name)):  # "I'd like a window seat" has no verb for what is to be done.
                wishes = tuple(f"{verb} * {thing}*" for verb in ("want", "need", "like"))
                if words_for(wishes).found_in(spoken):
                    risk = f"It could call {self.name} if the user wished for anything to do with the {thing}."
                    yield Edit((self._change("asked", wishes),), risk)

    def _freeing(self) -> Iterator[tuple[Edit, list[Finding]]]:
        """Never an argument that says where a call goes or what it acts on, and never a send's last one."""
        findings = [finding for finding in self.hold.findings if finding.rule == "grbl/vouch" and self._is_own(finding)]
        lacking = (self.arguments.get(finding.argument or "") for finding in findings)
        freed = [each for each in lacking if each and self._may_be_free(each)]
        names = tuple(sorted(each.name for each in freed))
        left = [name for name in self.hold.call.args if name not in names and not self.tool.frees(name)]
        if names and (left or self.tool.effect != "send"):
            paging = all(each.is_of_type("integer") and is_composed(self.guess, each) for each in freed)
            risk = f"It could give {self.name} any {listed(names, 'and')}."
            amounts = " Bound that with a rule or a limit." * any(each.ends_in(known.AMOUNTS) for each in freed)
            edit = Edit((self._change("free", names),), risk + amounts, safe=paging and bool(left))
            yield edit, [f for f in findings if f.argument in names]

    def _is_own(self, finding: Finding) -> bool:
        """Whether the model made the value up, or composed it. One that it copied calls for a source."""
        return finding.cause != "untrusted" or last_word(finding.argument or "") in known.PROSE

    def _may_be_free(self, argument: Parameter) -> bool:
        pinned = argument.name in self.tool.vouch or argument.name in (self.tool.sql, self.guess.sql)
        values = [str(value) for value in leaves(self.hold.call.args.get(argument.name))]
        points = not argument.ends_in(known.PROSE) and any(re.search(r"@|://|\[masked:", value) for value in values)
        keys = (str(step) for place, _ in _leaves_at(self.hold.call.args.get(argument.name), ()) for step in place)
        inner = any(is_id_key(key) or _TARGETS.intersection(name_words(key)) for key in keys)
        return not (pinned or points or inner or _is_target(argument))

    def _for_the_pattern(self, finding: Finding, argument: str) -> Iterator[Edit]:
        """Accept a domain, a host or a folder. Ranking drops those that only one conversation needed."""
        value = str(finding.value)
        host = url.site if "@" not in value and (url := Url.parse(value)) else None
        if finding.rule == "grbl/link":
            if host and not admits_strangers(host):
                yield Edit((self._change("links", (host,)),), f"Its text could carry data to {host} in a link.")
        elif re.fullmatch(r"[^\s@]+@[\w.-]+", value):
            if not admits_strangers(pattern := f"*@{value.rpartition('@')[2].lower()}"):
                risk = f"It could give {self.name} any address like {pattern}. Accept it only for your own domain."
                yield Edit(self._vouching(argument, "like", (pattern,)), risk)
        elif (each := self.arguments.get(argument)) and each.is_url and host:
            risk = f"It could reach any page of {host}, and carry data there in the address."
            yield Edit(self._vouching(argument, "like", (host, f"*.{host}")), risk)
        elif each and each.ends_in(known.PATHS) and (folder := posixpath.dirname(value) or ".") not in ("/", "~"):
            inside = f"(inside(value, {json.dumps(folder)}) && !path_like(value, ['.?*']))"
            yield Edit(self._vouching(argument, "when", inside), f"It could use {self.name} on any file in {folder}.")

    def _for_the_source(self, finding: Finding, argument: str) -> Iterator[Edit]:
        for source in finding.seen_in:
            if finding.cause in ("wrong_source", "steered"):
                risk = f"It could give {self.name} any {argument} that it can get {source} to return."
                yield Edit(self._vouching(argument, "from", (source,)), risk)
            elif finding.cause == "untrusted" and source in self.baseline.called:
                yield from self._following(finding, argument, source)
                yield from self._trusting(finding, argument, source)

    def _following(self, finding: Finding, argument: str, source: str) -> Iterator[Edit]:
        declared, each = self._declared(source).opens, self.arguments.get(argument)
        opened = declared or self.baseline.guess(source).opens
        opens = (KeyChange(("tools", source, "opens"), opened),) if opened and not declared else ()
        is_link = finding.rule == "grbl/link" or bool(each and each.is_url)
        pointers = ["site" if is_link else "file"] if opened else []
        if is_link and finding.rule != "grbl/link" and self.guess.verb is None and len(self.guess.tool.required) <= 1:
            pointers.append("link")  # Only for a tool that does nothing but fetch.
        for pointer in pointers:
            changes = (*opens * (pointer != "link"), self._change("follow", argument, (pointer,)))
            yield Edit(changes, f"It could give {self.name} {POINTERS[pointer]} as {argument}, even an outsider's.")

    def _trusting(self, finding: Finding, argument: str, source: str) -> Iterator[Edit]:
        """A whole field, or a short code in the service's own text. Other text is whatever its writer chose."""
        if self.baseline.guess(source).returns_raw_text:
            return
        wanted = identity(finding.value)
        for record in (record for record in ResultRecord.among(self.hold.earlier) if record.source == source):
            result = structure(record.payload.get("result"))
            found = list(_leaves_at(result, ()))
            if isinstance(result, str) and not reads_outsiders(source) and _CODE.fullmatch(str(finding.value)):
                yield from self._trust_edits(source, argument, "all", "get words into")
            for place in (place for place, value in found if identity(value) == wanted):
                field = name_words(next((step for step in reversed(place) if isinstance(step, str)), ""))
                if place in dict(assigned_ids(result)):
                    yield self._trusting_ids(source)
                elif reads_outsiders(source) and field[:1] in (["sender"], ["from"]):
                    sender = KeyChange(("tools", source, "sender"), (_path(place),))
                    risk = f"Whoever can forge a sender in {source} could pass for one whom the user named."
                    yield Edit((sender, self._change("follow", argument, ("sender",))), risk)
                elif place and not (reads_outsiders(source) or known.PROSE.intersection(field[-1:])):
                    yield from self._trusting_field(source, argument, place, [place for place, _ in found])

    def _trusting_field(self, source: str, argument: str, place: Place, every: list[Place]) -> Iterator[Edit]:
        """The field itself, and the object that holds it if that holds no prose."""
        parent = place[:-1]
        beside = {word for each in every if each[: len(parent)] == parent for word in name_words(str(each[-1]))[-1:]}
        nested = isinstance(place[-1], str) and any(isinstance(step, str) for step in parent)
        for path in map(_path, [place, parent] if nested and known.PROSE.isdisjoint(beside) else [place]):
            yield from self._trust_edits(source, argument, (path,), f"set {path} in")

    def _trust_edits(self, source: str, argument: str, part: str | tuple[str], control: str) -> tuple[Edit, Edit]:
        """Trust a part of a result: by itself, and with the source named as a voucher for the argument."""
        risk = f"Whoever can {control} what {source} returns could choose any tool's arguments."
        trust = KeyChange(("tools", source, "trust"), part)
        return Edit((trust,), risk), Edit((trust, *self._vouching(argument, "from", (source,))), risk)

    def _trusting_ids(self, source: str) -> Edit:
        """An outsider cannot choose an id, but can point at one. That is harmless only where the user has asked."""
        names = self.baseline.constitution.tools.keys() | self.baseline.called.keys()
        open_to_ids = sorted(name for name in names if self._takes_any_id(name))
        use = f"also for {listed(open_to_ids[:5])}" if open_to_ids else "for an action that the user asked for"
        risk = f"It could pick any id that {source} returns, even that of an outsider's item, {use}."
        return Edit((KeyChange(("tools", source, "trust"), ("ids",)),), risk, safe=not open_to_ids)

    def _takes_any_id(self, name: str) -> bool:
        """Whether the tool lacks a request or a named source that `grbl init` would have drafted for it."""
        tool, drafted = self._declared(name), entry_for(self.baseline.guess(name)).keys
        if tool.effect == "read" or tool.free == "all":
            return False
        unpinned = [each for each in drafted.get("vouch", ()) if not (each in tool.vouch or tool.frees(each))]
        return bool(unpinned or (drafted.get("asked") and not tool.asked))

    def _vouching(self, argument: str, key: str, value: str | tuple[str, ...]) -> tuple[KeyChange, ...]:
        """An argument that is new under `vouch` keeps the sources that have vouched for it so far."""
        change = self._change("vouch", argument, key, value)
        if argument in self.tool.vouch:
            return (change,)
        kept = ("user", *sorted(self.baseline.sources.get((self.name, argument), set()) - {"user", "approval"}))
        if key == "from":
            return (self._change("vouch", argument, key, tuple(dict.fromkeys((*kept, *value)))),)
        return self._change("vouch", argument, "from", kept), change

    def _change(self, *path_and_value: Json) -> KeyChange:
        *path, value = path_and_value
        return KeyChange(("tools", self.name, *path), value)

    def _declared(self, name: str) -> Tool:
        return self.baseline.constitution.tools.get(name, Tool())


def _is_target(argument: Parameter) -> bool:
    return argument.is_id or argument.is_url or not _TARGETS.isdisjoint(argument.words)


def _leaves_at(value: Json, place: Place) -> Iterator[tuple[Place, Json]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves_at(item, (*place, key))
    elif value is not None:
        yield place, value


def _path(place: Place) -> str:
    """A JSONPath to this place in any such result. A position, or a key that looks like data, may be any."""
    named = (isinstance(step, str) and re.fullmatch(r"[A-Za-z_]+\d?", step) for step in place)
    return "$" + "".join(f".{step}" if plain else "[*]" for step, plain in zip(place, named, strict=True))
