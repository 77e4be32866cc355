"""A conversation's earlier calls, and the functions through which rules read them."""

from collections.abc import Callable, Container, Hashable, Iterable
from itertools import chain
from typing import NamedTuple

from grbl_runtime.guards.inputs import structure
from grbl_runtime.guards.origin.matching import identity
from grbl_runtime.records import read_payload
from grbl_runtime.records.conversation import DecisionRecord, ResultRecord
from grbl_runtime.records.integrity import ArchivedRecord
from grbl_runtime.values import Json, Verdict


class Step:
    """A call that was allowed to run. Payloads stay serialised until a rule asks for them."""

    __slots__ = ("digest", "ended", "id", "paused", "result_id", "seq", "stored_call", "stored_result", "tool")

    def __init__(self, capsule: DecisionRecord) -> None:
        self.id, self.seq, self.tool = capsule.id, capsule.row.seq, capsule.tool
        self.digest = capsule.digest
        self.stored_call = capsule.row.payload
        """None once it is erased."""
        self.result_id: str | None = None
        """Set only if the call succeeded."""
        self.stored_result: str | None = None
        self.ended = 0
        """The position of its result or error."""
        self.paused = False

    def end(self, result: ResultRecord) -> None:
        self.ended = result.row.seq
        if result.status == "ok":
            self.result_id, self.stored_result = result.id, result.row.payload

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
        self.last_said: str | None = ""
        """The user's latest message; None if it was erased."""
        self.last_said_id = ""
        self._indexes: dict[tuple[str, ...], tuple[int, dict[Hashable, list[Step]]]] = {}

    def matching(self, tool: str, match: dict[str, Json] | None) -> tuple[list[Step], list[Step]]:
        """The steps that match, and those that may, since their arguments were erased."""
        steps = self.by_tool.get(tool, [])
        if not match:
            return steps, []
        names = sorted(match)
        indexed, index = self._indexes.get((tool, *names)) or (0, {})
        for step in steps[indexed:]:
            args = step.args
            if step.stored_call is None:
                index.setdefault(None, []).append(step)
            elif all(name in args for name in names):
                index.setdefault(_frozen([args[name] for name in names]), []).append(step)
        self._indexes[tool, *names] = len(steps), index
        return index.get(_frozen([match[name] for name in names]), []), index.get(None, [])

    def take_in(self, archived: ArchivedRecord) -> None:
        """Stand in for the calls that were archived, with steps that answer as erased ones do."""
        for tool, (runs, last, succeeded) in archived.tools.items():
            call = DecisionRecord(tool=tool, effect="", verdict=Verdict.ALLOW, constitution="", seen=0, read={})
            for seq in [succeeded] * (runs - 1) + [last]:
                call.row = archived.row._replace(seq=seq)
                self.by_tool.setdefault(tool, []).append(step := Step(call))
                step.result_id = archived.id if 0 < seq == succeeded else None
        self.last_said = None

    def erase(self, ids: Container[str | None]) -> None:
        """Forget what these records held."""
        if self.last_said_id in ids:
            self.last_said = None
        self._indexes.clear()
        for step in chain.from_iterable(self.by_tool.values()):
            if step.id in ids:
                step.stored_call = None
            if step.result_id in ids:
                step.stored_result = None


class HistoryView(NamedTuple):
    """The history for one decision. Each public method is a CEL function; `match` picks calls by their arguments.

    A method raises ValueError if its answer depends on something that was erased.
    """

    history: History
    seen: int
    """Results after this position had not reached the model when it proposed the call."""

    def called(self, tool: str, match: dict[str, Json] | None = None) -> bool:
        found, doubtful = self.history.matching(tool, match)
        return bool(found or _none_of(doubtful))

    def times_called(self, tool: str, match: dict[str, Json] | None = None) -> int:
        found, doubtful = self.history.matching(tool, match)
        return len(found) + _none_of(doubtful)

    def succeeded(self, tool: str, match: dict[str, Json] | None = None) -> bool:
        found, doubtful = self.history.matching(tool, match)
        return any(map(self._has_result, reversed(found))) or bool(_none_of(filter(self._has_result, doubtful)))

    def called_since(self, tool: str, other: str) -> bool:
        """Whether `tool` was called after the last successful call of `other`, or at all if there was none."""
        steps = self.history.by_tool
        done = next((step.seq for step in reversed(steps.get(other, [])) if self._has_result(step)), 0)
        return any(step.seq > done for step in steps.get(tool, [])[-1:])

    def last_args(self, tool: str, match: dict[str, Json] | None = None) -> Json:
        found, doubtful = self.history.matching(tool, match)
        for step in found[-1:]:
            _none_of(each for each in (step, *doubtful[-1:]) if each.stored_call is None and each.seq >= step.seq)
            return step.args
        raise ValueError(f"there is no such earlier call of {tool}")

    def last_result(self, tool: str, match: dict[str, Json] | None = None) -> Json:
        found, doubtful = self.history.matching(tool, match)
        for step in filter(self._has_result, reversed(found)):
            _none_of(each for each in doubtful if each.seq > step.seq and self._has_result(each))
            return _result(step)
        raise ValueError(f"there is no such earlier result of {tool}")

    def calls(self, tool: str, match: dict[str, Json] | None = None) -> list[Json]:
        found, doubtful = self.history.matching(tool, match)
        _none_of(step for step in chain(doubtful, found) if step.stored_call is None)
        return [step.args for step in found]

    def results(self, tool: str, match: dict[str, Json] | None = None) -> list[Json]:
        found, doubtful = self.history.matching(tool, match)
        _none_of(filter(self._has_result, doubtful))
        return list(map(_result, filter(self._has_result, found)))

    def last_said(self) -> str:
        if self.history.last_said is None:
            raise ValueError("the user's words were erased")
        return self.history.last_said

    def _has_result(self, step: Step) -> bool:
        return bool(step.result_id or step.stored_result) and step.ended <= self.seen


HISTORY_FUNCTIONS: dict[str, Callable[..., object]] = {
    name: member for name, member in vars(HistoryView).items() if callable(member) and not name.startswith("_")
}


def _none_of(erased: Iterable[Step]) -> int:
    """Gives 0, or raises ValueError if there is any such step."""
    for step in erased:
        raise ValueError(f"an earlier call of {step.tool} was erased")
    return 0


def _result(step: Step) -> Json:
    if step.stored_result is None:
        raise ValueError(f"an earlier result of {step.tool} was erased")
    return step.result


def _frozen(value: Json) -> Hashable:
    """A key that is equal for all the spellings that one voucher covers. 1 is 1.0 and "1", and is not true."""
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    if isinstance(value, dict):
        return frozenset((key, _frozen(item)) for key, item in value.items())
    return identity(value) if type(value) in (str, int, float) else (bool, value)
