"""CEL expressions. This is the only module that touches the engine.

Invariant: an expression gives a value or raises Unevaluable. The engine returns its errors as values, and those are
truthy, as is its own false; neither leaves this module.
"""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from difflib import get_close_matches
from functools import cache, lru_cache
from inspect import signature
from typing import Any, get_origin, get_type_hints

import re2
from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_optional, ext_strings

from grbl_runtime.guards.helpers import HELPERS
from grbl_runtime.guards.rules.cel_syntax import Syntax, renamed
from grbl_runtime.guards.rules.history import HISTORY_FUNCTIONS, HistoryView
from grbl_runtime.guards.rules.patterns import PatternCache
from grbl_runtime.values import Json

_T = cel.Type
_MAP = _T.Map(_T.STRING, _T.DYN)
_TYPES: dict[object, Any] = {
    str: _T.STRING,
    int: _T.INT,
    float: _T.DOUBLE,
    bool: _T.BOOL,
    list: _T.List(_T.DYN),
    dict: _T.Map(_T.DYN, _T.DYN),
    type(None): _T.NULL,
}
VARIABLES = {
    "tool": _T.STRING,
    "args": _MAP,
    "values": _MAP,
    "principal": _T.DYN,
    "attrs": _MAP,
    "context": _T.DYN,
    "exposed": _T.BOOL,
    "envelope": _T.STRING,
    "now": _T.TIMESTAMP,
    "result": _T.DYN,
    "answer": _T.DYN,
    "value": _T.DYN,
}
_KINDS = {str: "text", int: "a number", float: "a number", bool: "true or false", list: "a list", dict: "an object"}
_MIXED = "Integers and decimals do not mix: write double(args.x), and 100.0 for 100"

_history: ContextVar[HistoryView] = ContextVar("grbl_history")


class Unevaluable(Exception):
    """The expression has no value for this input."""


class Program:
    """A compiled expression. Raises ValueError, with a message for the author, if the source is wrong."""

    __slots__ = ("_expression", "_reads", "_uses_history", "source", "syntax")

    def __init__(self, source: str, syntax: Syntax | None = None) -> None:
        self.source = source
        self.syntax = syntax or Syntax.of(source, VARIABLES)
        self._reads = tuple(self.syntax.reads.items())
        self._uses_history = not self.syntax.functions.isdisjoint(HISTORY_FUNCTIONS)
        try:
            self._expression = _environment().compile(renamed(source, "matches", "_matches"))
        except RuntimeError as error:
            raise ValueError(_compile_error(str(error))) from None

    @classmethod
    def any_of(cls, programs: Sequence["Program"]) -> "Program":
        """One expression that is false only if all of these are. It costs a fraction of running them in turn."""
        source = "||".join(f"({program.source}\n)" for program in programs)
        return cls(source, Syntax.union(program.syntax for program in programs))

    @property
    def needs(self) -> set[str]:
        """The entries of a scope that it reads."""
        return {*self.syntax.reads, "history"} if self._uses_history else set(self.syntax.reads)

    @property
    def returns(self) -> str:
        """The static type: "BOOL", "INT", "DYN"..."""
        return str(self._expression.return_type().name())

    def value(self, scope: Mapping[str, Json]) -> Json:
        """Evaluate. `scope` has the variables, as `inputs` made them, and a HistoryView under "history"."""
        data = {}
        for name, keys in self._reads:
            try:
                data[name] = whole = scope[name]
            except KeyError:
                raise Unevaluable(f"there is no {name} here") from None
            # The engine converts all that it is given, so a map is cut to the keys that are read.
            if keys and type(whole) is dict and not keys.issuperset(whole):
                data[name] = {key: whole[key] for key in keys if key in whole}
        if self.syntax.comparisons:
            self._check_types(data)
        if self._uses_history:
            token = _history.set(scope["history"])
        try:
            outcome = self._expression.eval(None, data)
        except RuntimeError as error:
            raise Unevaluable(_run_error(str(error))) from None
        finally:
            if self._uses_history:
                _history.reset(token)
        value = outcome.value()
        if type(value) is bool:
            return value
        if outcome.type() == _T.ERROR:
            raise Unevaluable(_run_error(value))
        return outcome.plain_value()

    def holds(self, scope: Mapping[str, Json]) -> bool:
        """Evaluate a condition."""
        value = self.value(scope)
        if type(value) is not bool:
            raise Unevaluable("it gave neither true nor false")
        return value

    def _check_types(self, data: Mapping[str, Json]) -> None:
        # To CEL, ["KP"] simply is not in ["KP"] and "true" is not true. A mistyped argument would slip through.
        for path, kinds, table in self.syntax.comparisons:
            value = data
            for key in path:
                value = value.get(key) if type(value) is dict else None  # type: ignore[assignment]
            if value is None or type(value) in kinds:
                continue
            if table is not None:
                members = data["values"].get(table)
                members = members if type(members) in (list, dict) else [members]
                kind = _KINDS[type(value)]
                if not members or any(_KINDS.get(type(member)) == kind for member in members):
                    continue
            raise Unevaluable(f"{'.'.join(path)} is {_KINDS[type(value)]}, unlike what it is compared with")


@lru_cache(maxsize=32_768)
def compiled(source: str) -> Program:
    """The program for this source. Raises ValueError, for a bad literal regular expression too."""
    program = Program(source)
    check_patterns(program, {})
    return program


def check_patterns(program: Program, values: Mapping[str, Json]) -> None:
    """Raise ValueError for a bad regular expression that is a literal, or is found in `values`."""
    for source in program.syntax.patterns:
        with suppress(Unevaluable):
            regex(str(compiled(source).value({"values": values})))


@PatternCache
def regex(pattern: str | bytes) -> Any:
    """A linear-time regular expression, in the dialect of CEL's `matches`. Raises ValueError."""
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0].decode() if isinstance(error.args[0], bytes) else error.args[0]
        raise ValueError(
            f"the regular expression is invalid ({cause}). The dialect is RE2: no look-around, no back-references."
        ) from None


@cache
def _environment() -> cel.Env:
    functions = [_declare(name, helper, helper) for name, helper in HELPERS.items()]
    functions += [_declare(name, method, _on_history(method), 1) for name, method in HISTORY_FUNCTIONS.items()]
    # The engine's own `matches` compiles its pattern at every call, which costs more than the rest of a decision.
    text = [_T.STRING, _T.STRING]
    forms = [cel.Overload(f"matches_{member}", _T.BOOL, text, member, _matches) for member in (True, False)]
    functions.append(cel.FunctionDecl("_matches", forms))
    extensions = [
        ext_strings.ExtStrings(),
        ext_lists.ExtLists(),
        ext_math.ExtMath(),
        ext_bindings.ExtBindings(),
        ext_optional.ExtOptional(),
    ]
    return cel.NewEnv(variables=VARIABLES, extensions=extensions, functions=functions)


def _matches(text: str, pattern: str) -> bool:
    return regex(pattern.encode()).search(text.encode()) is not None


def _on_history(method: Callable[..., object]) -> Callable[..., object]:
    return lambda *args: method(_history.get(), *args)


def _declare(name: str, typed: Callable[..., object], impl: Callable[..., object], skip: int = 0) -> cel.FunctionDecl:
    """One overload for each concrete choice of the annotated parameter types: the engine cannot dispatch on `dyn`."""
    hints = get_type_hints(typed)
    parameters = list(signature(typed).parameters.values())[skip:]
    returns = _TYPES.get(get_origin(hints["return"]) or hints["return"], _T.DYN)
    choices = [_choices(hints[parameter.name]) for parameter in parameters]
    required = sum(parameter.default is parameter.empty for parameter in parameters)
    shapes = [shape for n in range(required, len(choices) + 1) for shape in itertools.product(*choices[:n])]
    overloads = [
        cel.Overload(f"{name}_{n}", return_type=returns, parameters=list(shape), impl=impl)
        for n, shape in enumerate(shapes)
    ]
    return cel.FunctionDecl(name, overloads)


def _choices(hint: Any) -> list[Any]:
    if hint in (object, Any):
        return list(_TYPES.values())
    if (base := get_origin(hint) or hint) in _TYPES:
        return [_TYPES[base]]
    return [choice for member in hint.__args__ for choice in _choices(member)]


def _compile_error(text: str) -> str:
    text = text.replace("_matches", "matches")
    cause = re.sub(r"^\w+: (ERROR: <input>:-?\d+:-?\d+: )?| \(in container ''\)| \[\w+\]$", "", text.splitlines()[0])
    if unknown := re.match(r"undeclared reference to '(\w+)", cause):
        close = get_close_matches(unknown[1], [*VARIABLES, *HELPERS, *HISTORY_FUNCTIONS], 1)
        hint = f'Did you mean "{close[0]}"?' if close else f"An argument is args.{unknown[1]}, and text goes in quotes."
        return f'"{unknown[1]}" is not a variable or a function. {hint}'
    return f"{cause}. {_MIXED if _mixes_numbers(cause) else 'Expressions are CEL: && || ! == in'}."


def _run_error(text: str) -> str:
    cause = re.sub(r"^[A-Z_]+: (\w+Error: )?", "", text.partition("\n")[0].replace("_matches", "matches"))
    cause = re.sub(r"^Key not found in map : (.*)", r"\1 is missing", cause)
    cause = re.sub(r"^No matching overloads found(?: : )?(.*)", r"a value has the wrong type for \1", cause)[:300]
    return f"{cause}. {_MIXED}" if _mixes_numbers(cause) else cause


def _mixes_numbers(cause: str) -> bool:
    return re.search(r"\((int(64)?, double|double, int(64)?)\)", cause) is not None
