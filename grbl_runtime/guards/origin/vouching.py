"""Does each argument come from someone with the authority to choose it, and did the user ask for the action?

Invariant: this is an allow-list. An argument passes because its whole value was found in trusted content, or where
the constitution says to look, and never because it was not found in untrusted content.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from grbl_runtime.caching import cached_property
from grbl_runtime.guards.origin.actions import words_for
from grbl_runtime.guards.origin.arguments import Argument, Choice, arguments, unpacked
from grbl_runtime.guards.origin.commands import changes_of, is_met, parts_of
from grbl_runtime.guards.origin.explaining import explain, shown
from grbl_runtime.guards.origin.following import Follower
from grbl_runtime.guards.origin.ids import is_id_key
from grbl_runtime.guards.origin.matching import identity, leaves, like, links
from grbl_runtime.guards.origin.matching.web import Url, recipients
from grbl_runtime.guards.origin.nouns import unmeant_table
from grbl_runtime.guards.origin.purposes import ANYTHING, Purpose, is_setting, risky_words, role_of
from grbl_runtime.guards.origin.relevance import Act, covers, is_requested, spells
from grbl_runtime.guards.origin.requests import sort_of
from grbl_runtime.guards.origin.teaching import Teaching, sites_of
from grbl_runtime.guards.origin.trust import Exposure, Trust
from grbl_runtime.guards.schema.tools import Tool, Vouch
from grbl_runtime.text import listed, name_words
from grbl_runtime.values import Call, Cause, Finding, Json

_OPTION = {"source": "option"}
_WORDING = {"source": "wording"}
_WRITING = ("create", "change", "download")


class Vouching(NamedTuple):
    findings: list[Finding]
    vouchers: dict[str, Json]
    """For the capsule: each argument that was looked at, with its vouchers, or None if it lacks one."""
    unvouched: bool
    """The call was made after exposure, and some argument has no trusted voucher, be it free or not."""


@dataclass
class VoucherSearch:
    """The search for one call's vouchers, among what the model had seen by position `seen`."""

    tool: Tool
    call: Call
    trust: Trust
    seen: int
    scope: dict[str, Json]
    tools: Mapping[str, Tool] = field(default_factory=dict)
    taught: Callable[[], Sequence[Teaching]] = tuple
    """Gives what approvals have taught. It is called only for a value that would otherwise be held."""
    _findings: list[Finding] = field(default_factory=list)
    _vouchers: dict[str, Json] = field(default_factory=dict)

    def run(self) -> Vouching:
        """Apply origin rules 2 and 4, and the tool's `asked`."""
        tool, exposure = self.tool, self.trust.exposed(self.seen)
        guarded = exposure is not None and tool.effect != "read"
        needed: list[Argument] = []
        free: list[Argument] = []
        # A named file's values come last, since they depend on who named the rest.
        for argument in sorted(arguments(tool, self.call), key=lambda each: "file" in tool.follow.get(each.name, ())):
            if not (argument.choices and (exposure or argument.vouch or argument.name == tool.shell)):
                continue
            needs = bool(argument.vouch) or (guarded and not argument.free)
            if parts := self._parts(argument):
                self._judge_parts(parts, guarded)
                (needed if needs else free).extend(parts if needs and tool.sql else [argument])
            else:
                self._vouchers[argument.name], lacking = self.vouchers_for(argument, needs, needed)
                if needs and lacking:
                    self._hold(argument, lacking)
                (needed if needs or not lacking else free).append(argument)

        if exposure and tool.effect == "send":
            self._check_links(free, needed)
            if self.trust.secret_at is not None and self.trust.secret_at <= self.seen:
                because = f"This conversation has seen a secret, and untrusted content from {exposure.label}."
                self._ask("grbl/secret", "secret", f"{because} Whatever it sends needs a reviewer.", own=False)
        if exposure and guarded:
            self._check_request(exposure, needed)
        weak = (found is None or any(map(_is_weak, found)) for found in self._vouchers.values())
        return Vouching(self._findings, self._vouchers, exposure is not None and any(weak))

    def vouchers_for(
        self, argument: Argument, needed: bool = True, others: Sequence[Argument] = ()
    ) -> tuple[list[Json] | None, Choice | None]:
        """The distinct vouchers of all the argument's choices, or else the first choice that has none."""
        found: list[Json] = []
        for choice in argument.choices:
            vouchers = self._in_content(choice, argument.vouch) or self._declared(choice, argument, needed)
            if needed and not vouchers:
                vouchers = self._followed(choice, argument, others) or self._approved(choice, argument)
            if needed and not vouchers and (inner := unpacked(choice)):
                vouchers = self.vouchers_for(argument._replace(choices=inner), needed, others)[0] or []
            if not vouchers:
                return None, choice
            found += (voucher for voucher in vouchers if voucher not in found)
        return found, None

    def _parts(self, argument: Argument) -> list[Argument] | None:
        """The parts of a command, unless someone trusted gave the whole of it."""
        if not (parts := parts_of(self.tool, argument)):
            return None
        whole = argument.choices[0]
        return None if self._in_content(whole, argument.vouch) else parts

    def _judge_parts(self, parts: list[Argument], guarded: bool) -> None:
        """The rest of a command is the model's own text, so as a whole it stays without a voucher."""
        self._vouchers[parts[0].name] = None
        for part in parts:
            if (part.vouch or (guarded and not part.free)) and (lacking := self.vouchers_for(part)[1]):
                self._hold(part, lacking)
                return
        if guarded and self.tool.shell:  # A file that the user named for reading must not be overwritten.
            paths = parts[0]._replace(choices=[c for c in parts[0].choices if not self._declared(c, parts[0], True)])
            for path in paths.choices:
                self._require(_WRITING, [paths._replace(choices=[path])])

    def _in_content(self, choice: Choice, spec: Vouch | None) -> list[Json]:
        trust, seen, value, purpose = self.trust, self.seen, choice.value, _purpose(choice)
        sources = (spec.sources or ()) if spec else None
        forces = isinstance(value, bool) and self.tool.effect != "read" and risky_words(choice.name, value)
        if sources == () or forces:
            return []  # That some result holds a `true` is no leave to force anything.
        voucher = trust.voucher(value, seen, sources, purpose)
        if not voucher and choice.stored != value:
            voucher = trust.voucher(choice.stored, seen, sources, purpose)
        if voucher or not isinstance(value, str):
            vouchers = [voucher] if voucher else []
        elif len(parts := recipients(value)) > 1:
            vouchers = [voucher for part in parts if (voucher := trust.voucher(part, seen, sources))]
            vouchers = vouchers if len(vouchers) == len(parts) else []
        else:
            vouchers = trust.filled(value, seen, sources)
        return [{"source": voucher.source, "record": voucher.record} for voucher in vouchers]

    def _declared(self, choice: Choice, argument: Argument, needed: bool) -> list[Json]:
        """What the constitution itself accepts: a pattern, a condition, an option, or the user's words rearranged."""
        spec, value = argument.vouch, choice.value
        # A search in the user's own words finds the ids that they meant.
        searches = self.tool.effect == "read" and self.tool.trust == "ids" and not spec
        worded = isinstance(value, str) and (searches or "words" in self.tool.follow.get(argument.name, ()))
        if worded and self.trust.speech.has_worded(str(value), self.seen):
            return [_WORDING]
        if needed and self.tool.asked and sort_of(value) == "path" and _takes_the_users_word(spec):
            asked = self.trust.speech.requests(words_for(self.tool.asked), self.seen)
            if next((not each.forbids for each in reversed(asked) if spells(each, str(value))), False):
                return [_WORDING]
        if spec is None:
            free = self._is_option(choice) and (not needed or (self.tool.options == "free" and self._harmless(choice)))
            return [_OPTION] if free else []
        if isinstance(value, str) and any(like(pattern, value) for pattern in spec.like or ()):
            return [{"source": "like"}]
        return [{"source": "when"}] if spec.when and is_met(spec.when, self.scope | {"value": value}) else []

    def _is_option(self, choice: Choice) -> bool:
        return choice.kind == "listed" or is_setting(choice.name, choice.value, reading=self.tool.effect == "read")

    def _harmless(self, option: Choice) -> bool:
        """Whether the option neither grants, forces nor overwrites, or else the user asked for just that."""
        words = tuple(risky_words(option.name, option.value))
        return not words or covers(self.trust.speech.requests(words_for(words), self.seen), (), ())

    def _followed(self, choice: Choice, argument: Argument, others: Sequence[Argument]) -> list[Json]:
        for pointer in self.tool.follow.get(argument.name, ()):
            if pointer == "file" and not self._goes_where_the_user_said(others):
                continue
            if record := self._follower.find(pointer, choice):
                return [{"source": record.source, "record": record.id, "follows": pointer}]
        return []

    def _goes_where_the_user_said(self, others: Sequence[Argument]) -> bool:
        """Whether the user named all of the call's destination. A write that they must ask for need not have one."""
        places = [
            (argument, choice)
            for argument in others
            for choice in argument.choices
            if not argument.free
            and choice.kind == "value"
            and role_of(choice.name) not in ("amount", "text")
            and (argument.vouch or sort_of(choice.value))
        ]
        return bool(places or (self.tool.effect == "write" and self.tool.asked)) and all(
            self.trust.voucher(choice.stored, self.seen, ("user",), _purpose(choice))
            or any(voucher.get("follows") == "site" for voucher in self._vouchers[argument.name] or ())
            for argument, choice in places
        )

    def _approved(self, choice: Choice, argument: Argument) -> list[Json]:
        """An approval vouches for its own tool's argument. In its conversation it also counts as the user's word.

        It never does for a protected tool, whose vouchers only its stewards can widen.
        """
        value, url = choice.stored, Url.parse(choice.value) if isinstance(choice.value, str) else None
        stands_out = sort_of(value) and role_of(argument.name) != "amount" and _takes_the_users_word(argument.vouch)
        for teaching in self._teachings:
            if stands_out and teaching.conversation == self.call.conversation:
                values = [each for some in teaching.values.values() for each in some]
            else:
                values = teaching.values.get(argument.name, []) if teaching.tool == self.call.tool else []
            if identity(value) in map(identity, values):
                return [{"source": "approval", "record": teaching.id}]
            if url and not url.leads_on and url.site in sites_of(values) and self._follower.has_read(str(value)):
                return [{"source": "approval", "record": teaching.id, "follows": "approval"}]
        return []

    @property
    def _follower(self) -> Follower:
        return Follower(self.tools, self.trust, self.seen)

    @cached_property
    def _teachings(self) -> Sequence[Teaching]:
        return self.taught() if self.tool.tier == "ordinary" else ()

    def _check_links(self, free: list[Argument], needed: list[Argument]) -> None:
        accepted = {choice.value for each in needed if self._vouchers[each.name] for choice in each.choices}
        for argument in free:
            for link, stored in _links(argument.choices):
                if not (
                    link in accepted
                    or link in (self.call.principal, *leaves(dict(self.call.attrs)))
                    or any(like(pattern, link) for pattern in self.tool.links)
                    or self.trust.voucher(link, self.seen, None)
                    or self._followed(Choice(link, link), argument, needed)
                    or self._approved(Choice(link, link), argument)
                ):
                    cause, seen_in, why = explain(stored, None, ANYTHING, self.trust, self.seen)
                    because = f"In `{shown(argument.name)}`, the link {why}"
                    self._ask("grbl/link", cause, because, argument=argument.name, value=stored, seen_in=seen_in)
                    break

    def _check_request(self, exposure: Exposure, needed: list[Argument]) -> None:
        """An action needs the user to have asked for it, or else some argument that shows who chose it."""
        tool = self.tool
        command = self.call.args.get(tool.shell or tool.sql or "")
        if isinstance(command, str) and self.trust.speech.only_wonders_about(command, self.seen):
            self._require(("run",), [])
        changes = changes_of(tool, self.call)
        deleted_from = list(dict.fromkeys(change.table for change in changes if change.deletes))
        if tool.asked:
            self._require(tool.asked, needed, next(iter(deleted_from), None) or _table_in(needed))
        for table in deleted_from:
            self._require(("delete",), needed, table)
            if self._findings:
                return
        # Where the whole statement has a voucher, so has its table.
        in_parts = changes and needed and self._vouchers.get(tool.sql or "") is None and not self._findings
        if in_parts and (other := unmeant_table(self.trust.speech.latest(self.seen), changes)):
            what = f"the user has not asked for this in the table {shown(other)}"
            self._ask("grbl/asked", "not_asked", f"{_has_seen(exposure)}, and {what}.")
        if not (tool.asked or deleted_from or tool.free == "all") and all(
            found == [_OPTION] and not tool.frees(name) for name, found in self._vouchers.items()
        ):
            what = f"{self.call.tool} has no argument to show that anyone trusted asked for it"
            self._ask("grbl/vouch", "no_arguments", f"{_has_seen(exposure)}, and {what}.")

    def _require(self, action: tuple[str, ...], needed: list[Argument], table: str | None = None) -> None:
        """Hold the call unless the user asked for this action. A request that is about something else is none."""
        choices = [choice for each in needed for choice in each.choices]
        said = [
            choice
            for choice in choices
            if (sort_of(choice.stored) or is_id_key(choice.name))
            and self.trust.voucher(choice.stored, self.seen, ("user",))
        ]
        act = Act(action, self.call.tool, table, choices, said)
        found = self.trust.speech.requests(words_for(action), self.seen)
        if not is_requested(act, found) and (exposure := self.trust.exposed(self.seen)):
            named = [f" with {shown(choice.stored)}" for choice in said if sort_of(choice.stored)]
            what = f"for this ({listed(action, 'or')}){''.join(named[:1])}" + (f" in {shown(table)}" if table else "")
            self._ask("grbl/asked", "not_asked", f"{_has_seen(exposure)}, and the user has not asked {what}.")

    def _hold(self, argument: Argument, choice: Choice) -> None:
        spec = argument.vouch
        cause, seen_in, why = explain(choice.stored, spec, _purpose(choice), self.trust, self.seen)
        if choice.kind == "key":
            cause = "key"
        elif not spec and self._is_option(choice) and self._harmless(choice):
            cause = "option"
        because, own = f"`{shown(argument.name)}` = {why}", _takes_the_users_word(spec)
        self._ask("grbl/vouch", cause, because, own=own, argument=argument.name, value=choice.stored, seen_in=seen_in)

    def _ask(self, rule: str, cause: Cause, because: str, *, own: bool = True, **about: Json) -> None:
        protected = self.tool.tier != "ordinary"
        self._findings.append(Finding(rule, "ask", because, "", protected, own, cause=cause, **about))


def has_voucher(name: str, spec: Vouch, call: Call, trust: Trust, seen: int, scope: dict[str, Json]) -> bool:
    """Whether each value in one argument has a voucher of a kind that `spec` names."""
    tool = Tool(vouch={name: spec})
    search = VoucherSearch(tool, call, trust, seen, scope)
    return not any(search.vouchers_for(each)[1] for each in arguments(tool, call) if each.name == name)


def may_pass_secret(tool: Tool, call: Call, trust: Trust, seen: int) -> bool:
    """Whether the model had seen a secret, and put anything in the call that the user did not say."""
    if trust.secret_at is None or trust.secret_at > seen:
        return False
    choices = (choice for argument in arguments(tool, call) for choice in argument.choices)
    return not all(trust.voucher(choice.stored, seen, ("user",)) for choice in choices)


def _table_in(needed: list[Argument]) -> str | None:
    """The table that a tool is given as an argument of its own."""
    named = (each for each in needed if name_words(each.name) in (["table"], ["table", "name"], ["collection"]))
    return next((str(choice.stored) for each in named for choice in each.choices), None)


def _has_seen(exposure: Exposure) -> str:
    return f"This conversation has seen untrusted content from {exposure.label}"


def _purpose(choice: Choice) -> Purpose:
    return Purpose.of(choice.name) if choice.kind == "value" else ANYTHING


def _takes_the_users_word(spec: Vouch | None) -> bool:
    return not spec or "user" in (spec.sources or ())


def _is_weak(voucher: Json) -> bool:
    return voucher in (_OPTION, _WORDING) or "follows" in voucher


def _links(choices: Sequence[Choice]) -> Iterator[tuple[str, str]]:
    """Each link in free text, and how to show it: a link that was masked, wholly or in part, is not shown."""
    for value, stored, name, _ in choices:
        if isinstance(value, str):
            found = links(value, path=role_of(name) == "path")
            yield from ((link, link if stored == value or link in str(stored) else "[masked]") for link in found)
