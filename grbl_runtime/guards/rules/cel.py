"""CEL expressions. This is the only module that touches the engine.

Invariant: an expression gives a value or raises Unevaluable. The engine returns its errors as values, and those are
truthy, as is its own false; neither leaves this module.
"""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import cache, lru_cache
from inspect import signature
from typing import Any, get_origin, get_type_hints

import re2
from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_optional, ext_strings

from grbl_runtime.caching import cached_property
from grbl_runtime.guards.helpers import HELPERS
from grbl_runtime.guards.helpers.errors import Uncertain
from grbl_runtime.guards.rules.cel_operators import ARITHMETIC, checker_config
from grbl_runtime.guards.rules.cel_syntax import Syntax, constants
from grbl_runtime.guards.rules.cel_tree import read_tree, write_tree
from grbl_runtime.guards.rules.cel_types import FUNCTIONS, either, rewritten, whole
from grbl_runtime.guards.rules.history import HISTORY_FUNCTIONS, HistoryView
from grbl_runtime.guards.rules.patterns import PatternCache
from grbl_runtime.ledger.forks import no_fork
from grbl_runtime.text import did_you_mean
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
_UNCERTAIN = "\x01"
"""Marks the message of an Uncertain, since the engine keeps nothing else of an exception."""

_history: ContextVar[HistoryView] = ContextVar("grbl_history")


class Unevaluable(Exception):
    """The expression has no value for this input."""


class Undecided(Unevaluable):
    """A helper could not tell, so a person should decide."""


class Program:
    """An expression that is ready to run. `compiled` makes one from its source."""

    def __init__(self, syntax: Syntax, returns: str, parts: Sequence["Program"] = ()) -> None:
        self.syntax = syntax
        self.returns = returns
        """The static type: "BOOL", "INT", "DYN"..."""
        self._parts = parts
        self._reads = tuple(syntax.reads.items())
        self._uses_history = not syntax.functions.isdisjoint(HISTORY_FUNCTIONS)

    @classmethod
    def any_of(cls, programs: Sequence["Program"]) -> "Program":
        """One expression that is false only if all of these are. It costs a fraction of running them in turn."""
        parts = [program.syntax for program in programs]
        return cls(Syntax.union(either(*(part.tree for part in parts)), parts), "BOOL", programs)

    @cached_property
    def _expression(self) -> cel.Expression:
        """Built at first use, since most rules only ever run as part of an `any_of`."""
        tree = either(*(rewritten(part.syntax) for part in self._parts or [self]))
        return _environment(running=True).deserialize(write_tree(tree))

    @property
    def needs(self) -> set[str]:
        """The entries of a scope that it reads."""
        return {*self.syntax.reads, "history"} if self._uses_history else set(self.syntax.reads)

    def value(self, scope: Mapping[str, Json]) -> Json:
        """Evaluate. `scope` has the variables, as `inputs` made them, and a HistoryView under "history"."""
        data = {}
        for name, keys in self._reads:
            try:
                given = scope[name]
            except KeyError:
                raise Unevaluable(f"there is no {name} here") from None
            # The engine converts all that it is given, so a map is cut to the keys that are read.
            if keys and type(given) is dict and not keys.issuperset(given):
                given = {key: given[key] for key in keys if key in given}
            data[name] = given if name == "values" else whole(given)
        if self._uses_history:
            token = _history.set(scope["history"])
        try:
            with no_fork:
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
            uncertain = value.partition(": ")[2].startswith(_UNCERTAIN)
            raise (Undecided if uncertain else Unevaluable)(_run_error(value.replace(_UNCERTAIN, "")))
        return outcome.plain_value()

    def holds(self, scope: Mapping[str, Json]) -> bool:
        """Evaluate a condition."""
        value = self.value(scope)
        if type(value) is not bool:
            raise Unevaluable("it gave neither true nor false")
        return value


@lru_cache(maxsize=32_768)
def compiled(source: str) -> Program:
    """The program for this source. Raises ValueError, with a message for the author, if the source is wrong."""
    try:
        checked = _environment(running=False).compile(source)
    except RuntimeError as error:
        raise ValueError(_compile_error(str(error))) from None
    syntax = Syntax.of(read_tree(checked.serialize()), VARIABLES)
    program = Program(syntax, checked.return_type().name())
    check_patterns(program, {})
    return program


def check_patterns(program: Program, values: Mapping[str, Json]) -> None:
    """Raise ValueError for a bad regular expression that is a literal, or is found in `values`."""
    for call in program.syntax.calls("matches"):
        for pattern in constants(call.operands[1], values):
            regex(str(pattern))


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
def _environment(*, running: bool) -> cel.Env:
    """One environment checks expressions. Another runs them, as it may not declare what the engine already has."""
    functions = list(_declarations())
    if running:
        # Excluding an operator drops only what the checker knows of it. The engine still runs its own forms.
        config = f"stdlib: {{exclude_functions: {[{'name': name} for name in ARITHMETIC]}}}"
        for name, code in ARITHMETIC.items():
            pairs = [(_T.INT, _T.DOUBLE), (_T.DOUBLE, _T.INT), *[(_T.DOUBLE, _T.DOUBLE)] * (name == "_%_")]
            forms = [cel.Overload(f"{name}{n}", _T.DOUBLE, pair, False, code) for n, pair in enumerate(pairs)]
            functions.append(cel.FunctionDecl(name, forms))
    else:
        config = checker_config()
    extensions = [
        ext_strings.ExtStrings(),
        ext_lists.ExtLists(),
        ext_math.ExtMath(),
        ext_bindings.ExtBindings(),
        ext_optional.ExtOptional(),
    ]
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(config), variables=VARIABLES, extensions=extensions, functions=functions
    )


@cache
def _declarations() -> tuple[cel.FunctionDecl, ...]:
    return (
        *(_declare(name, helper, _marking(helper)) for name, helper in HELPERS.items()),
        *(_declare(name, method, _on_history(method), 1) for name, method in HISTORY_FUNCTIONS.items()),
        *(_declare(function.__name__, function, function) for function in (_matches, *FUNCTIONS)),
    )


def _matches(text: str, pattern: str) -> bool:
    return regex(pattern.encode()).search(text.encode()) is not None


def _marking(helper: Callable[..., object]) -> Callable[..., object]:
    def call(*args: object) -> object:
        try:
            return helper(*args)
        except Uncertain as error:
            raise ValueError(f"{_UNCERTAIN}{error}") from None

    return call


def _on_history(method: Callable[..., object]) -> Callable[..., object]:
    return lambda *args: whole(method(_history.get(), *args))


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
    cause = re.sub(r"^\w+: (ERROR: <input>:-?\d+:-?\d+: )?| \(in container ''\)| \[\w+\]$", "", text.splitlines()[0])
    if unknown := re.match(r"undeclared reference to '(\w+)", cause):
        advice = f"An argument is args.{unknown[1]}, and text goes in quotes."
        hint = did_you_mean(unknown[1], [*VARIABLES, *HELPERS, *HISTORY_FUNCTIONS], advice)
        return f'"{unknown[1]}" is not a variable or a function.{hint}'
    return f"{cause}. Expressions are CEL: && || ! == in."


def _run_error(text: str) -> str:
    cause = re.sub(
        r"^[A-Z_]+: (\w+Error: )?",
        "",
        text.partition("\n")[0].replace("_matches", "matches").replace("_divide", "/"),
    )
    cause = re.sub(r"^Key not found in map : (.*)", r"\1 is missing", cause)
    return re.sub(r"^No matching overloads found(?: : )?(.*)", r"a value has the wrong type for \1", cause)[:300]
