"""The types that CEL's operators accept, widened so that integers and decimals mix."""

import math
import operator
from itertools import product

import orjson

from grbl_runtime.values import Json

ARITHMETIC = {"_+_": operator.add, "_-_": operator.sub, "_*_": operator.mul, "_/_": operator.truediv, "_%_": math.fmod}

_NUMBERS = ("int", "uint", "double")
_TIME, _SPAN = "google.protobuf.Timestamp", "google.protobuf.Duration"


def checker_config() -> str:
    """The engine's configuration that puts these operators in place of its own, for checking an expression."""
    ordered: list[Json] = [*product(_NUMBERS, repeat=2), *((t, t) for t in ("bool", "string", "bytes", _TIME, _SPAN))]
    others = (("list", "dyn"), ("map", "dyn", "dyn"), ("optional_type", "dyn"), "null")
    equated = [*ordered, *((t, t) for t in others), (("type", "A"), ("type", "B"))]
    numeric = [*((t, t, t) for t in _NUMBERS), ("double", "int", "double"), ("double", "double", "int")]

    # Each form is the result, then the operands.
    forms: dict[str, list[Json]] = {name: [*numeric] for name in ARITHMETIC}
    forms["_+_"] += [(t, t, t) for t in ("string", "bytes", ("list", "dyn"), _SPAN)]
    forms["_+_"] += [(_TIME, _TIME, _SPAN), (_TIME, _SPAN, _TIME)]
    forms["_-_"] += [(_SPAN, _TIME, _TIME), (_TIME, _TIME, _SPAN), (_SPAN, _SPAN, _SPAN)]
    forms |= {name: [("bool", *pair) for pair in ordered] for name in ("_<_", "_<=_", "_>_", "_>=_")}
    forms |= {name: [("bool", *pair) for pair in equated] for name in ("_==_", "_!=_")}
    forms["@in"] = [*(("bool", item, ("list", t)) for item, t in equated), ("bool", "dyn", ("map", "dyn", "dyn"))]
    forms["_?_:_"] = [("dyn", "bool", "dyn", "dyn")]

    functions = [
        {"name": name, "overloads": [_overload(f"{name}{n}", *form) for n, form in enumerate(forms[name])]}
        for name in forms
    ]
    stdlib = {"exclude_functions": [{"name": name} for name in forms]}
    return orjson.dumps({"stdlib": stdlib, "functions": functions}).decode()


def _overload(id: str, result: Json, *operands: Json) -> Json:
    return {"id": id, "return": _type(result), "args": list(map(_type, operands))}


def _type(spelling: Json) -> Json:
    if isinstance(spelling, tuple):
        return {"type_name": spelling[0], "params": list(map(_type, spelling[1:]))}
    return {"type_name": spelling, "is_type_param": True} if spelling in ("A", "B") else {"type_name": spelling}
