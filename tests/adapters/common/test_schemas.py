"""Validating arguments against a schema that someone else wrote."""

from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grbl_runtime.adapters.common.schemas import Schema

PAY = {"properties": {"to": {"type": "string"}, "amount": {"type": "integer"}}, "required": ["to", "amount"]}


def one(schema):
    return {"properties": {"x": schema}}


@pytest.mark.parametrize(
    ("schema", "args", "fault"),
    [
        (PAY, {"to": "a", "amount": "5000"}, 'At $.amount: "5000" is not of type "integer"'),
        (PAY, {"to": "a", "amount": True}, "At $.amount"),
        (PAY, {"to": "a"}, '"amount" is a required property'),
        (PAY, {"to": "a", "amount": 1, "Amount": 9}, "no argument 'Amount'"),
        ({"allOf": [PAY]}, {"to": "a", "amount": 1, "cc": 9}, "no argument 'cc'"),
        ({"$ref": "#/$defs/pay", "$defs": {"pay": PAY}}, {"to": "a", "amount": 1, "cc": 9}, "no argument 'cc'"),
        (one({"type": "array"}), {"x": '["a"]'}, 'is not of type "array"'),
        (one({}), {"x": ' \n["a"]'}, "spells JSON"),
        (one({"type": ["string", "null"]}), {"x": "null"}, "spells JSON"),
        (one({"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "integer"}}]}), {"x": '["1"]'}, "JSON"),
        (one({"pattern": r"^\p{L}+$"}), {"x": "4"}, "does not match"),
        (one({"pattern": "^(a+)+$"}), {"x": "a" * 100 + "!"}, "does not match"),
        (one({"$ref": "urn:elsewhere"}), {"x": 1}, "schema cannot be applied"),
        (one({"type": "text"}), {"x": 1}, "schema cannot be applied"),
        (
            one({"anyOf": [PAY, {"type": "null"}]}),
            {"x": {"to": 1, "amount": 1}},
            'At $.x.to: 1 is not of type "string"',
        ),
        (one({"multipleOf": 0.01}), {"x": 19.991}, "not a multiple of 0.01"),
        (one({"type": "integer"}), {"x": "9" * 10_000}, "999...999"),
    ],
)
def test_arguments_that_a_server_could_convert_are_refused(schema, args, fault):
    assert fault in Schema(schema).fault_in_arguments(args)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (one({"type": "string"}), '{"a file": "of JSON"}'),
        (one({"anyOf": [{"type": "string"}, {"type": "null"}]}), '["a"]'),
        (one({}), "[not JSON"),
        (one({"pattern": r"^\p{L}+$"}), "Zoë"),
        (one({"pattern": r"^(?!\.)\w+$"}), "a"),
        (one({"pattern": r"\A[\w-.]+\Z"}), "a"),
        ({"properties": {}, "additionalProperties": True}, 1),
        ({"$schema": "http://json-schema.org/draft-07/schema#", **one({"items": [{"type": "integer"}]})}, [1, "a"]),
    ],
)
def test_sound_arguments_pass(schema, value):
    assert Schema(schema).fault_in_arguments({"x": value}) is None


@pytest.mark.parametrize("mark", [{"nullable": True}, {"x-nullable": True}, {"default": None}], ids=str)
@pytest.mark.parametrize(
    "kind",
    [
        {"type": "integer"},
        {"type": "integer", "enum": [1, 2]},
        {"const": 1},
        {"$ref": "#/$defs/count"},
        {"allOf": [{"$ref": "#/$defs/count"}]},
        {"anyOf": [{"type": "integer"}, {"type": "array"}]},
        {"oneOf": [{"type": "integer", "nullable": True}, {"type": "array", "nullable": True}]},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["x", "default", "nullable"])
def test_null_passes_where_the_schema_allows_it_and_nothing_else_does(name, kind, mark):
    def faults(part):
        properties = {name: part, "rows": {"items": {"properties": {name: part}}}}
        schema = Schema({"properties": properties, "$defs": {"count": {"type": "integer"}}})
        given = [args for value in (1, None, "1") for args in ({name: value}, {"rows": [{name: value}]})]
        return [bool(schema.fault_in_arguments(args)) for args in given]

    assert faults(kind | mark) == [False, False, False, False, True, True]
    assert faults(kind | {"nullable": False}) == [False, False, True, True, True, True]


@pytest.mark.parametrize("draft", [{}, {"$schema": "http://json-schema.org/draft-04/schema#"}], ids=str)
def test_a_bound_that_a_flag_makes_exclusive_is_kept(draft):
    bounds = {"minimum": 0, "exclusiveMinimum": True, "maximum": 5, "exclusiveMaximum": False, "nullable": True}
    schema = Schema(one({"type": "integer", **bounds}) | draft)
    assert [x for x in (None, -1, 0, 1, 5, 6) if not schema.fault({"x": x})] == [None, 1, 5]


def test_a_reference_into_a_nullable_part_keeps_its_meaning():
    union = {"anyOf": [{"type": "integer"}, {"const": {"nullable": True}}], "nullable": True}
    whole, inner = ({"$ref": f"#/properties/a~1b%20c{rest}"} for rest in ("", "/anyOf/0"))
    schema = Schema({"properties": {"a/b c": union, "whole": whole, "inner": inner}})
    assert schema.fault({"a/b c": {"nullable": True}, "whole": None, "inner": 1}) is None
    assert schema.fault({"inner": None}) == 'At $.inner: null is not of type "integer".'


@given(st.sampled_from(["0.01", "0.05", "0.1", "0.25", "0.001", "1e-8", "3"]), st.integers(-(10**11), 10**11))
def test_multiples_are_judged_in_decimal(step, count):
    schema = Schema({"multipleOf": float(step)})
    assert schema.fault(float(Decimal(step) * count)) is None
    assert schema.fault(float(Decimal(step) * (count + Decimal("0.5"))))


def test_a_very_deep_value_is_refused():
    value = []
    for _ in range(100_000):
        value = [value]
    assert "nested too deep" in Schema({"items": {"$ref": "#"}}).fault(value)
