"""What the guard keeps in a RunState, so that a paused run can be resumed in any process.

A RunState has no place for extensions. These notes stand among its approvals, as the rejection messages of a tool
that cannot exist. They authorise nothing: the ledger does.
"""

from __future__ import annotations

import json
import secrets
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from agents import RunContextWrapper, ToolApprovalItem

from grbl_runtime.adapters.common.texts import digest
from grbl_runtime.adapters.openai_agents.items import plain, proposed
from grbl_runtime.errors import UsageError
from grbl_runtime.values import Json

if TYPE_CHECKING:
    from grbl_runtime.core.runtime import Runtime

_ENTRY = "grbl-runtime notes"


@dataclass(slots=True)
class Pause:
    """One call that stopped the run."""

    question: dict[str, Json] | None = None
    """None if only the tool's own `needs_approval` asked."""
    own: bool = False
    """The tool has a `needs_approval`, so the ledger's word alone does not wake the call."""
    answers: list[Json] = field(default_factory=list)
    edited: dict[str, Json] | None = None
    """The arguments that the call went on with. An agent used as a tool may pause again, and be continued."""
    ticket: str = field(default_factory=lambda: secrets.token_hex(16))
    """Spent on the ledger when the call goes on, so that a copy of the state cannot make it again."""


class Notes:
    """The notes in a run's context. Those of an agent used as a tool go in the outermost run's."""

    def __init__(self, context: RunContextWrapper[Any]) -> None:
        self._texts = context._get_or_create_approval_entry(_ENTRY).rejection_messages

    def open(self, grbl: Runtime, id: str, *, nested: bool) -> None:
        """A tool may hand its own context to a run that it starts."""
        if not (nested and self._texts):
            self._texts.update(conversation=id, signature=_signature(grbl, id))

    def conversation(self, grbl: Runtime) -> str | None:
        """The conversation that the run was in. None if it was not guarded then."""
        if (id := self._texts.get("conversation")) is None:
            return None
        if self._texts.get("signature") != _signature(grbl, id):
            raise UsageError("This RunState was saved under another ledger or constitution name, or has been altered.")
        return id

    def get(self, key: str) -> Pause | None:
        return Pause(**json.loads(self._texts[key])) if key in self._texts else None

    def put(self, key: str, pause: Pause) -> None:
        self._texts[key] = json.dumps(asdict(pause))


def _signature(grbl: Runtime, id: str) -> str:
    return grbl.ledger.pseudonym("run state", f"{grbl.name}\n{id}")


def key_for(call_id: str, given: Json) -> str:
    """Some providers give different calls the same id."""
    return digest([call_id, given])[:32]


def key_of(item: ToolApprovalItem) -> str:
    return key_for(item.call_id or "", proposed(plain(item.raw_item)))
