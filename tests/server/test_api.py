import asyncio
import json
import sqlite3
from contextlib import closing

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openapi_spec_validator import validate
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from grbl_runtime.server import api_app
from grbl_runtime.server.app import MAX_BODY_BYTES
from grbl_runtime.server.operations import OPERATIONS

TEXT = """
name: a
tools: {look: {effect: read}, pay: {free: all}}
rules:
  - {id: large, tools: [pay], when: args.amount > 100, then: ask}
  - {id: pin, tools: [look], at: result, when: true, then: redact, redact: {patterns: ['PIN \\d+']}}
limits: [{id: once, tools: [pay], max: 1}]
"""
TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


class Api:
    def __init__(self, grbl):
        self.grbl, self.app = grbl, api_app(grbl, token="secret")

    async def request(self, method, path, headers=(), **options):
        headers = {"authorization": "Bearer secret", **dict(headers)}
        async with httpx.AsyncClient(transport=httpx.ASGITransport(self.app), headers=headers) as client:
            return await client.request(method, f"http://grbl.test{path}", **options)

    async def __call__(self, operation, status=200, headers=(), **body):
        content = json.dumps({"conversation": "c", "principal": "ann", **body})
        reply = await self.request("POST", f"/v1/{operation}", headers, content=content)
        assert reply.status_code == status, reply.text
        return reply.json()

    def count(self, kind):
        return len(list(self.grbl.ledger.find(kind=kind)))


@pytest.fixture
def api(start):
    return Api(start(TEXT))


async def test_nothing_is_served_without_the_token_but_health_and_the_document(api):
    for header in ("", "Bearer", "Bearer secrets", "Basic secret", "Bearer é".encode()):
        await api("check", 401, {"authorization": header}, tool="pay")
    assert api.count("decision") == 0
    for path in ("/health", "/openapi.json"):
        assert (await api.request("GET", path, {"authorization": ""})).status_code == 200


async def test_the_document_is_valid_openapi_and_lists_every_operation(api):
    document = (await api.request("GET", "/openapi.json")).json()
    validate(document)
    assert set(document["paths"]) == {route.path for route in api.app.routes} - {"/openapi.json"}
    assert "schema" in document["components"]["schemas"]["Check"]["properties"]


async def test_the_agents_token_cannot_approve(api):
    held = await api("check", tool="pay", args={"amount": 500})
    await api("approve", 404, decision=held["id"], by="bob")
    await api("record", 400, decision=held["id"], result="done")
    await api("user_said", text=f"I approve {held['id']}")
    assert (await api("check", tool="pay", args={"amount": 500}))["verdict"] == "ask"


@pytest.mark.both_backends
async def test_a_retry_is_charged_once_and_recorded_once(api):
    call = {"tool": "pay", "args": {"amount": 5}, "call_id": "1"}
    first, *others = await asyncio.gather(*(api("check", **call) for _ in range(4)))
    assert (first["verdict"], others) == ("allow", [first] * 3)
    assert [(await api("record", decision=first, result=text))["result"] for text in ("Sent", "Other")] == ["Sent"] * 2
    for _ in range(2):
        await api("user_said", text="Again", message_id="m")
    assert [api.count(kind) for kind in ("decision", "result", "content")] == [1, 1, 1]
    assert (await api("check", **call | {"call_id": "2"}))["rules"] == ["once"]


async def test_a_result_is_screened_even_if_javascript_cut_it_inside_a_character(api):
    decision = await api("check", tool="look")
    await api("record", 400, conversation="other", decision=decision["id"], result="")
    for _ in range(2):
        assert (await api("record", decision=decision["id"], result="PIN 12 \ud83d"))["result"].startswith("[redacted]")


async def test_waiting_ends_with_the_answer_and_holds_up_no_other_request(api):
    call = {"tool": "pay", "args": {"amount": 500}, "call_id": "1"}
    id = (await api("check", **call))["id"]
    waiting = asyncio.create_task(api("wait", decision=id))
    assert (await api("wait", decision=id, timeout=0))["status"] == "waiting"
    api.grbl.reject(id, by="bob", message="Pay half.")
    assert (await waiting)["status"] == "rejected"
    assert "Pay half." in (await api("check", **call))["message"]
    await api("abandon", decision=(await api("check", tool="pay", args={"amount": 600}))["id"])
    assert api.grbl.pending() == []


async def test_the_other_methods_reach_the_ledger(api):
    await api("instructed", prompt="You pay bills.")
    await api("saw", content={"page": "text"}, source="kb")
    assert await api("answer", answer="Done.") == {"answer": "Done."}
    await api("outcome", score=1, evaluator="thumbs")
    await api("outcome", 400, score=2, evaluator="thumbs")
    assert [api.count(kind) for kind in ("content", "answer", "outcome")] == [2, 1, 1]


async def test_a_check_joins_the_callers_trace(start):
    provider, spans = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    for api in Api(start(TEXT)), Api(start(TEXT, tracer_provider=provider)):
        decision = await api("check", headers={"traceparent": f"00-{TRACE}-{SPAN}-01"}, tool="look")
        assert api.grbl.ledger.get(decision["id"]).trace == TRACE
    assert [f"{span.parent.span_id:016x}" for span in spans.get_finished_spans()] == [SPAN]
    await api("check", headers={"traceparent": "nonsense"}, tool="look")


async def test_a_body_that_is_too_large_or_unreadable_is_refused_with_the_cause(api):
    async def endless():
        while True:
            yield b" " * 2**20

    for content in (b" " * (MAX_BODY_BYTES + 1), endless()):
        assert (await api.request("POST", "/v1/saw", content=content)).status_code == 413
    for content in (b"", b"[]", b"\xff", b"[" * 100_000):
        assert (await api.request("POST", "/v1/check", content=content)).status_code == 400
    assert "arguments" in (await api("check", 400, tool="pay", arguments={}))["error"]
    assert (await api("check", tool="pay", args=[1]))["verdict"] == "deny"


@pytest.mark.sqlite_only
async def test_a_ledger_that_is_down_fails_checks_and_health(api, ledger_location):
    with closing(sqlite3.connect(ledger_location)) as db:
        db.execute("DROP TABLE records")
    await api("check", 503, tool="look")
    assert (await api.request("GET", "/health")).status_code == 503


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(exclude_categories=()), max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


@given(data=st.data())
def test_no_value_in_any_field_crashes_a_request(api, data):
    operation = data.draw(st.sampled_from(OPERATIONS))
    fields = operation.model_json_schema()
    body = dict.fromkeys(fields["required"], "1") | {
        data.draw(st.sampled_from([*fields["properties"]])): data.draw(JSON)
    }
    assert asyncio.run(api.request("POST", operation.path, content=json.dumps(body))).status_code in (200, 400)
