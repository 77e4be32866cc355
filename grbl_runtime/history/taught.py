"""What approvals have taught, as people see it."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from grbl_runtime.guards.origin.teaching import Teaching, Teachings, sites_of
from grbl_runtime.history.held import held_calls, held_record, hold_of
from grbl_runtime.ledger import Ledger
from grbl_runtime.values import Json


@dataclass(frozen=True, slots=True)
class Taught:
    """Values that need no further approval, because a person approved a call that was held for them."""

    id: str
    """The id of that call. `Runtime.revoke` takes it."""
    scope: Literal["conversation", "principal"]
    conversation: str | None
    principal: str | None
    tool: str
    values: dict[str, list[Json]]
    """By argument. Credentials are masked."""
    sites: tuple[str, ...]
    """Links to these hosts pass too, if they are copied whole from what the model read."""
    by: tuple[str, ...]
    expires: datetime


def taught(ledger: Ledger, agent: str) -> list[Taught]:
    """The teachings in force, oldest first. One whose call was erased teaches nothing, and is left out."""
    found = []
    for record in ledger.transact(lambda txn: list(Teachings.of(txn, agent).in_force(txn.now))):
        held = held_record(ledger, agent, record.decision)
        if values := Teaching.of(held).values:
            call = next(held_calls(ledger, [hold_of(ledger, held)], 0))
            found.append(
                Taught(
                    id=held.id,
                    scope="principal" if record.principal else "conversation",
                    conversation=call.conversation,
                    principal=call.principal,
                    tool=held.tool,
                    values=values,
                    sites=tuple(sorted(sites_of(value for some in values.values() for value in some))),
                    by=tuple(review.by for review in call.reviews if review.by),
                    expires=datetime.fromtimestamp(record.expires, UTC),
                )
            )
    return found
