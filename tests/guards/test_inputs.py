import enum
import random
from uuid import UUID

import pytest

from grbl_runtime.guards import inputs
from grbl_runtime.guards.inputs import Unreadable, exact, readable


class Colour(enum.StrEnum):
    RED = "red"


PLAIN = ["", "é", "\\u0000", 0, -(2**63), 2.0, -0.0, 1e300, True, None]
ODD = ["a\0", "\ud800", 2**63, float("nan"), float("inf"), (1,), Colour.RED, UUID(int=1), b"x"]


def generated(draw, depth):
    if not depth or draw.random() < 0.3:
        return draw.choice(ODD if draw.random() < 0.05 else PLAIN)
    items = [generated(draw, depth - 1) for _ in range(draw.randrange(4))]
    keys = draw.choices(["a", "b c", "é", "red", 1, Colour.RED, "\0"], [9, 9, 9, 9, 1, 1, 1], k=len(items))
    return items if draw.random() < 0.5 else dict(zip(keys, items, strict=True))


def outcomes(value):
    for read in (exact, lambda value: readable(value, copy=False)):
        try:
            yield repr(read(value))
        except Unreadable as error:
            yield str(error)


@pytest.mark.parametrize("limit", [100, inputs.MAX_CHARACTERS])
def test_plain_values_are_read_as_any_other_would_be(monkeypatch, limit):
    monkeypatch.setattr(inputs, "MAX_CHARACTERS", limit)
    monkeypatch.setattr(inputs, "_PARSED_AT_ONCE", min(limit, inputs._PARSED_AT_ONCE))
    draw, deep = random.Random(0), [[]]
    for _ in range(inputs.MAX_DEPTH + 1):
        deep.append([deep[-1]])
    values = [*(generated(draw, 3) for _ in range(2000)), *deep[-5:]]
    assert sum(bool(inputs._if_plain(value, limit)) for value in values) > 200
    found = [list(outcomes(value)) for value in values]
    monkeypatch.setattr(inputs, "_if_plain", lambda value, room: None)
    assert found == [list(outcomes(value)) for value in values]


def test_a_value_that_repeats_itself_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(inputs, "MAX_CHARACTERS", 10_000)
    monkeypatch.setattr(inputs, "MAX_ITEMS", 1000)
    value = []
    for _ in range(60):
        value = [value, value]
    with pytest.raises(Unreadable, match="over the limit"):
        exact(value)
