"""OpenTelemetry spans and metrics: the GenAI conventions for tools, and `grbl.*` for decisions.

Invariant: no argument, result, reason or name of a person leaves here unless the standard switch asks for content.
Telemetry never decides a call.
"""

import logging
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, Generic, TypeAlias, TypeVar

from opentelemetry import metrics, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, StatusCode

from grbl_runtime.errors import GrblError
from grbl_runtime.values import Decision, Json

log = logging.getLogger("grbl_runtime")
T = TypeVar("T")

CONTENT_SWITCH = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_SCOPE = "grbl_runtime"
_NO_TRACER = trace.NoOpTracer()
_GLOBALS = {"TRACES": "_TRACER_PROVIDER", "METRICS": "_METER_PROVIDER"}
"""Where OpenTelemetry keeps each provider once it is set. Its public getters also search the environment each time."""

Readers: TypeAlias = Mapping[str, Callable[[], float]]
"""For each of the following metrics, a function that gives its present value."""
_GAUGES = {
    "grbl.approvals.waiting": ("{call}", "Calls that wait for a person."),
    "grbl.approvals.longest_wait": ("s", "How long the oldest of those has waited."),
    "grbl.webhooks.unsent": ("{event}", "Webhook events that are still being tried."),
    "grbl.webhooks.dropped": ("{event}", "Webhook events that were given up on in the last day."),
}
_COUNTERS = {
    "grbl.ledger.commits": ("{commit}", "Transactions that were stored."),
    "grbl.ledger.wait": ("s", "Time spent in commits, waiting for other writers, the network and the disk."),
    "grbl.ledger.conflicts": ("{conflict}", "Transactions that ran again because another writer came first."),
    "grbl.ledger.failures": ("{failure}", "Transactions that raised LedgerError."),
}
_observed: "weakref.WeakSet[Telemetry]" = weakref.WeakSet()


class Telemetry:
    """Reports through the given providers, else the application's, else its own if OTEL_* names an endpoint.

    An application may set its providers at any time. `tracer` follows it, and `meter` does if read at each use.
    """

    def __init__(
        self,
        agent: str,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
        readers: Readers | None = None,
    ) -> None:
        tracer_provider = tracer_provider or _if_unloadable(trace.get_tracer_provider, trace.NoOpTracerProvider)
        meter_provider = meter_provider or _if_unloadable(metrics.get_meter_provider, metrics.NoOpMeterProvider)
        self.agent, self._readers, self._meter_provider = agent, readers or {}, meter_provider
        self.captures_content = _setting(CONTENT_SWITCH) in ("span_only", "span_and_event")
        self._traces = _Signal(
            "TRACES", tracer_provider, trace.get_tracer_provider, self._own_tracing, lambda it: it.get_tracer(_SCOPE)
        )
        instruments = partial(_Instruments, given=meter_provider)
        self._metrics = _Signal("METRICS", meter_provider, metrics.get_meter_provider, self._own_metrics, instruments)
        if readers:
            _observed.add(self)
        self.tracer: trace.Tracer = _FollowingTracer(self._traces)

    @property
    def meter(self) -> metrics.Meter:
        return self._metrics.current().meter

    def start(self, operation: str, tool: str, conversation: str, call_id: str | None) -> Span:
        """A span about one call, as a child of the current one. The caller ends it."""
        if self._traces.is_off():
            return _NO_TRACER.start_span(operation)
        # A sampler sees only the attributes that a span starts with.
        attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.agent.name": self.agent,
            "gen_ai.conversation.id": conversation.rpartition("/")[2],
            "gen_ai.tool.name": tool,
            "gen_ai.tool.type": "function",
        }
        if call_id is not None:
            attributes["gen_ai.tool.call.id"] = call_id
        span: Span = self._traces.current().start_span(f"{operation} {tool}", attributes=attributes)
        return span

    def decided(
        self, span: Span, decision: Decision, exposed: bool, declared: bool, seconds: float, masked_args: bytes
    ) -> None:
        if not self._metrics.is_off():
            # A model can invent any number of tool names, and each would be a new time series.
            self._count(decision, decision.tool if declared else "_OTHER", seconds)
        if span.is_recording():
            span.set_attributes(
                {
                    "grbl.capsule.id": decision.id,
                    "grbl.verdict": str(decision.verdict),
                    "grbl.observed_verdict": str(decision.observed),
                    "grbl.rules": decision.rules,
                    "grbl.exposed": exposed,
                }
            )
            self.content(span, "gen_ai.tool.call.arguments", masked_args)

    def _count(self, decision: Decision, tool: str, seconds: float) -> None:
        labels = {"gen_ai.agent.name": self.agent, "gen_ai.tool.name": tool, "grbl.verdict": str(decision.verdict)}
        instruments = self._metrics.current()
        instruments.decisions.add(1, labels)
        instruments.durations.record(seconds, labels)
        for finding in decision.findings:
            instruments.findings.add(
                1, labels | {"grbl.rule": finding.rule, "grbl.action": finding.then, "grbl.enforced": finding.enforced}
            )

    def routed(self, conversation: str, office: Mapping[str, Json]) -> None:
        """Note which model a succession chose for a request."""
        self._moment("grbl.route", conversation, serving(office))

    def evaluated(
        self, conversation: str, evaluator: str, score: float, about: Mapping[str, Json], parent: Context | None = None
    ) -> None:
        """Note a score, or a live outcome. `about` says who earned it, as for `serving`."""
        result = {"gen_ai.evaluation.name": evaluator, "gen_ai.evaluation.score.value": score, **serving(about)}
        self._moment("grbl.evaluation", conversation, result, "gen_ai.evaluation.result", parent)

    def moved(self, move: str, labels: Mapping[str, str], model: str, share: float) -> None:
        """Note a successor's "promotion" or "rollback"."""
        self._metrics.current().moves.add(1, {"gen_ai.agent.name": self.agent, "grbl.succession.move": move, **labels})
        attributes = {**labels, "grbl.model": model, "grbl.succession.share": share}
        self._moment(f"grbl.succession.{move}", None, attributes, f"grbl.succession.{move}")

    def _moment(
        self,
        name: str,
        conversation: str | None,
        attributes: Mapping[str, Json],
        event: str | None = None,
        parent: Context | None = None,
    ) -> None:
        """A span that takes no time. An event needs one, since the span that it concerns may have ended."""
        known = {"gen_ai.agent.name": self.agent, **attributes}
        if conversation:
            known["gen_ai.conversation.id"] = conversation.rpartition("/")[2]
        span = self.tracer.start_span(name, parent, attributes=known)
        if event:
            span.add_event(event, attributes)
        span.end()

    def content(self, span: Span, attribute: str, masked_json: bytes) -> None:
        if self.captures_content:
            span.set_attribute(attribute, masked_json.decode())

    def failed(self, span: Span, error_type: str) -> None:
        """Mark the span with the error's type alone: its message may hold content."""
        span.set_attribute("error.type", error_type)
        span.set_status(StatusCode.ERROR)

    def close(self) -> None:
        """Flush and stop the providers that were made here."""
        self._traces.close()
        self._metrics.close()
        _observed.discard(self)

    def _own_tracing(self) -> trace.TracerProvider:
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        processor = BatchSpanProcessor(_exporter("TRACES", "trace_exporter", "OTLPSpanExporter"))
        provider = TracerProvider(resource=self._resource())
        provider.add_span_processor(processor)
        return provider

    def _own_metrics(self) -> metrics.MeterProvider:
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

        reader = PeriodicExportingMetricReader(_exporter("METRICS", "metric_exporter", "OTLPMetricExporter"))
        return MeterProvider([reader], self._resource())

    def _resource(self) -> Any:
        from opentelemetry.sdk.resources import Resource

        resource = Resource.create()
        unnamed = str(resource.attributes["service.name"]).startswith("unknown_service")
        return resource.merge(Resource({"service.name": self.agent})) if unnamed else resource


def serving(office: Mapping[str, Json]) -> dict[str, Json]:
    """The attributes that say which model served, and in what office."""
    return {f"grbl.{key}": office[key] for key in ("model", "office", "probability") if key in office}


def _observe(name: str, given: metrics.MeterProvider | None, _: object) -> Iterator[metrics.Observation]:
    """A provider keeps only the first callback for a metric, so that one answers for all who report to it."""
    for each in list(_observed):
        if each._meter_provider is given:
            with suppress(GrblError):  # While the ledger cannot be read, a gauge is left out.
                yield metrics.Observation(each._readers[name](), {"gen_ai.agent.name": each.agent})


class _Instruments:
    def __init__(self, provider: metrics.MeterProvider, given: metrics.MeterProvider | None) -> None:
        self.meter = provider.get_meter(_SCOPE)
        for name, about in _GAUGES.items():
            self.meter.create_observable_gauge(name, [partial(_observe, name, given)], *about)
        for name, about in _COUNTERS.items():
            self.meter.create_observable_counter(name, [partial(_observe, name, given)], *about)
        self.decisions = self.meter.create_counter("grbl.decisions", "{decision}", "Tool calls that were checked.")
        self.findings = self.meter.create_counter("grbl.findings", "{finding}", "Objections, by rule.")
        self.moves = self.meter.create_counter("grbl.succession.moves", "{move}", "Promotions and rollbacks.")
        self.durations = self.meter.create_histogram(
            "grbl.check.duration",
            "s",
            "The time to decide a call and record the decision.",
            explicit_bucket_boundaries_advisory=[5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.05, 0.25, 1, 10],
        )


class _Signal(Generic[T]):
    """Chooses the provider for traces or for metrics. Our own is made at its first use, and never stops a caller."""

    def __init__(
        self, name: str, given: Any, global_provider: Callable[[], Any], own: Callable[[], Any], use: Callable[[Any], T]
    ) -> None:
        self._name, self._global_provider, self._use = name, global_provider, use
        # Until the application sets a provider, the global one is a proxy, which then follows it.
        self._usual = use(given or global_provider())
        self._make_own = own if given is None and _exports(name) else None
        self._own: tuple[Any, T] | None = None
        self._lock = threading.Lock()
        self._globals = {} if given or self._make_own else global_provider.__globals__

    def is_off(self) -> bool:
        """True only if nobody is listening, so that there is no need to put a report together."""
        return self._globals.get(_GLOBALS[self._name], True) is None

    def current(self) -> T:
        if (make_own := self._make_own) is None or "Proxy" not in type(self._global_provider()).__name__:
            return self._usual
        with self._lock:
            if self._own is None and self._make_own is make_own:
                try:
                    provider = make_own()
                    self._own = provider, self._use(provider)
                except Exception as error:
                    self._make_own = None
                    log.warning("No %s are exported. Check the OTEL_* variables: %s", self._name.lower(), error)
            return self._own[1] if self._own else self._usual

    def close(self) -> None:
        with self._lock:
            own, self._own, self._make_own = self._own, None, None
        if own:
            own[0].shutdown()


class _FollowingTracer(trace.Tracer):
    def __init__(self, traces: _Signal[Any]) -> None:
        self._traces = traces

    def start_span(self, *args: Any, **kwargs: Any) -> Any:
        return self._traces.current().start_span(*args, **kwargs)

    def start_as_current_span(self, *args: Any, **kwargs: Any) -> Any:
        return self._traces.current().start_as_current_span(*args, **kwargs)


def _if_unloadable(global_provider: Callable[[], object], silent: Callable[[], T]) -> T | None:
    """A silent provider, if OTEL_PYTHON_*_PROVIDER names one that cannot be loaded."""
    try:
        global_provider()
    except Exception as error:
        log.warning("A provider that OTEL_PYTHON_*_PROVIDER names cannot be loaded, so it is left out: %r", error)
        return silent()
    return None


def _setting(*names: str) -> str:
    """The first of these variables that is set. OpenTelemetry's keywords may be in any letter case."""
    return next(filter(None, (os.environ.get(name, "").strip().lower() for name in names)), "")


def _otlp_setting(name: str, signal: str) -> str:
    return _setting(f"OTEL_EXPORTER_OTLP_{signal}_{name}", f"OTEL_EXPORTER_OTLP_{name}")


def _exports(signal: str) -> bool:
    if _setting("OTEL_SDK_DISABLED") == "true":
        return False
    chosen = _setting(f"OTEL_{signal}_EXPORTER")
    return "otlp" in chosen if chosen else bool(_otlp_setting("ENDPOINT", signal))


def _exporter(signal: str, module: str, name: str) -> Any:
    grpc = _otlp_setting("PROTOCOL", signal) == "grpc" or "otlp_proto_grpc" in _setting(f"OTEL_{signal}_EXPORTER")
    protocol = "grpc" if grpc else "http"
    try:
        return getattr(import_module(f"opentelemetry.exporter.otlp.proto.{protocol}.{module}"), name)()
    except ImportError:
        raise ImportError(f"install opentelemetry-exporter-otlp-proto-{protocol}.") from None


SILENT = Telemetry("", trace.NoOpTracerProvider(), metrics.NoOpMeterProvider())
