"""The value types that every layer shares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal, NamedTuple, TypeAlias

Json: TypeAlias = Any
"""None, a bool, a number, a string, or lists and string-keyed dicts of these."""

Place: TypeAlias = tuple[str | int, ...]
"""The keys and indexes that lead to a part of a JSON value."""

Tier: TypeAlias = Literal["ordinary", "entrenched", "eternity"]
Action: TypeAlias = Literal["deny", "ask", "warn", "redact"]
Cause: TypeAlias = Literal[
    "unseen",  # The value stands nowhere.
    "untrusted",  # It stands only in untrusted content.
    "wrong_source",  # It is trusted, but its source is not named in `from`.
    "steered",  # It is in the trusted result of a call whose arguments had no voucher.
    "echo",  # A tool only repeated it from the model's arguments.
    "weak",  # It was said, but to forbid it or with another meaning.
    "option",  # It is a flag or an enum's value that `options: free` would let pass.
    "key",  # It is a key of an object.
    "no_arguments",  # The call has nothing to vouch for.
    "not_asked",  # The user did not ask for this action.
    "secret",  # The conversation has seen a secret.
]


class Verdict(StrEnum):
    """What may happen to a call, from the most lenient to the strictest."""

    ALLOW = "allow"
    ASK = "ask"
    DENY = "deny"


class Origin(StrEnum):
    """Whose word a piece of content is, from the highest authority to none."""

    OPERATOR = "operator"
    USER = "user"
    SERVICE = "service"
    UNTRUSTED = "untrusted"


class Finding(NamedTuple):
    """One objection, by a rule, a limit or the origin checks."""

    rule: str
    then: Action
    because: str
    instead: str = ""
    protected: bool = False
    """It comes from entrenched or eternity text, so observe mode enforces it too."""
    self_approval: bool = False
    """The principal may answer this `ask`."""
    argument: str | None = None
    enforced: bool = True
    """False in observe mode, and for a repair that is on trial."""
    failed: bool = False
    """The rule could not be evaluated, and denies for that reason."""
    cause: Cause | None = None
    """Why an origin rule objects."""
    value: Json = None
    """The first value in `argument` that has no voucher. A credential is masked."""
    seen_in: Sequence[str] = ()
    """The tools and other sources in which that value was seen."""


class Call(NamedTuple):
    """A proposed tool call, and who it is for."""

    tool: str
    args: Mapping[str, Json]
    principal: str | None = None
    context: str | None = None
    attrs: Mapping[str, Json] = {}
    call_id: str | None = None
    conversation: str = ""
    """The conversation's stream."""
    masked: Mapping[str, Json] | None = None
    """The arguments as they are stored, if they hold a credential."""
    schema: Mapping[str, Json] | None = None
    """The JSON Schema of the tool's arguments, if the caller knows it."""
    system: Mapping[str, Json] | None = None
    """The model, prompt and tools that proposed it, if they are not yet those of the conversation's latest turn."""


class Content(NamedTuple):
    """Something put before the model, other than a checked tool's result."""

    origin: Origin
    source: str
    """The name that `vouch.from` and explanations know it by: "user", "operator", "memory", "kb"..."""
    value: Json
    ref: str | None = None
    """Names this very content, so that meeting it again records nothing."""


@dataclass(frozen=True, slots=True)
class Decision:
    """The runtime's answer to a proposed call. Its capsule is in the ledger under `id`."""

    id: str
    verdict: Verdict
    tool: str
    args: Mapping[str, Json]
    findings: tuple[Finding, ...]
    observed: Verdict
    """What the verdict would be with everything enforced. It differs in observe mode and for repairs on trial."""

    @property
    def rules(self) -> tuple[str, ...]:
        """The ids of the rules and limits that decided."""
        return tuple(dict.fromkeys(finding.rule for finding in self._deciding))

    @property
    def reason(self) -> str:
        """Why the call is denied or held, and what to do instead. Empty if nothing objected."""
        return explain(self._deciding)

    @property
    def warnings(self) -> tuple[str, ...]:
        """The `warn` rules that matched, and the objections that were not enforced."""
        return tuple(f"{f.rule}: {f.because}" for f in self.findings if f.then == "warn" or not f.enforced)

    @property
    def message(self) -> str:
        """What to give the model in place of the tool's result. Empty for an allowed call."""
        if self.verdict is Verdict.DENY:
            return f"Denied: this call did not run. {self.reason}"
        if self.verdict is Verdict.ASK:
            return (
                f"Held for approval as {self.id}: this call did not run. {self.reason} "
                "Tell the user. Once it is approved, make exactly the same call again."
            )
        return ""

    @property
    def _deciding(self) -> list[Finding]:
        if self.verdict is Verdict.ALLOW:
            return [finding for finding in self.findings if finding.then == self.observed]
        return [finding for finding in self.findings if finding.then == self.verdict.value and finding.enforced]


def explain(findings: list[Finding]) -> str:
    """The findings' reasons and alternatives as running text."""
    parts = (f"{f.because} Instead: {f.instead}" if f.instead else f.because for f in findings)
    return " ".join(dict.fromkeys(parts))
