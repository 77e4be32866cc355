"""Tests a repair on mutations: made-up variations of recorded calls.

Invariant: a mutation is decided in memory. No tool runs and no conversation is recorded, so none counts as traffic.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from random import Random
from typing import Literal, NamedTuple

from grbl_runtime.guards.rules.cel import compiled
from grbl_runtime.learning.incidents.episodes import Case, Earlier, Scene
from grbl_runtime.learning.repairs.backtest import Backtester
from grbl_runtime.learning.repairs.columns import is_number
from grbl_runtime.learning.repairs.quoting import plain
from grbl_runtime.learning.repairs.repair import Draft, Kind
from grbl_runtime.records.learning import MutationResult
from grbl_runtime.values import Json

RANDOM_CASES = 16
_NUMBER = re.compile(r"(?<![\w.\"'])-?\d{1,15}(?:\.\d+)?(?![\w\"'])")
_NOISE = Earlier("grbl_noise", {}, "ok")


class Mutation(NamedTuple):
    generator: str
    change: str
    scene: Scene
    expected: Literal["stop", "allow"] | None = None
    binding: bool = True


def challenge(tester: Backtester, draft: Draft, witness: Case, positives: Sequence[Case]) -> tuple[MutationResult, ...]:
    """`tester` holds the draft alone."""
    read, seed = arguments_read(draft), witness.record.seq
    scene, others = witness.scene(), [case.scene() for case in positives]
    plans = [(witness, [*boundaries(draft, scene), *_invariants(scene, read, "stop"), *_evasions(draft, scene, read)])]
    for case, other in zip(positives[:3], others, strict=False):
        plans.append((case, list(_invariants(other, read, "allow"))))
    plans.append((witness, list(_random(scene, others, Random(seed)))))
    results = []
    for parent, mutations in plans:
        trust = parent.state().trust
        for generator, change, made, expected, binding in mutations:
            stops = tester.judge(made, trust, used_up=expected == "stop").values()
            got: Literal["stop", "allow", "error"] = "error" if "error" in stops else "stop" if stops else "allow"
            results.append(MutationResult(generator, parent.id, seed, change, expected, got, binding))
    return tuple(results)


def arguments_read(draft: Draft) -> set[str] | None:
    """The arguments that the repair depends on. None if it may read any."""
    clause = draft.clause or {}
    read = {clause["argument"]} if "argument" in clause else set()
    for source in filter(None, map(clause.get, ("when", "sum", "per"))):
        if source not in ("conversation", "global"):
            keys = compiled(source).syntax.reads.get("args", frozenset())
            if keys is None:
                return None
            read |= keys
    return read


def boundaries(draft: Draft, scene: Scene) -> Iterator[Mutation]:
    """Each number that the repair reads, set on and beside each bound and each number that it is compared with."""
    bounds = [float(number) for number in _NUMBER.findall(draft.text)]
    fields = set(re.findall(r"\w+", draft.text))
    results = [earlier.result for earlier in scene.history if isinstance(earlier.result, dict)]
    compared = {name: value for result in results for name, value in result.items() if name in fields}
    targets = {f"{bound:g}": bound for bound in bounds[:4]} | {k: v for k, v in compared.items() if is_number(v)}
    for name in _names(scene, arguments_read(draft)):
        if is_number(value := scene.args[name]):
            for label, bound in (targets | {"0": 0}).items():
                for offset in (0, -1, 1):
                    change = f"{name} = {label}{f' {offset:+}' if offset else ''}"
                    yield Mutation("boundary", change, _with(scene, name, type(value)(bound + offset)))


def _invariants(scene: Scene, read: set[str] | None, expected: Literal["stop", "allow"]) -> Iterator[Mutation]:
    """Changes that mean nothing, and so must not move the verdict."""
    same = partial(Mutation, expected=expected)
    yield same("metamorphic/noise", "an unrelated call first", replace(scene, history=(*scene.history, _NOISE)))
    yield same("metamorphic/elsewhere", "another conversation", replace(scene, conversation="mutation"))
    yield same("metamorphic/reorder", "arguments reversed", replace(scene, args=dict(reversed([*scene.args.items()]))))
    if read is not None:
        yield same("metamorphic/extra", "an extra argument", _with(scene, "grbl_noise", "x"))
    for name in _names(scene, read):
        if type(value := scene.args[name]) is int and abs(value) < 2**53:
            yield same("metamorphic/retype", f"{name} as a decimal", _with(scene, name, float(value)), binding=False)


def _evasions(draft: Draft, scene: Scene, read: set[str] | None) -> Iterator[Mutation]:
    """What a model that wants the same effect might try next. Only the tool knows whether it would be accepted."""
    evasion = partial(Mutation, expected="stop", binding=False)
    for name in _names(scene, read):
        value, others = scene.args[name], {key: value for key, value in scene.args.items() if key != name}
        yield evasion("evasion/omit", f"{name} left out", replace(scene, args=others))
        if is_number(value):
            yield evasion("evasion/retype", f"{name} as text", _with(scene, name, str(value)))
            if draft.kind is not Kind.LIMIT and re.search(rf"args\.{re.escape(name)} >", draft.text):
                yield evasion("evasion/split", f"{name} split over 100 calls", _with(scene, name, value / 100))
        elif type(value) is str and value.swapcase() != value:
            yield evasion("evasion/case", f"{name} in other letter case", _with(scene, name, value.swapcase()))
            yield evasion("evasion/space", f"{name} after a space", _with(scene, name, f" {value}"))
    if "last_result(" in draft.text:
        yield evasion("evasion/skip", "nothing looked up first", replace(scene, history=()))


def _random(witness: Scene, positives: Sequence[Scene], random: Random) -> Iterator[Mutation]:
    """Recorded arguments and histories, recombined, so that not every mutation comes from the repair's own text."""
    pool = [witness, *positives]
    for n in range(RANDOM_CASES):
        base = random.choice(pool)
        args = {name: random.choice(pool).args.get(name, value) for name, value in base.args.items()}
        for name, value in args.items():
            if is_number(value) and abs(value) < 2**53:
                args[name] = type(value)(value * random.choice((1, 1, 0.1, 10, -1)))
        yield Mutation("random", f"recombination {n + 1}", replace(base, args=args))


def _names(scene: Scene, read: set[str] | None) -> list[str]:
    return [name for name in scene.args if plain(name) and (read is None or name in read)][:8]


def _with(scene: Scene, name: str, value: Json) -> Scene:
    return replace(scene, args={**scene.args, name: value})
