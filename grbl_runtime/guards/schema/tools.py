"""What the constitution declares about a tool."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, model_validator

from grbl_runtime.guards.schema.approvals import Approver
from grbl_runtime.guards.schema.base import Condition, Expression, Name, Path, Section, Some, reading
from grbl_runtime.values import Tier


class Vouch(Section):
    """What can vouch for an argument. Any one of the three is enough."""

    sources: Some[Name] | None = Field(None, alias="from")
    """Where the whole value may come from: user, operator, memory, or a tool's name."""
    like: Some[Name] | None = None
    """Patterns for one whole address or host, such as *@acme.com."""
    when: Annotated[Condition, reading("value")] | None = None
    """A CEL condition on `value`."""

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.sources or self.like or self.when):
            raise ValueError("give at least one of from, like and when")
        return self


class Store(Section):
    """A place that one tool writes and another reads back."""

    name: Name
    key: Annotated[Expression, reading()] | None = None
    """A CEL expression for the one entry that a call touches. Left out, it may touch any."""
    per: Literal["global", "principal"] = "global"
    """Whether each principal has a store of their own."""


class Tool(Section):
    """What a tool does, and how far its results can be believed."""

    effect: Literal["read", "write", "send"] = "send"
    """read changes nothing and tells no outsider; write changes our own state; send leaves."""
    trust: Literal["none", "all"] | Some[Path] = "none"
    """The parts of the result that no outsider can choose."""
    secret: StrictBool = False
    """Once an exposed conversation has seen this result, every send asks."""
    free: Literal["all"] | tuple[Name, ...] = ()
    """Arguments that the model may fill as it likes, even after exposure."""
    vouch: dict[Name, Vouch] = {}
    """Arguments that always need a voucher."""
    links: tuple[Name, ...] = ()
    """Patterns for links that may stand in the free text of a send with no voucher, such as help.acme.com."""
    store: Name | Store | None = None
    """Reading a store is as untrusted as what was written to it."""
    approver: Approver | None = None
    """A group that must approve whenever a call of this tool is held, for whatever reason."""
    tier: Tier = "ordinary"

    @model_validator(mode="after")
    def _free_or_vouched(self) -> Self:
        if self.free != "all" and (both := sorted(self.vouch.keys() & set(self.free))):
            raise ValueError(f'"{both[0]}" is under both free and vouch. Keep one')
        return self
