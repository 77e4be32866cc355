import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from succession_agent import Agent, constitution, does, judged_by


@pytest.fixture
def traced(start):
    """Two processes of one agent, which report to the same backend."""
    provider, exporter, reader = TracerProvider(), InMemorySpanExporter(), InMemoryMetricReader()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    options = {"tracer_provider": provider, "meter_provider": MeterProvider([reader]), **judged_by()}
    bots = [Agent(start(constitution(), **options), old=does(("lookup", {}), then="bad")) for _ in range(2)]
    return bots, provider.get_tracer("app"), exporter.get_finished_spans, reader


def events(spans, name):
    return [dict(event.attributes) for span in spans for event in span.events if event.name == name]


def test_a_requests_trace_has_its_model_office_and_scores(traced):
    (bot, _), tracer, spans, _ = traced
    with tracer.start_as_current_span("request") as request:
        bot.ask("thread")
        bot.grbl.conversation("thread").outcome(0.5, evaluator="thumbs")
    mine = [span for span in spans() if span.parent and span.parent.span_id == request.context.span_id]
    served = {(span.name, span.attributes["grbl.model"], span.attributes["grbl.office"]) for span in mine}
    assert served >= {("grbl.route", "old", "incumbent"), ("grbl.check lookup", "old", "incumbent")}
    keys = "gen_ai.evaluation.name", "gen_ai.evaluation.score.value", "grbl.model", "grbl.office"
    assert [tuple(event[key] for key in keys) for event in events(mine, "gen_ai.evaluation.result")] == [
        ("check", 0, "old", "incumbent"),
        ("check", 1, "new", "shadow"),
        ("thumbs", 0.5, "old", "incumbent"),
    ]


def test_each_move_is_reported_once_by_whoever_caused_it(traced):
    bots, _, spans, reader = traced
    for n in range(16):
        bots[n % 2].ask()
    bots[0].grbl.successions.rollback("up", by="ann")
    bots[1].ask()
    shares = [event["grbl.succession.share"] for event in events(spans(), "grbl.succession.promotion")]
    assert shares == [0.05, 0.25, 0.6, 0.95]
    assert [event["grbl.succession.cause"] for event in events(spans(), "grbl.succession.rollback")] == ["order"]
    metrics = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    (moves,) = (metric for metric in metrics if metric.name == "grbl.succession.moves")
    assert sum(point.value for point in moves.data.data_points) == 5
