import asyncio
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

TEXT = "name: a\ntools: {pay: {}}\nrules: [{id: cap, tools: [pay], when: args.amount > 100, then: deny}]"


@pytest.fixture
def provider():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    provider.spans = lambda: [span for span in exporter.get_finished_spans() if "gen_ai.tool.name" in span.attributes]
    return provider


def run(chat, args, result="done"):
    with chat.guard("pay", "call-1") as call:
        decision = call.check(args)
        if decision.verdict == "allow":
            call.finish(result)
    return decision


def test_span_and_capsule_name_each_other_and_the_span_has_no_content(start, provider):
    grbl = start(TEXT, tracer_provider=provider)
    decision = run(grbl.conversation("thread-of-ann", principal="ann"), {"amount": 5, "to": "landlord"}, "receipt")
    [span] = provider.spans()
    assert span.name == "execute_tool pay"
    assert (span.attributes["grbl.capsule.id"], span.attributes["gen_ai.tool.call.id"]) == (decision.id, "call-1")
    assert grbl.ledger.get(decision.id).trace == f"{span.context.trace_id:032x}"
    assert not any(word in span.to_json() for word in ("landlord", "receipt", "of-ann", '"ann"'))


def test_the_standard_switch_adds_content_with_credentials_masked(start, provider, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    run(start(TEXT, tracer_provider=provider).conversation("c"), {"amount": 5, "password": "hunter2-x"}, "receipt")
    attributes = provider.spans()[0].attributes
    assert attributes["gen_ai.tool.call.arguments"].startswith('{"amount":5,"password":"[masked:')
    assert attributes["gen_ai.tool.call.result"] == '"receipt"'


def test_only_a_failure_is_an_error(start, provider):
    chat = start(TEXT, tracer_provider=provider).conversation("c")
    run(chat, {"amount": 500})
    for error in (InterruptedError, KeyError):
        with pytest.raises(error), chat.guard("pay", pauses=(InterruptedError,)) as call:
            call.start({"amount": 5})
            raise error("private")
    assert [span.status.status_code for span in provider.spans()] == [StatusCode.UNSET] * 2 + [StatusCode.ERROR]
    assert provider.spans()[-1].attributes["error.type"] == "KeyError"
    assert "private" not in provider.spans()[-1].to_json()


async def test_async_spans_keep_their_parent(start, provider):
    chat = start(TEXT, tracer_provider=provider).conversation("c")
    with provider.get_tracer("app").start_as_current_span("request") as parent:
        await asyncio.gather(*(chat.acheck("pay", {"amount": n}) for n in range(3)))
    assert [span.parent.span_id for span in provider.spans()] == [parent.get_span_context().span_id] * 3


def test_metrics_count_verdicts_without_a_series_per_invented_tool(start):
    reader = InMemoryMetricReader()
    chat = start(TEXT, meter_provider=MeterProvider([reader])).conversation("c")
    for tool, amount in ("pay", 5), ("pay", 500), ("x1", 5), ("x2", 5):
        chat.check(tool, {"amount": amount})
    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = next(metric for metric in scope.metrics if metric.name == "grbl.decisions").data.data_points
    counts = {(p.attributes["gen_ai.tool.name"], p.attributes["grbl.verdict"]): p.value for p in points}
    assert counts == {("pay", "allow"): 1, ("pay", "deny"): 1, ("_OTHER", "allow"): 2}


def test_a_sampler_sees_the_tool_and_the_agent(start):
    seen = []

    class Sampler(sampling.StaticSampler):
        def should_sample(self, context, trace_id, name, kind=None, attributes=None, *more):
            seen.append((name, attributes and attributes.get("gen_ai.tool.name")))
            return super().should_sample(context, trace_id, name, kind, attributes, *more)

    run(start(TEXT, tracer_provider=TracerProvider(Sampler(sampling.Decision.DROP))).conversation("c"), {"amount": 5})
    assert ("execute_tool pay", "pay") in seen


@pytest.fixture
def bodies(monkeypatch):
    """What a collector has received, by path. The standard variable names it."""
    bodies = {}

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies[self.path] = bodies.get(self.path, b"") + self.rfile.read(int(self.headers["content-length"]))
            self.send_response(200)
            self.send_header("content-length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield bodies
        server.shutdown()


@pytest.mark.parametrize(
    ("settings", "sent", "warning"),
    [
        ({"TRACES_EXPORTER": "console, OTLP", "METRICS_EXPORTER": "None"}, {"/v1/traces"}, ""),
        ({"EXPORTER_OTLP_PROTOCOL": "HTTP/PROTOBUF", "SDK_DISABLED": "False"}, {"/v1/traces", "/v1/metrics"}, ""),
        ({"SDK_DISABLED": "TRUE", "EXPORTER_OTLP_PROTOCOL": "grpc"}, set(), ""),
        ({"EXPORTER_OTLP_TRACES_PROTOCOL": "GRPC"}, {"/v1/metrics"}, "install opentelemetry-exporter-otlp-proto-grpc"),
        ({"BSP_MAX_QUEUE_SIZE": "0"}, {"/v1/metrics"}, "No traces are exported"),
        ({"METRIC_EXPORT_INTERVAL": "-1"}, {"/v1/traces"}, "No metrics are exported"),
        ({"PYTHON_TRACER_PROVIDER": "absent"}, {"/v1/metrics"}, "cannot be loaded"),
        ({"PYTHON_METER_PROVIDER": "absent", "TRACES_EXPORTER": "none"}, set(), "cannot be loaded"),
    ],
)
def test_settings_choose_what_is_sent_and_never_stop_a_call(
    start, bodies, monkeypatch, caplog, settings, sent, warning
):
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.grpc.trace_exporter", None)
    for name, value in settings.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    with start(TEXT) as grbl:
        assert [run(grbl.conversation(id), {"amount": 5}).verdict for id in "ab"] == ["allow"] * 2
    assert bodies.keys() == sent
    ours = [record.getMessage() for record in caplog.records if record.name == "grbl_runtime"]
    assert [warning in message for message in ours] == [True] * bool(warning)


QUIET = """
from grbl_runtime.telemetry import Telemetry

telemetry = Telemetry("a")
print(telemetry._traces.is_off(), telemetry._metrics.is_off())
"""


def test_it_can_still_be_told_from_opentelemetrys_private_names_that_nobody_listens():
    assert subprocess.run([sys.executable, "-c", QUIET], capture_output=True, text=True).stdout == "True True\n"


LATE = """
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from grbl_runtime import Runtime

with Runtime({"name": "a", "tools": {"early_tool": {}, "late_tool": {}}}, ledger=":memory:") as grbl:
    grbl.conversation("c").check("early_tool")
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
    metrics.set_meter_provider(MeterProvider([PeriodicExportingMetricReader(ConsoleMetricExporter())]))
    grbl.conversation("c").check("late_tool")
"""


def test_providers_that_the_application_sets_later_take_over(bodies):
    printed = subprocess.run([sys.executable, "-c", LATE], capture_output=True, text=True, check=True).stdout
    assert "grbl.check late_tool" in printed and "grbl.decisions" in printed and "early_tool" not in printed
    assert [(b"early_tool" in body, b"late_tool" in body) for body in bodies.values()] == [(True, False)] * 2


def test_the_standard_variables_alone_send_spans_and_metrics_over_otlp_http(start, bodies):
    with start(TEXT) as grbl:
        decision = run(grbl.conversation("c"), {"amount": 500})

    request = ExportTraceServiceRequest.FromString(bodies["/v1/traces"])
    spans = {s.name: s for resource in request.resource_spans for scope in resource.scope_spans for s in scope.spans}
    attributes = {item.key: item.value.string_value for item in spans["execute_tool pay"].attributes}
    assert (attributes["grbl.capsule.id"], attributes["grbl.verdict"]) == (decision.id, "deny")
    assert b"grbl.decisions" in bodies["/v1/metrics"]
