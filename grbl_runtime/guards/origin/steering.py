"""Whether an outsider can have steered a call to a result of their choosing (origin rule 5)."""

from collections.abc import Iterator

from grbl_runtime.guards.origin.actions import kinds_of
from grbl_runtime.guards.origin.ids import confirmed_id, is_id_key
from grbl_runtime.guards.origin.purposes import role_of
from grbl_runtime.records.conversation import DecisionRecord
from grbl_runtime.text import last_word
from grbl_runtime.values import Json

_DESCRIBES = frozenset(["time", "date", "location", "type", "priority", "category", "severity"])


def steering_arguments(call: DecisionRecord) -> list[str]:
    """The arguments that had no trusted voucher. An option is none: it only picks among what the tool offers anyone."""
    vouchers: dict[str, list[Json] | None] = call.payload.get("vouchers") or dict.fromkeys(call.call.args)
    return [name for name, found in vouchers.items() if found is None or any("follows" in each for each in found)]


def composed(call: DecisionRecord) -> list[Json]:
    """The arguments that an exposed model made up, and that no reviewer saw."""
    if not call.unvouched or call.approval:
        return []
    vouchers = call.payload.get("vouchers", {})
    return [value for name, value in call.call.args.items() if vouchers.get(name) is None]


def makes_something(call: DecisionRecord, unvouched: list[str]) -> bool:
    """Whether the call made a new object, of which the model chose only the description."""
    kinds = kinds_of(call.tool)
    makes = not {"create", "publish", "schedule", "send", "reply"}.isdisjoint(kinds) and "read" not in kinds
    worded = all(role_of(name) == "text" or last_word(name) in _DESCRIBES for name in unvouched)
    return worded and call.effect != "read" and (makes or (call.effect == "write" and not kinds))


def own_ids(result: Json, depth: int = 2) -> Iterator[Json]:
    """The ids of the object that a result describes, and not those of anything that it lists."""
    if not isinstance(result, dict):
        result = confirmed_id(result) or result
        yield from [result] if depth == 2 and type(result) in (str, int) and " " not in str(result) else ()
        return
    for key, value in result.items():
        if isinstance(value, dict) and depth > 1:
            yield from own_ids(value, depth - 1)
        elif (is_id_key(key) or key == "key") and type(value) in (str, int):
            yield value
