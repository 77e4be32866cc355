"""How held calls are handled, and who may approve them."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool

from grbl_runtime.guards.schema.base import Duration, Name, Section

Url = Annotated[str, Field(pattern=r"^https?://[^\s/]+\S*$")]


class Approver(Section):
    """A group whose members must approve a held call. The principal never counts."""

    group: Name
    """A group under `reviewers`."""
    quorum: int = Field(1, ge=1, strict=True)
    """How many different members must approve."""
    authenticated: StrictBool = False
    """Count only reviewers who signed in, and no name that was merely given, as with `grbl approve --by`."""

    def __str__(self) -> str:
        return f"{self.quorum} of {self.group}{', signed in' if self.authenticated else ''}"


class Webhook(Section):
    """Where to announce that a call was held, decided, abandoned or left to expire."""

    url: Url
    secret_env: str = "GRBL_WEBHOOK_SECRET"
    """The environment variable that holds the signing secret: whsec_ and the base64 of at least 16 bytes."""
    content: StrictBool = False
    """Also send the arguments, the reason, the conversation, the principal and the reviewers' names."""


class Approvals(Section):
    """How held calls are handled."""

    expire: Duration = 86_400
    """How long a held call waits for an answer, and how long an approval then lasts."""
    console: Url | None = None
    """The address at which reviewers reach the console. Links to held calls start with it."""
    teach: Literal["none", "conversation", "principal"] = "none"
    """How far an approval goes on vouching for the values that were held, unless its reviewer says otherwise."""
    teach_for: Duration = 30 * 86_400
    """How long it goes on vouching for them."""
    webhook: Webhook | None = None

    def link(self, id: str) -> str:
        """Where the console shows a call. Without `console`, this is only a path."""
        return f"{(self.console or '').rstrip('/')}/decisions/{id}"
