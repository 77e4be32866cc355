import operator
import random

import pytest

from grbl_runtime.guards.rules.cel import Unevaluable, compiled
from grbl_runtime.guards.rules.cel_types import whole

VALUES = {"texts": ["a", "b"], "numbers": [1, 2.5], "nested": {"texts": ["a"]}, "one": "a", "table": {"a": 1}}


def run(source, **args):
    try:
        return compiled(source).value({"args": args, "values": VALUES, "result": args})
    except Unevaluable:
        return Unevaluable


@pytest.mark.parametrize(
    ("source", "fitting", "mistyped"),
    [
        ("args.x in ['a', 'b',]", "a", ["a"]),
        ("values.one == args['x']", "a", ["a"]),
        ("args.x in values.nested.texts", "a", 1),
        ("args.x in values.table", "a", 1),
        ("args.x in values.numbers", 1.0, "1"),
        ("args.?x.orValue(false) == true", True, "true"),
        ("args.?x == optional.of(-1)", -1, "-1"),
        ("!(args.x != -1)", -1, "-1"),
        ("args.x.exists(value, value in values.texts)", ["a"], [["a"]]),
        ("args.x.map(row, row.to).exists(to, to == 'a')", [{"to": "a"}], [{"to": ["a"]}]),
        ("args.x.filter(row, true)[0] == 'a'", ["a"], [1]),
        ("args.x.exists(c, c == 'a') || [1].exists(c, c == 2)", ["a"], [1]),
        ("values.texts.exists(text, text == args.x)", "a", 1),
        ("'a' in args.x", ["b", "a"], ["b", ["a"]]),
        ("args.x == ['a']", ["a"], [["a"]]),
        ("args.x == {'k': 1}", {"k": 1}, {"k": "1"}),
        ("[args.x, 'b'].exists(each, each == 'a')", "a", 1),
        ("cel.bind(x, args.?x.orValue(0), x == 1)", 1, "1"),
        ("(has(args.x) ? args.x : '') == 'a'", "a", 1),
        ("values.table[?args.x].hasValue()", "a", ["a"]),
        ("values.?table[?args.x].hasValue()", "a", 1),
        ("type(args) == map && args.x == 'a'", "a", 1),
        ("args.x == 'a' + 'b'", "ab", 1),
        ("args.x == size('a')", 1, True),
    ],
)
def test_a_mistyped_argument_is_an_error_in_any_syntax(source, fitting, mistyped):
    assert run(source, x=fitting) is True
    assert run(source, x=mistyped) is Unevaluable


@pytest.mark.parametrize(
    ("source", "x"),
    [
        ("args.x == 'a'", None),
        ("args.x == null", 1),
        ("args.x in [null]", 1),
        ("args.x == 'all' || args.x == 1", 2),
        ("'a' in args.x || 1 in args.x", ["b", 2]),
        ("type(args.x) == list || args.x == 'a'", 1),
        ("result.x == 'a'", 1),
        ("false && args.x == 'a'", 1),
        ("'y' in args", 1),
    ],
)
def test_what_may_have_another_type_is_simply_unequal(source, x):
    assert run(source, x=x) is False


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("args.n * 1.5 + args.n", 12.5),
        ("args.n / 2", 2.5),
        ("size('abc') / 2", 1),
        ("args.n % 2 + 5.5 % 2", 2.5),
        ("double(args.n) * 2 == 10 && size('a') > 0.5 && 1 in [1.0]", True),
        ("args.n > 1 ? 1 : 2.5", 1),
        ("string(args.n)", "5"),
        ("type(args.n) == int && type(args.n) == double", True),
        ("[0, 1, 2, 3, 4, 'five'][args.n]", "five"),
        ("math.ceil(args.n) + math.round(args.n / 2)", 8),
        ("[5.5, args.n].sort()", [5, 5.5]),
        ("[5.5, args.n].sortBy(each, each)", [5, 5.5]),
        ("args.n / 0", Unevaluable),
        ("args.n / 0.0", Unevaluable),
    ],
)
def test_5_and_5_point_0_are_the_same(source, value):
    assert run(source, n=5) == run(source, n=5.0) == value


@pytest.mark.parametrize(
    "source",
    [
        "[?args.?x, ?args.?y, 2] == [1, 2] && {?'a': args.?y, 'b': -2.5} == {'b': -2.5}",
        "b'\\xff' + b'' == b'\\xff' && 18446744073709551615u > 1u && -9223372036854775808 < 0 && 7u / 2u == 3u",
        "timestamp(0) + duration('1h') - timestamp(0) == duration('60m') && null == null",
        "[1].exists(args, args == 1 && .args.x == 1) && args.?x.optMap(x, x + 1).value() == 2",
        "[[1], [2]].exists_one(row, row.all(row, row == args.x)) && math.greatest(args.x, 0.5) == 1",
        "type(args.x) in [int, string] && type(1) != type('') && type(null) == null_type && int != string",
        "type(args.?x) == optional_type && type(duration('1s')) == google.protobuf.Duration && type(int) == type",
        "".join(f"[args.x].exists(x{n}, x{n} == 1 && " for n in range(9)) + "true" + ")" * 9,
        f"'{'é' * 200}'.size() == 200 && " + " + ".join(["args.x"] * 25) + " == 25",
    ],
)
def test_the_tree_keeps_its_meaning_on_the_way_back_to_the_engine(source):
    assert run(source, x=1) is True


@pytest.mark.parametrize("source", ["tool == 5", "size(args) > 'a'", "'a' + 1 == args.x", "tool in [1]"])
def test_types_that_can_never_meet_are_refused_at_load(source):
    with pytest.raises(ValueError, match="no matching overload"):
        compiled(source)


SCALARS = ["a", "b", 1, 1.0, 2.5, True, False]
ORDERINGS = {"<": operator.lt, ">=": operator.ge}


def kind(value):
    return float if type(value) is int else type(value)


def spelt(value):
    return repr(value).replace("True", "true").replace("False", "false")


def reference(comparison, given, wanted):
    """True, False, or None for an error."""
    if comparison in ORDERINGS:
        return ORDERINGS[comparison](given, wanted) if kind(given) is kind(wanted) else None
    if given is not None and kind(given) is not kind(wanted):
        return None
    return (given == wanted) != (comparison == "!=")


def generate(rng, args, values, depth):
    """A random condition and its value by the reference. Each comparison has an argument of its own."""
    if depth and rng.random() < 0.7:
        (left, a), (right, b) = (generate(rng, args, values, depth - 1) for _ in range(2))
        return rng.choice(
            [
                (f"({left} || {right})", True if True in (a, b) else None if None in (a, b) else False),
                (f"({left} && {right})", False if False in (a, b) else None if None in (a, b) else True),
                (f"!({left})", None if a is None else not a),
                (f"({left} ? {right} : false)", None if a is None else a and b),
            ]
        )
    name, wanted = f"k{len(args)}", rng.choice(SCALARS)
    given = rng.choice([*SCALARS, wanted, wanted, None, [wanted], {"k": wanted}, spelt(wanted)])
    values[name] = {"one": wanted, "all": [wanted]}
    args[name], subject, around = rng.choice(
        [
            (given, f"args.{name}", "%s"),
            (given, f"args['{name}']", "%s"),
            (given, f"args.?{name}.orValue({spelt(wanted)})", "%s"),
            (given, "result", f"cel.bind(result, args.{name}, %s)"),
            (given, f"(true ? args.{name} : 0)", "%s"),
            ({"in_": given}, f"args.{name}.in_", "%s"),
            ([given], f"args.{name}[0]", "%s"),
            ([given], "value", f"args.{name}.exists(value, %s)"),
            ([{"k": given}], "x", f"args.{name}.map(x, x.k).all(x, %s)"),
        ]
    )
    comparison = rng.choice(["==", "!=", "in", *ORDERINGS])
    if comparison == "in":
        test = f"{subject} in " + rng.choice([f"[{spelt(wanted)},]", f"values.{name}.all", f"[values.{name}.one]"])
    else:
        sides = [subject, rng.choice([spelt(wanted), f"values.{name}.one"])]
        test = f" {comparison} ".join(sides if comparison in ORDERINGS else rng.sample(sides, 2))
    return f"({around % test})", reference(comparison, given, wanted)


def test_generated_conditions_agree_with_a_plain_reference():
    rng, seen = random.Random(5), set()
    for _ in range(700):
        args, values = {}, {}
        source, expected = generate(rng, args, values, 2)
        try:
            found = compiled(source).holds({"args": args, "values": values})
        except Unevaluable:
            found = None
        assert found is expected, (source, args, values)
        seen.add(found)
    assert seen == {True, False, None}


@pytest.mark.parametrize("number", [5.0, -0.0, 1e15, 1e16, 1.5e18])
def test_a_decimal_with_no_fraction_is_an_integer_among_many_items_too(number):
    for last in (number, [number, 0.5], {"a": number}):
        assert repr(whole([0.5] * 100 + [last])[-1]) == repr(whole(last)) != repr(last)
