"""One entry of the constitution's `successions:` list."""

from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, StrictBool, model_validator

from grbl_runtime.guards.schema.base import Duration, Name, Section, Some
from grbl_runtime.values import Tier


class ShadowSpec(Section):
    """What shadows may spend, whatever the successor's share."""

    sample: float = Field(default=1.0, gt=0, le=1)
    """The fraction of conversations that get a shadow."""
    per_hour: int = Field(default=600, ge=1)
    """The most shadow turns in a clock hour, over all processes."""
    concurrency: int = Field(default=16, ge=1, le=256)
    """The most shadow turns that one process has open at once."""
    steps: int = Field(default=12, ge=1, le=100)
    """The most model calls in one shadow turn."""
    turns: int = Field(default=1, ge=1)
    """The shadowed turn is drawn in advance from the first so many user turns."""


class ModelSpec(Section):
    """What is known about a model, and how it is asked."""

    model: Name | None = None
    """The key of the adapter's `models=` that it runs on, if that is not its own name."""
    prompt: str | None = Field(default=None, min_length=1)
    """A system prompt to use in place of the agent's."""
    extra_prompt: str | None = Field(default=None, min_length=1)
    """Text to add to the system prompt."""
    settings: dict[str, JsonValue] = {}
    """Settings for each request, such as `temperature`, under the framework's own names."""
    lineage: tuple[Name, ...] = ()
    """The families it descends from, besides its own id. No evaluator may share one."""
    input_price: float = Field(default=0, ge=0)
    """The price of a million input tokens."""
    output_price: float = Field(default=0, ge=0)
    """The price of a million output tokens."""


class GuardrailSpec(Section):
    """A limit on what the successor uses in a user turn. It holds promotions, and rolls back a lasting excess."""

    max: float | None = Field(default=None, gt=0)
    """The most that a turn may cost on average, in the currency of the prices."""
    ratio: float | None = Field(default=None, gt=0, le=100)
    """The most that the successor's mean may be, as a multiple of the incumbent's."""
    percentile: float | None = Field(default=None, ge=50, lt=100)
    """Apply `max` to so many of every hundred turns, and not to their mean."""

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if self.max is None and (self.ratio is None or self.percentile is not None):
            raise ValueError("percentile needs max" if self.percentile else "give max, ratio or both")
        return self


class LatencySpec(GuardrailSpec):
    """A limit on the time that the successor's replies take in one user turn, without its tools."""

    max: Duration | None = None
    """The longest that they may take on average."""


class Guardrails(Section):
    """What the successor must keep to, however well it scores."""

    cost: GuardrailSpec | None = None
    latency: LatencySpec | None = None


class SuccessionSpec(Section):
    """A successor model that earns the incumbent's traffic on evidence, context by context."""

    id: Name
    incumbent: Name
    """The model that serves today: a key of the adapter's `models=`."""
    successor: Name
    """The model on trial: a key of the adapter's `models=`, or an entry under `models` that runs on one."""
    evaluator: Name
    """What scores both: a key of the runtime's `evaluators=`."""
    margin: float = Field(default=0, ge=0, le=0.2)
    """How much worse the successor's mean score may be, say because it is cheaper."""
    tier: Tier = "ordinary"
    """How it can change. Any but ordinary protects it, and refuses `grbl succession appoint`."""
    contexts: Some[Name] | None = None
    """Where it applies. Left out: everywhere. Two successions cannot share a context."""
    pooled: StrictBool = False
    """Run one test for all contexts. That is fastest, but can hide a context where the successor is worse."""
    inherit: StrictBool = False
    """A context also takes the share earned over all contexts, unless its own scores cast doubt on that."""
    familywise: StrictBool = False
    """The chances of a false promotion hold for all contexts together, and each context learns more slowly."""
    floor: float = Field(default=0.05, gt=0, le=0.4)
    """The share that the incumbent keeps until it is sunset."""
    probe: float | None = Field(default=None, gt=0, le=0.5)
    """Learn from live outcomes instead of shadows, and give the unproven successor this share of traffic."""
    window: int | None = Field(default=None, ge=1)
    """Score one of every so many user turns. Left out: one per conversation."""
    deadline: Duration = 600.0
    """How long a score may take to arrive. After that it is missing."""
    missing: Literal["worst", "ignore"] | Annotated[float, Field(ge=0, le=1, strict=True)] = "worst"
    """What a missing score counts as: the worst case for the successor, nothing, or this score for either model."""
    guardrails: Guardrails = Guardrails()
    hold: int = Field(default=60, ge=0)
    """For how many scores the top share must last before the successor is dominant."""
    max_generations: int = Field(default=20, ge=1)
    """How many times this id may start, counting each change of model, prompt version, evaluator or margin."""
    shadow: ShadowSpec = ShadowSpec()
    models: dict[Name, ModelSpec] = Field(default_factory=dict)
    """Lineage, prices, prompts and settings, by model name."""

    def priced(self, name: str) -> ModelSpec | None:
        """The entry that gives this model's prices: its own, or that of the model it runs on."""
        own = self.models.get(name, ModelSpec())
        entries = own, self.models.get(own.model or name, own)
        return next((entry for entry in entries if entry.input_price or entry.output_price), None)

    @property
    def shadowed(self) -> bool:
        """Whether both models answer an observed turn. If not, live outcomes judge the one that served it."""
        return self.probe is None

    def cost(self, name: str, input_tokens: float, output_tokens: float) -> float | None:
        """What these tokens of a model cost. None without prices."""
        entry = self.priced(name)
        return (input_tokens * entry.input_price + output_tokens * entry.output_price) / 1e6 if entry else None

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.incumbent == self.successor:
            raise ValueError(f'incumbent and successor are both "{self.successor}". Name two different models')
        if self.window is not None and self.shadow.turns > self.window:
            raise ValueError("shadow.turns is larger than window, so some windows would never be observed")
        if self.window is not None and self.probe is not None:
            raise ValueError("window needs shadows: with probe, a conversation is randomised once, so it counts once")
        if self.pooled + self.inherit + self.familywise > 1:
            raise ValueError("pooled, inherit and familywise are three ways to treat contexts. Keep one")
        if cost := self.guardrails.cost:
            for name in (self.successor, self.incumbent) if cost.ratio else (self.successor,):
                if not self.priced(name):
                    raise ValueError(
                        f'a guardrail on cost needs input_price and output_price for "{name}" under models'
                    )
        return self
