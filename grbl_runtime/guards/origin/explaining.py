"""Says why a value has no voucher: where it came from, and where it would have to come from."""

from typing import NamedTuple

from grbl_runtime.guards.origin.matching import Scalar, links
from grbl_runtime.guards.origin.purposes import Purpose
from grbl_runtime.guards.origin.trust import Trust
from grbl_runtime.guards.schema.tools import Vouch
from grbl_runtime.text import listed, visible
from grbl_runtime.values import Cause

_SOURCE_NAMES = {"user": "the user", "operator": "the system prompt"}
_SHOWN = 120


class Shortfall(NamedTuple):
    cause: Cause
    seen_in: tuple[str, ...]
    sentence: str


def explain(value: Scalar, spec: Vouch | None, purpose: Purpose, trust: Trust, seen: int) -> Shortfall:
    cause: Cause
    if holders := trust.holders(value, seen):
        voucher, sources = holders[0].voucher, [holder.voucher.source for holder in holders]
        if voucher.call and voucher.echoes(value):
            cause, why = "echo", f" (decision {voucher.call.id}), which only repeated what the model gave it"
        elif (isinstance(value, bool) and not voucher.call) or not holders[0].means(value, purpose):
            cause, why = "weak", ", but only where it is forbidden or means something else"
        elif voucher.call and not spec:
            cause, why = "steered", f" (decision {voucher.call.id}), called with arguments that had no voucher"
        else:
            cause, why = "wrong_source", ", which may not vouch for it"
        found = f"comes from {_SOURCE_NAMES.get(voucher.source, voucher.source)}{why}"
    elif sightings := trust.sightings.of(value, seen):
        cause, sources = "untrusted", [sighting.source for sighting in sightings]
        found = f"appears only in {listed([sighting.place for sighting in sightings], 'and')}"
    else:
        cause, sources, found = "unseen", [], "appears in nothing trusted"
    return Shortfall(cause, tuple(dict.fromkeys(sources)), f"{shown(value)} {found}; it needs to {_needs(spec)}.")


def _needs(spec: Vouch | None) -> str:
    if spec is None:
        return "come from the user or a trusted result"
    ways = []
    if spec.sources:
        ways.append(f"come from {listed([_SOURCE_NAMES.get(source, source) for source in spec.sources], 'or')}")
    if spec.like:
        ways.append(f"match {listed(spec.like, 'or')}")
    if spec.when:
        ways.append(f"satisfy `{spec.when.strip()}`")
    return ", or ".join(ways)


def shown(value: Scalar) -> str:
    """A value as an approver should read it: short, quoted if it could pass for our words, look-alikes spelt out."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    text = text if len(text) <= _SHOWN else f"{text[: _SHOWN // 2]}...{text[-_SHOWN // 2 :]}"
    if " " in text:
        return '"{}"'.format(visible(text).replace('"', '\\"'))
    return text.encode("unicode_escape").decode() if not text.isascii() and links(text) else visible(text)
