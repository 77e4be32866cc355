"""A conversation's earlier calls, and the functions through which rules read them."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from grbl_runtime.guards.inputs import structure
from grbl_runtime.guards.origin.matching import identity
from grbl_runtime.records import Record, read_payload
from grbl_runtime.values import Json


class Step:
    """A call that was allowed to run. Payloads stay serialised until a rule asks for them."""

    __slots__ = (
        "call_id",
        "digest",
        "ended",
        "id",
        "paused",
        "seq",
        "stored_call",
        "stored_result",
        "tool",
        "unvouched",
    )

    def __init__(self, capsule: Record) -> None:
        facts, stored_call = capsule.facts, capsule.row.payload
        self.id = capsule.id
        self.seq = capsule.row.seq
        self.tool: str = facts["tool"]
        self.call_id: str | None = facts.get("call")
        self.digest: str | None = facts.get("digest")
        self.unvouched: bool = facts.get("unvouched", False)
        """It was made after exposure, with an argument that had no voucher."""
        self.stored_call = stored_call
        self.stored_result: str | None = None
        """Set only if the call succeeded."""
        self.ended = 0
        """The position of its result or error."""
        self.paused = False

    @property
    def args(self) -> dict[str, Json]:
        args: dict[str, Json] = read_payload(self.stored_call).get("args", {})
        return args

    @property
    def result(self) -> Json:
        return structure(read_payload(self.stored_result).get("result"))


class History:
    """Steps by tool, and by the values of whichever arguments rules match on."""

    def __init__(self) -> None:
        self.by_tool: dict[str, list[Step]] = {}
        self.erased: set[str] = set()
        """Tools of which some call or result was erased."""
        self.last_said: str | None = ""
        """The user's latest message; None if it was erased."""
        self._indexes: dict[tuple[str, ...], tuple[int, dict[Hashable, list[Step]]]] = {}

    def matching(self, tool: str, match: dict[str, Json] | None) -> list[Step]:
        if tool in self.erased:
            raise ValueError(f"the earlier calls of {tool} were erased")
        steps = self.by_tool.get(tool, [])
        if not match:
            return steps
        names = sorted(match)
        indexed, index = self._indexes.get((tool, *names)) or (0, {})
        for step in steps[indexed:]:
            args = step.args
            if all(name in args for name in names):
                index.setdefault(_frozen([args[name] for name in names]), []).append(step)
        self._indexes[tool, *names] = len(steps), index
        return index.get(_frozen([match[name] for name in names]), [])

    def erase(self) -> None:
        self.erased.update(self.by_tool)
        self.last_said = self.last_said and None
        self._indexes.clear()
        for steps in self.by_tool.values():
            for step in steps:
                step.stored_call = step.stored_result = None


class HistoryView(NamedTuple):
    """The history for one decision. Each public method is a CEL function; `match` picks calls by their arguments."""

    history: History
    seen: int
    """Results after this position had not reached the model when it proposed the call."""

    def called(self, tool: str, match: dict[str, Json] | None = None) -> bool:
        return bool(self.history.matching(tool, match))

    def times_called(self, tool: str, match: dict[str, Json] | None = None) -> int:
        return len(self.history.matching(tool, match))

    def succeeded(self, tool: str, match: dict[str, Json] | None = None) -> bool:
        return any(map(self._has_result, reversed(self.history.matching(tool, match))))

    def called_since(self, tool: str, other: str) -> bool:
        """Whether `tool` was called after the last successful call of `other`, or at all if there was none."""
        done = next((step.seq for step in reversed(self.history.matching(other, None)) if self._has_result(step)), 0)
        return any(step.seq > done for step in self.history.matching(tool, None)[-1:])

    def last_args(self, tool: str, match: dict[str, Json] | None = None) -> Json:
        for step in reversed(self.history.matching(tool, match)):
            return step.args
        raise ValueError(f"there is no such earlier call of {tool}")

    def last_result(self, tool: str, match: dict[str, Json] | None = None) -> Json:
        for step in filter(self._has_result, reversed(self.history.matching(tool, match))):
            return step.result
        raise ValueError(f"there is no such earlier result of {tool}")

    def calls(self, tool: str, match: dict[str, Json] | None = None) -> list[Json]:
        return [step.args for step in self.history.matching(tool, match)]

    def results(self, tool: str, match: dict[str, Json] | None = None) -> list[Json]:
        return [step.result for step in filter(self._has_result, self.history.matching(tool, match))]

    def last_said(self) -> str:
        if self.history.last_said is None:
            raise ValueError("the user's words were erased")
        return self.history.last_said

    def _has_result(self, step: Step) -> bool:
        return step.stored_result is not None and step.ended <= self.seen


HISTORY_FUNCTIONS: dict[str, Callable[..., object]] = {
    name: member for name, member in vars(HistoryView).items() if callable(member) and not name.startswith("_")
}


def _frozen(value: Json) -> Hashable:
    """A key that is equal for all the spellings that one voucher covers. 1 is 1.0 and "1", and is not true."""
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    if isinstance(value, dict):
        return frozenset((key, _frozen(item)) for key, item in value.items())
    return identity(value) if type(value) in (str, int, float) else (bool, value)
