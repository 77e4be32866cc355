"""What the core tells the parts above it, after the record is committed."""

from typing import NamedTuple, TypeAlias

from grbl_runtime.values import Decision


class Refused(NamedTuple):
    """A call was denied or newly held, or an answer was withheld."""

    decision: Decision


class Scored(NamedTuple):
    """The conversation got an outcome."""

    score: float
    evaluator: str


Event: TypeAlias = Refused | Scored
