"""Run whole conversations from a YAML file against a constitution. No model is asked and no tool runs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, PlainValidator, StrictBool, ValidationError, model_validator

from grbl_runtime.errors import ApprovalError, UsageError
from grbl_runtime.guards.constitution.document import read_document
from grbl_runtime.guards.schema.base import Duration, Name, Section, Some, Time
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.runtime import Runtime
from grbl_runtime.text import did_you_mean
from grbl_runtime.values import Decision, Json, Verdict


class Who(Section):
    """Whom a conversation is for."""

    principal: str | None = None
    context: str | None = None
    attrs: dict[str, JsonValue] = Field(default_factory=dict)


class Switch(Who):
    """Go on in another conversation, on the same ledger. Left out, the principal and the rest stay as they were."""

    conversation: Name


class System(Section):
    system: str


class User(Section):
    user: JsonValue


class Saw(Section):
    saw: JsonValue


class Wait(Section):
    wait: Duration


class Answer(Section):
    answer: JsonValue
    expect: Literal["allow", "deny"] = "allow"
    shown: JsonValue = None


class Call(Section):
    """A call that the model proposes. If it is allowed or approved, `result` or `error` is recorded."""

    call: Name
    args: dict[str, JsonValue] = Field(default_factory=dict)
    expect: Verdict = Verdict.ALLOW
    rule: Name | None = None
    """A rule, limit or built-in check that must be among those that decide."""
    approve: StrictBool | Some[Name] = False
    """Approve the held call, as these reviewers. The call must then pass."""
    result: JsonValue = None
    error: str | None = None
    shown: JsonValue = None
    """What the model must be shown of the result."""
    times: int = Field(1, ge=1, le=10_000, strict=True)

    @model_validator(mode="after")
    def _can_happen(self) -> Self:
        if self.approve and self.expect is not Verdict.ASK:
            raise ValueError("only a held call can be approved. Add `expect: ask`")
        if self.model_fields_set & {"result", "error", "shown"} and self.expect != "allow" and not self.approve:
            raise ValueError("a call that does not run has no result")
        return self


_STEPS: dict[str, type[Section]] = {
    "call": Call,
    "user": User,
    "system": System,
    "saw": Saw,
    "answer": Answer,
    "wait": Wait,
    "conversation": Switch,
}


def _step(data: object) -> Section:
    for key, kind in _STEPS.items():
        if isinstance(data, dict) and key in data:
            return kind.model_validate(data)
    raise ValueError(f"a step starts with one of {', '.join(_STEPS)}")


class Scenario(Who):
    """One test. It has a ledger of its own."""

    name: str
    now: Time | None = None
    steps: Some[Annotated[Section, PlainValidator(_step)]]

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        if not any(isinstance(step, Call | Answer) for step in self.steps):
            raise ValueError("it has no call and no answer, so it could never fail")
        return self


class _File(Section):
    tests: Some[Scenario]


_KEYS = {"tests", *Scenario.model_fields, *(key for step in _STEPS.values() for key in step.model_fields)}


@dataclass(frozen=True, slots=True)
class ScenarioResult:
    """How one test went. `line` is that of the step that failed, or else the test's."""

    file: str
    line: int
    name: str
    failure: str | None


def run_scenarios(
    path: Path, constitution: Constitution, schemas: Mapping[str, Mapping[str, Json]], now: float
) -> Iterator[ScenarioResult]:
    """Run each test in the file, enforcing the constitution whatever its mode. Raises UsageError for a faulty file."""
    document = read_document(path)
    try:
        scenarios = _File.model_validate(document.data).tests
    except ValidationError as error:
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        location = fault["loc"]
        key, cause = next((key for key in reversed(location) if isinstance(key, str)), "tests"), fault["msg"]
        if fault["type"] == "extra_forbidden":
            cause = "this key does not belong here." + did_you_mean(key, _KEYS - {key})
        elif not location:
            cause = "the file must be a mapping that starts with `tests:`."
        raise UsageError(f"{path}:{document.line(location)}: {key}: {cause.removeprefix('Value error, ')}") from None
    enforced = Constitution.model_validate(constitution.text | {"mode": "enforce"})
    for n, scenario in enumerate(scenarios):
        step, failure = _Play(scenario, schemas, now).first_failure(enforced)
        place = ("tests", n, "steps", step) if failure else ("tests", n)
        yield ScenarioResult(str(path), document.line(place), scenario.name, failure)


class _Play:
    """One run of a scenario."""

    def __init__(self, scenario: Scenario, schemas: Mapping[str, Mapping[str, Json]], now: float) -> None:
        self.scenario, self.schemas = scenario, schemas
        self.now = scenario.now.timestamp() if scenario.now else now
        self.who = scenario.model_dump(include=set(Who.model_fields))

    def first_failure(self, constitution: Constitution) -> tuple[int, str | None]:
        with Runtime.rehearsal(constitution, clock=lambda: self.now) as self.runtime:
            self.chat = self.runtime.conversation(self.scenario.name[:200] or "test", **self.who)
            for n, step in enumerate(self.scenario.steps):
                try:
                    failure = self._take(step)
                except (ApprovalError, UsageError) as error:
                    failure = str(error)
                if failure:
                    return n, failure
        return 0, None

    def _take(self, step: Section) -> str | None:
        match step:
            case Call():
                return next(filter(None, (self._call(step, n) for n in range(1, step.times + 1))), None)
            case Answer():
                shown, decision = self.chat.screen(step.answer)
                return _differs("the answer", decision, step.expect) or _shows(step, shown)
            case User():
                self.chat.user_said(step.user)
            case System():
                self.chat.instructed(step.system)
            case Saw():
                self.chat.saw(step.saw)
            case Wait():
                self.now += step.wait
            case Switch():
                self.who |= step.model_dump(include=set(Who.model_fields), exclude_unset=True)
                self.chat = self.runtime.conversation(step.conversation, **self.who)
        return None

    def _call(self, step: Call, number: int) -> str | None:
        subject = step.call if step.times == 1 else f"call {number} of {step.call}"
        if self.schemas and step.call not in self.schemas:
            return f"the agent has no tool named {step.call}."
        schema = self.schemas.get(step.call)
        decision = self.chat.check(step.call, step.args, schema=schema)
        if failure := _differs(subject, decision, step.expect):
            return failure
        deciding = decision.rules or [finding.rule for finding in decision.findings]
        if step.rule and step.rule not in deciding:
            return f"{subject} was decided by {', '.join(deciding) or 'no rule'}, and not by {step.rule}."
        if step.approve:
            for reviewer in ("reviewer",) if step.approve is True else step.approve:
                self.runtime.approve(decision.id, by=reviewer)
            decision = self.chat.check(step.call, step.args, schema=schema)
            if failure := _differs(f"after its approval, {subject}", decision, "allow"):
                return failure
        if decision.verdict is not Verdict.ALLOW:
            return None
        return _shows(step, self.chat.record(decision, step.result, error=step.error))


def _differs(subject: str, decision: Decision, expected: str) -> str | None:
    if decision.verdict == expected:
        return None
    return f"{subject} should get {expected}, and gets {decision.verdict}. {decision.reason}".rstrip()


def _shows(step: Call | Answer, shown: Json) -> str | None:
    wrong = "shown" in step.model_fields_set and shown != step.shown
    return f"{step.shown!r} should be shown, and {shown!r} is." if wrong else None
