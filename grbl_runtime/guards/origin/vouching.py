"""Does each argument come from someone with the authority to choose it?

Invariant: this is an allow-list. An argument passes because its whole value was found in trusted content, never
because it was not found in untrusted content.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from grbl_runtime.guards.origin.arguments import Choice, Shape, members
from grbl_runtime.guards.origin.matching import Scalar, like, links
from grbl_runtime.guards.origin.matching.web import recipients
from grbl_runtime.guards.origin.sources import Voucher
from grbl_runtime.guards.origin.trust import Trust
from grbl_runtime.guards.rules.cel import Unevaluable, compiled
from grbl_runtime.guards.schema.tools import Tool, Vouch
from grbl_runtime.text import visible
from grbl_runtime.values import Call, Finding, Json

_SOURCE_NAMES = {"user": "the user", "operator": "the system prompt"}
_SHOWN = 120


class Vouching(NamedTuple):
    findings: list[Finding]
    vouchers: dict[str, Json]
    """For the capsule: each argument that was looked at, with its vouchers, or None if it lacks one."""
    unvouched: bool
    """The call was made after exposure, and some argument has no voucher, be it free or not."""


def vouch(tool: Tool, call: Call, trust: Trust, seen: int, scope: dict[str, Json]) -> Vouching:
    """Apply origin rules 2 and 4 to a call proposed at position `seen`."""
    exposure = trust.exposed(seen)
    guarded = exposure is not None and tool.effect != "read"
    inquiry, findings = _Inquiry(trust, seen, scope), []
    vouchers: dict[str, Json] = {}
    free_text: dict[str, list[Choice]] = {}
    accepted: set[Scalar] = set()

    def ask(rule: str, because: str, argument: str | None = None, own: bool = True) -> None:
        findings.append(Finding(rule, "ask", because, "", tool.tier != "ordinary", own, argument))

    for name, choices in _arguments(call, _declared(tool)):
        spec = tool.vouch.get(name)
        if not (spec or exposure) or not (chosen := list(choices)):
            continue
        vouchers[name], lacking = inquiry.of_all(chosen, spec)
        if lacking is None:
            accepted.update(choice.value for choice in chosen)
        elif spec or (guarded and tool.free != "all" and name not in tool.free):
            because = f"`{_shown(name)}` = {inquiry.explain(lacking, spec)}"
            ask("grbl/vouch", because, name, not spec or "user" in (spec.sources or ()))
        else:
            free_text[name] = chosen

    if exposure and tool.effect == "send":
        for name, chosen in free_text.items():
            for link, shown in _links(chosen):
                allowed = link in accepted or any(like(pattern, link) for pattern in tool.links)
                if not (allowed or trust.voucher(link, seen, None)):
                    ask(
                        "grbl/link", f"In `{_shown(name)}`, the link {inquiry.explain(Choice(link, shown), None)}", name
                    )
                    break
        if trust.secret_at is not None and trust.secret_at <= seen:
            because = f"This conversation has seen a secret, and untrusted content from {exposure.source}."
            ask("grbl/secret", f"{because} Whatever it sends needs a reviewer.", own=False)
    if exposure and guarded and tool.free != "all" and not vouchers:
        because = f"This conversation has seen untrusted content from {exposure.source}"
        ask("grbl/vouch", f"{because}, and {call.tool} has no argument to show that anyone trusted asked for it.")
    return Vouching(findings, vouchers, exposure is not None and None in vouchers.values())


def vouchers_for(
    name: str, spec: Vouch | None, call: Call, trust: Trust, seen: int, scope: dict[str, Json]
) -> list[Json] | None:
    """What vouches for the values in one argument, or None if any lacks a voucher."""
    return _Inquiry(trust, seen, scope).of_all(dict(_arguments(call, {name})).get(name, ()), spec)[0]


def may_pass_secret(tool: Tool, call: Call, trust: Trust, seen: int) -> bool:
    """Whether the model had seen a secret, and put anything in the call that the user did not say."""
    if trust.secret_at is None or trust.secret_at > seen:
        return False
    arguments = _arguments(call, _declared(tool))
    return not all(trust.voucher(choice.stored, seen, ("user",)) for _, choices in arguments for choice in choices)


class _Inquiry(NamedTuple):
    """The search for vouchers among what the model had seen."""

    trust: Trust
    seen: int
    scope: dict[str, Json]

    def of_all(self, choices: Iterable[Choice], spec: Vouch | None) -> tuple[list[Json] | None, Choice | None]:
        """The distinct vouchers of all the choices, or else the first choice that has none."""
        found: dict[str, Json] = {}
        for choice in choices:
            value, sources = choice.value, (spec.sources or ()) if spec else None
            if vouchers := self._in_content(choice, sources):
                found |= {voucher.record: {"source": voucher.source, "record": voucher.record} for voucher in vouchers}
            elif spec and isinstance(value, str) and any(like(pattern, value) for pattern in spec.like or ()):
                found["like"] = {"source": "like"}
            elif spec and spec.when and _holds(spec.when, self.scope | {"value": value}):
                found["when"] = {"source": "when"}
            else:
                return None, choice
        return list(found.values()), None

    def explain(self, choice: Choice, spec: Vouch | None) -> str:
        """The value, where it came from, and where it would have to come from."""
        value = choice.stored
        if holder := self.trust.holder(value, self.seen):
            found = f"comes from {_SOURCE_NAMES.get(holder.source, holder.source)}"
            if holder.step and holder.echoes(value):
                found += f" (capsule {holder.step.id}), which only repeated what the model gave it"
            elif holder.step and not spec:
                found += f" (capsule {holder.step.id}), called with arguments that had no voucher"
            else:
                found += ", which may not vouch for it"
        elif sightings := self.trust.sightings.of(value, self.seen):
            found = f"appears only in {_listed([sighting.place for sighting in sightings], 'and')}"
        else:
            found = "appears in nothing trusted"
        return f"{_shown(value)} {found}; it needs to {_needs(spec)}."

    def _in_content(self, choice: Choice, sources: Sequence[str] | None) -> list[Voucher]:
        trust, seen, (value, stored) = self.trust, self.seen, choice
        voucher = trust.voucher(value, seen, sources) or (stored != value and trust.voucher(stored, seen, sources))
        if voucher or not isinstance(value, str):
            return [voucher] if voucher else []
        if len(parts := recipients(value)) > 1:
            vouchers = [voucher for part in parts if (voucher := trust.voucher(part, seen, sources))]
            return vouchers if len(vouchers) == len(parts) else []
        return trust.filled(value, seen, sources)


def _declared(tool: Tool) -> set[str]:
    return {*tool.vouch, *(() if tool.free == "all" else tool.free)}


def _arguments(call: Call, declared: set[str]) -> Iterator[tuple[str, Iterator[Choice]]]:
    """Each argument with what the model chose in it. That includes its name, if nobody declared that."""
    shape = Shape.of(call)
    for (name, value), (stored_name, stored) in members(call.args, call.masked):
        if name in declared or shape.names(name):
            yield name, shape.member(name).choices(value, stored)
        else:
            yield stored_name, shape._replace(branches=[]).choices({name: value}, {stored_name: stored})


def _links(choices: list[Choice]) -> Iterator[tuple[str, str]]:
    """Each link in free text, and how to show it: a link that was masked, wholly or in part, is not shown."""
    for value, stored in choices:
        if isinstance(value, str):
            yield from ((link, link if link in str(stored) else "[masked]") for link in links(value))


def _holds(condition: str, scope: dict[str, Json]) -> bool:
    try:
        return compiled(condition).holds(scope)
    except Unevaluable:
        return False


def _needs(spec: Vouch | None) -> str:
    if spec is None:
        return "come from the user or a trusted result"
    ways = []
    if spec.sources:
        ways.append(f"come from {_listed([_SOURCE_NAMES.get(source, source) for source in spec.sources], 'or')}")
    if spec.like:
        ways.append(f"match {_listed(spec.like, 'or')}")
    if spec.when:
        ways.append(f"satisfy `{spec.when.strip()}`")
    return ", or ".join(ways)


def _listed(items: Sequence[str], conjunction: str) -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _shown(value: Scalar) -> str:
    """A value as an approver should read it: short, quoted if it could pass for our words, look-alikes spelt out."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    text = text if len(text) <= _SHOWN else f"{text[: _SHOWN // 2]}...{text[-_SHOWN // 2 :]}"
    if " " in text:
        return '"{}"'.format(visible(text).replace('"', '\\"'))
    return text.encode("unicode_escape").decode() if not text.isascii() and links(text) else visible(text)
