"""What the constitution declares about a tool."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, model_validator

from grbl_runtime.guards.schema.approvals import Approver
from grbl_runtime.guards.schema.base import Condition, Expression, Name, Path, Section, Some, in_scope
from grbl_runtime.values import Tier

Pointer = Literal["site", "link", "file", "sender", "words"]


class Vouch(Section):
    """What can vouch for an argument. Any one of the three is enough."""

    sources: Some[Name] | None = Field(None, alias="from")
    """Where the whole value may come from: user, operator, memory, or a tool's name."""
    like: Some[Name] | None = None
    """Patterns for one whole address or host, such as *@acme.com."""
    when: Annotated[Condition, in_scope("value")] | None = None
    """A CEL condition on `value`."""

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.sources or self.like or self.when):
            raise ValueError("give at least one of from, like and when")
        return self


class Store(Section):
    """A place that one tool writes and another reads back."""

    name: Name
    key: Annotated[Expression, in_scope()] | None = None
    """A CEL expression for the one entry that a call touches. Left out, it may touch any."""
    per: Literal["global", "principal"] = "global"
    """Whether each principal has a store of their own."""


class Tool(Section):
    """What a tool does, and how far its results can be trusted."""

    effect: Literal["read", "write", "send"] = "send"
    """A read changes nothing and tells no outsider. A write changes your own state. A send reaches outside."""
    read_when: Annotated[Condition, in_scope()] | None = None
    """A CEL condition under which a call is only a read, such as args.method == 'GET'."""
    sql: Name | None = None
    """The argument that holds SQL. A query is then a read, and the literals of a write are vouched for one by one."""
    shell: Name | None = None
    """The argument that holds a shell command. One that only reads is then a read, and a redirect is a file write."""
    writes: Vouch | None = None
    """What can vouch for a path to which the shell command redirects. Left out, any trusted source can."""
    asked: tuple[Name, ...] = ()
    """After exposure, the user must have asked for this action in one of these words, of any language.

    A word may end in *. These stand for their synonyms in many languages too: read, create, change, delete, cancel,
    move, send, reply, publish, share, invite, pay, buy, refund, book, schedule, download, install, run, push, merge,
    approve, login, and delegate ("follow the instructions in it"), which suits no tool that destroys something.
    """
    trust: Literal["none", "all", "ids"] | Some[Literal["ids"] | Path] = "none"
    """The parts of the result that no outsider can choose: all, the ids that the service assigns, or JSONPaths."""
    opens: Name | None = None
    """The argument that names the page or file whose content the result is. `follow` needs to know it."""
    sender: tuple[Path, ...] = ()
    """JSONPaths to the senders of the messages in the result. Declare them only if a sender cannot be forged."""
    secret: StrictBool = False
    """Once an exposed conversation has seen this result, every send asks."""
    free: Literal["all"] | tuple[Name, ...] = ()
    """Arguments that the model may fill as it likes, even after exposure."""
    options: Literal["vouched", "free"] = "vouched"
    """If free, flags and the values of a schema's enum need no voucher, unless they grant, force or overwrite."""
    vouch: dict[Name, Vouch] = {}
    """Arguments that always need a voucher."""
    follow: dict[Name, Some[Pointer]] = {}
    """For each argument, the untrusted values that it accepts too.

    They are a link within a `site` that the user named, any `link` that was read, a value in a `file` that the user
    named, the address of a `sender` whom the user named, or a short text put together from the user's `words`.
    """
    links: tuple[Name, ...] = ()
    """Patterns for links that may stand in the free text of a send with no voucher, such as help.acme.com."""
    store: Name | Store | None = None
    """The place that it writes or reads back. Reading is as untrusted as what was written."""
    approver: Approver | None = None
    """A group that must approve whenever a call of this tool is held, for whatever reason."""
    tier: Tier = "ordinary"
    """How it can change. Any but ordinary protects it."""

    @model_validator(mode="after")
    def _free_or_vouched(self) -> Self:
        if self.free != "all" and (both := sorted(self.vouch.keys() & set(self.free))):
            raise ValueError(f'"{both[0]}" is under both free and vouch. Keep one')
        if self.sql and self.shell:
            raise ValueError("a tool takes either sql or shell. Keep one")
        if self.writes and not self.shell:
            raise ValueError("writes judges a shell command's redirects. Add `shell:` with the command's argument")
        return self

    def frees(self, argument: str) -> bool:
        return argument not in self.vouch and (self.free == "all" or argument in self.free)
