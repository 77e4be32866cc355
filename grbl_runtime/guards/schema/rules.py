"""Rules and limits, as they are written."""

from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, StrictBool, ValidationInfo, field_validator, model_validator

from grbl_runtime.guards.detectors import KINDS
from grbl_runtime.guards.schema.approvals import Approver
from grbl_runtime.guards.schema.base import (
    CALL_VARIABLES,
    Condition,
    Duration,
    Expression,
    Name,
    Path,
    Pattern,
    Section,
    Some,
    Time,
    check_scope,
    in_scope,
)
from grbl_runtime.values import Action, Tier

_SCOPES = {
    "call": CALL_VARIABLES,
    "result": CALL_VARIABLES | {"result"},
    "answer": CALL_VARIABLES - {"tool", "args"} | {"answer"},
}


class Redaction(Section):
    """What a `redact` rule removes."""

    detect: Some[Name] | None = None
    """Kinds of data to recognise, or the groups `secrets` and `personal`."""
    patterns: Some[Pattern] | None = None
    """RE2 regular expressions."""
    paths: Some[Path] | None = None
    """JSONPaths into the result. If that is not JSON, all of it is removed."""

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.detect or self.patterns or self.paths):
            raise ValueError("give at least one of detect, patterns and paths")
        if unknown := sorted(set(self.detect or ()) - KINDS):
            raise ValueError(f'"{unknown[0]}" cannot be detected. The kinds are {", ".join(sorted(KINDS))}')
        return self


class EarlierCall(Section):
    """A call that ran before the one in an example."""

    tool: Name
    args: dict[str, JsonValue] = {}
    result: JsonValue = None


class Example(Section):
    """A case that `grbl check` runs against this rule alone. Its other keys set what the condition reads."""

    expect: Literal["allow"] | Action
    """The rule's `then` if it should match, and allow if it should not."""
    tool: Name | None = None
    """Left out, the rule's first tool."""
    args: dict[str, JsonValue] = {}
    result: JsonValue = None
    answer: JsonValue = None
    principal: str | None = None
    context: str | None = None
    attrs: dict[str, JsonValue] = {}
    exposed: StrictBool = False
    now: Time | None = None
    said: str | None = None
    """The user's latest message."""
    history: tuple[EarlierCall, ...] = ()


class Clause(Section):
    """What rules and limits have in common."""

    id: Name
    """Names it in decisions and messages."""
    tools: Some[Name] | None = None
    """Exact names, or globs with * and ?. Left out: every tool."""
    because: str = ""
    """The reason, for the model and for people."""
    instead: str = ""
    """What the model should do instead."""
    approver: Literal["reviewer", "principal"] | Approver = "reviewer"
    """Who may approve an `ask`: reviewer is anyone but the principal, principal is anyone, or name a group."""
    expires: Time | None = None
    """It stops applying at this time. A bare date means its start, in UTC."""
    tier: Tier = "ordinary"
    """How it can change. Any but ordinary protects it."""

    @field_validator("approver", mode="before")
    @classmethod
    def _group(cls, approver: object) -> object:
        """Read a mapping as a group at once, so that a mistake in it is not reported as an unknown word."""
        return Approver.model_validate(approver) if isinstance(approver, dict) else approver

    def expressions(self) -> dict[str, str]:
        """Its CEL expressions, by key."""
        given = {key: getattr(self, key, None) for key in ("when", "sum", "per")}
        return {key: source for key, source in given.items() if source not in (None, "conversation", "global")}


class Rule(Clause):
    """A condition that restricts a call, a result or an answer."""

    at: Literal["call", "result", "answer"] = "call"
    """What it judges."""
    when: Condition
    """A CEL condition. If it cannot be evaluated, the rule denies."""
    then: Action
    """Only a call can ask, and only a result or an answer can be redacted."""
    redact: Redaction | None = None
    """With `then: redact`, what to remove. Left out: everything."""
    rollback: StrictBool = False
    """A successor whose proposal this rule denies is rolled back at once."""
    examples: tuple[Example, ...] = ()

    @field_validator("when")
    @classmethod
    def _reads_what_exists(cls, when: str, info: ValidationInfo) -> str:
        if "at" in info.data:
            check_scope(when, _SCOPES[info.data["at"]])
        return when

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.then == "redact" and self.at == "call":
            raise ValueError("a call cannot be redacted. Add `at: result` or `at: answer`, or deny it")
        if self.then == "ask" and self.at != "call":
            raise ValueError(f"only a call can wait for approval. At the {self.at}, use deny, redact or warn")
        if self.redact and self.then != "redact":
            raise ValueError("`redact` needs `then: redact`")
        if self.tools and self.at == "answer":
            raise ValueError("an answer comes from no tool. Remove `tools`")
        return self


class Limit(Clause):
    """A cap on the number of calls, or on the sum of an amount."""

    sum: Annotated[Expression, in_scope()] | None = None
    """A CEL expression for the amount. Left out, calls are counted."""
    max: float = Field(ge=0, strict=True)
    """The most that may be spent."""
    per: Literal["conversation", "global"] | Annotated[Expression, in_scope()] = "conversation"
    """Whose budget it is: conversation, global, principal, or an expression such as attrs.tenant."""
    window: Duration | None = None
    """Only charges this recent count, such as 24h. Left out, they count for ever."""
    when: Annotated[Condition, in_scope()] | None = None
    """Only calls that meet this CEL condition are charged."""
    then: Literal["deny", "ask"] = "deny"
    """The verdict on a call that would exceed it."""
