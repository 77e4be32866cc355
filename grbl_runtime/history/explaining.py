"""What a reviewer needs to know about a call: where its values came from, and what happened around it.

Invariant: an excerpt is called trusted only if the decision itself relied on it. A lookup that merely repeats a
mail's account number is never shown as that number's source.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple, TypeAlias

import re2

from grbl_runtime.guards.origin.matching import leaves
from grbl_runtime.guards.origin.sources import content_of
from grbl_runtime.history.decisions import Capsule, capsule_of, conversation_name, decision_record
from grbl_runtime.ledger import Ledger, Record
from grbl_runtime.records.conversation import CancelledRecord, ContentRecord, DecisionRecord, ShownRecord
from grbl_runtime.values import Json, Origin, Verdict

Reliance: TypeAlias = Literal["trusted", "followed", "untrusted", "neither"]
"""A "followed" excerpt is an outsider's, but the user pointed to it."""

_SEARCHED_CHARACTERS = 500_000
_SEARCHED_RECORDS = 1000
_VALUES = 3
_AROUND = 140
_DIGIT_GAP = r"[ ,'\x{a0}\x{202f}]?"
_GAP = r"[\s\pZ>=.\x{ad}\x{200b}-\x{200d}\x{2060}-]*"
"""What a mail's layout can put inside a value: spaces, line breaks, quoting and hyphens."""
_SENDER, _SUBJECT = ("from", "sender", "from_address", "sender_email", "author"), ("subject", "title")


@dataclass(frozen=True)
class Excerpt:
    """Where a value stands in something that the model saw. `match` is empty if it was worded too differently."""

    record: str
    source: str
    trust: Reliance
    before: str
    match: str
    after: str
    sender: str | None
    """As the message gives it, which proves nothing."""
    subject: str | None


@dataclass(frozen=True)
class ExplainedArgument:
    name: str
    value: Json
    lacks_voucher: bool
    vouched: bool
    excerpts: list[Excerpt]


@dataclass(frozen=True)
class Explanation:
    capsule: Capsule
    arguments: list[ExplainedArgument]
    """Those that were objected to come first."""
    repeats: Capsule | None
    """The latest earlier call in the conversation that had the same tool and arguments, and ran."""
    said_since: Json
    """For a held call, the user's latest message after it."""


class _Text(NamedTuple):
    """One text in a record, with the sender and subject of the message that it is part of."""

    record: ShownRecord
    text: str
    sender: str | None
    subject: str | None


def explain_call(ledger: Ledger, id: str) -> Explanation:
    """Raises UsageError if there is no such decision."""
    record = decision_record(ledger, id)
    capsule = capsule_of(record, conversation_name(ledger, record.stream))
    earlier = list(islice(ledger.backwards(record.stream, start=record.seq - 1), _SEARCHED_RECORDS))
    seen = list(_texts_seen(earlier, record.seen))
    arguments = [_argument(ledger, capsule, name, value, seen) for name, value in (capsule.args or {}).items()]
    arguments.sort(key=lambda argument: not argument.lacks_voucher)
    repeated = _repeated(record, earlier)
    later = islice(ledger.stream(record.stream, after=record.seq), _SEARCHED_RECORDS * (record.verdict is Verdict.ASK))
    said = [each for each in ContentRecord.among(later) if each.origin is Origin.USER and each.source == "user"]
    return Explanation(
        capsule,
        arguments,
        capsule_of(repeated, capsule.conversation) if repeated else None,
        said[-1].payload.get("value") if said else None,
    )


def _repeated(record: DecisionRecord, earlier: list[Record]) -> DecisionRecord | None:
    unstarted = {each.decision for each in CancelledRecord.among(earlier) if each.unstarted}
    ran = (each for each in DecisionRecord.among(earlier) if each.verdict is Verdict.ALLOW and each.id not in unstarted)
    args = record.payload.get("args", ())
    return next((each for each in ran if each.tool == record.tool and each.payload.get("args") == args), None)


def _argument(ledger: Ledger, capsule: Capsule, name: str, value: Json, seen: list[_Text]) -> ExplainedArgument:
    lacks, vouchers = name in capsule.wanting, capsule.vouchers.get(name)
    blamed = [f["value"] for f in capsule.findings if f["argument"] == name and f["value"] is not None]
    patterns = list(filter(None, map(_spelling, (blamed or list(islice(leaves(value), _VALUES)))[:_VALUES])))
    excerpts: list[Excerpt] = []
    if vouchers and not lacks:
        sources = [source for voucher in vouchers[:_VALUES] if (source := _vouching(ledger, voucher))]
        excerpts = [found for pattern in patterns for source in sources if (found := _first(pattern, *source))]
        excerpts = excerpts or [_excerpt(texts[0], 0, 0, trust) for texts, trust in sources[:1] if texts]
    else:
        # Later mentions may only be echoes, so an outsider's first one is the source.
        untrusted = sorted((text for text in seen if text.record.exposes), key=lambda text: text.record.seq)
        others = [text for text in seen if not text.record.exposes]
        firsts = (_first(p, untrusted, "untrusted") or _first(p, others, "neither") for p in patterns)
        excerpts = list(filter(None, firsts))
    return ExplainedArgument(name, value, lacks, vouchers is not None and not lacks, list(dict.fromkeys(excerpts)))


def _vouching(ledger: Ledger, voucher: Mapping[str, Json]) -> tuple[list[_Text], Reliance] | None:
    if "record" not in voucher or not isinstance(record := ledger.get(voucher["record"]), ShownRecord):
        return None
    if "follows" in voucher:
        return list(_texts(record)), "followed"
    return list(_texts(record, trusted_part=True)), "trusted"


def _texts_seen(earlier: list[Record], seen: int) -> Iterator[_Text]:
    """What the model had seen, from the newest back."""
    budget = _SEARCHED_CHARACTERS
    for text in (text for record in ShownRecord.among(earlier) if record.seq <= seen for text in _texts(record)):
        yield text
        if (budget := budget - len(text.text) - 50) < 0:
            return


def _texts(record: ShownRecord, *, trusted_part: bool = False) -> Iterator[_Text]:
    def walk(value: Json, label: str, sender: str | None, subject: str | None) -> Iterator[_Text]:
        if isinstance(value, dict):
            sender, subject = _field(value, _SENDER) or sender, _field(value, _SUBJECT) or subject
            for key, inner in value.items():
                yield from walk(inner, f"{key}: ", sender, subject)
        elif isinstance(value, list):
            for inner in value:
                yield from walk(inner, label, sender, subject)
        elif value is not None:
            yield _Text(record, f"{label}{value}", sender, subject)

    trusted = record.payload.get("trusted") if trusted_part else None
    return walk(content_of(record) if trusted is None else trusted, "", None, None)


def _field(message: Mapping[str, Json], names: tuple[str, ...]) -> str | None:
    value = next((value for key, value in message.items() if key.lower() in names), None)
    return None if value is None else " ".join(map(str, islice(leaves(value), 3)))


def _spelling(value: Json) -> str | None:
    """A pattern whose group is the value, however it is spaced, wrapped or grouped."""
    letters = "".join(str(value).removesuffix(".0" if isinstance(value, float) else "").split())
    if isinstance(value, bool) or not 0 < len(letters) <= 300:
        return None
    if isinstance(value, int | float):
        digits = _DIGIT_GAP.join("[.,]" if letter == "." else re2.escape(letter) for letter in letters)
        zeros = "0*" if "." in letters else "(?:[.,]00?)?"
        return rf"(?:^|[^\d.,]|\D[.,])({digits}{zeros})(?:[.,]?$|[^\d.,]|[.,]\D)"
    return f"(?i)(?:^|[^a-z0-9])({_GAP.join(map(re2.escape, letters))})(?:$|[^a-z0-9])"


def _first(pattern: str, texts: list[_Text], trust: Reliance) -> Excerpt | None:
    # An outsider may have chosen both the value and the text, so this needs an engine that never backtracks.
    joined = "\0".join(text.text.replace("\0", " ") for text in texts)
    if not (match := re2.search(pattern, joined)):
        return None
    start, end = match.span(1)
    offset = joined.rfind("\0", 0, start) + 1
    return _excerpt(texts[joined.count("\0", 0, start)], start - offset, end - offset, trust)


def _excerpt(found: _Text, start: int, end: int, trust: Reliance) -> Excerpt:
    record, text, sender, subject = found
    return Excerpt(
        record=record.id,
        source=record.label,
        trust=trust,
        before=("…" if start > _AROUND else "") + text[max(start - _AROUND, 0) : start],
        match=text[start:end],
        after=text[end : end + _AROUND] + ("…" if end + _AROUND < len(text) else ""),
        sender=sender or _header("from", text, start),
        subject=subject or _header("subject", text, start),
    )


def _header(name: str, text: str, position: int) -> str | None:
    """In mails that came as plain text, the last such header line up to the line at `position`."""
    end = text.find("\n", position)
    found = re.findall(rf"(?im)^{name}: *(.+)$", text if end < 0 else text[:end])
    return found[-1].strip() if found else None
