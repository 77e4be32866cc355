"""The texts that a ledger has recorded, and putting one in force in every running process.

Invariant: publishing changes only ordinary text. Protected text stays as it was last ratified.
"""

from dataclasses import dataclass
from typing import Literal

from grbl_runtime.errors import AmendmentError, UsageError
from grbl_runtime.guards.constitution import amendments
from grbl_runtime.guards.constitution.people import named
from grbl_runtime.guards.constitution.policy import PolicyState, file_digest, policy_of, record_of, text_of
from grbl_runtime.guards.constitution.protection import in_force, protected_hash
from grbl_runtime.guards.inputs import readable
from grbl_runtime.guards.packs.first_wording import as_ratified
from grbl_runtime.guards.schema.constitution import Constitution
from grbl_runtime.ledger import Ledger, Transaction
from grbl_runtime.records.policy import ConstitutionRecord
from grbl_runtime.values import Json

Event = Literal["ratified", "started", "amended", "published", "rolled back"]


@dataclass(frozen=True)
class Revision:
    """One recorded text."""

    number: int
    at: float
    hash: str
    version: int
    """The version of the protected text in force."""
    event: Event
    amends: bool
    restores: int | None
    """The revision that a rollback went back to."""
    by: str | None
    why: str | None
    signed_by: list[str]
    text: dict[str, Json]


@dataclass(frozen=True)
class Publication:
    """A text that is ready to be put in force."""

    constitution: Constitution
    replaces: ConstitutionRecord
    number: int
    """The revision that it will be."""
    file: str | None = None
    restores: int | None = None

    @property
    def needless(self) -> bool:
        """This very text was the last to be published, and nothing has been recorded since."""
        return self.replaces.published and self.replaces.hash == self.constitution.hash


def history(ledger: Ledger, agent: str) -> list[Revision]:
    """Every text that was started, ratified or published, oldest first."""
    revisions: list[Revision] = []
    for number, record in enumerate(policy_of(ledger, agent).texts, 1):
        version, event = record.version or (revisions[-1].version if revisions else 0), _event(record)
        who = record.by, record.why, sorted(record.signatures)
        revisions.append(
            Revision(
                number, record.at, record.hash, version, event, event == "amended", record.restores, *who, record.text
            )
        )
    return revisions


def propose(ledger: Ledger, constitution: Constitution) -> Publication:
    """Prepare to publish a text. Raises AmendmentError if its protected part is not the one that is ratified."""
    texts, law = _started(ledger, constitution.name)
    kept = as_ratified(constitution, law.text)
    if protected_hash(kept) not in law.ratifies:
        changed = ", ".join(change.part for change in amendments.propose(ledger, constitution).changes)
        raise AmendmentError(
            f"Its protected text is not what is ratified ({changed or 'a part was added or removed'}), so nothing was "
            "published. Undo that change, or ratify it with `grbl amend` first."
        )
    return Publication(in_force(kept, text_of(law)), texts[-1], len(texts) + 1, file_digest(constitution))


def propose_rollback(ledger: Ledger, agent: str, to: int | None = None) -> Publication:
    """Prepare to publish an earlier revision's ordinary text. Raises UsageError if there is no such revision.

    By default that is the last one that differs from the present text. A rollback is not itself undone by the next
    one, which goes a step further back.
    """
    texts, law = _started(ledger, agent)

    def text(number: int) -> Constitution:
        return in_force(text_of(texts[number - 1]), text_of(law))

    if to is None:
        to, present = len(texts), text(len(texts)).hash
        while to and (texts[to - 1].restores or text(to).hash == present):
            to = texts[to - 1].restores or to - 1
        if not to:
            raise UsageError("There is no earlier ordinary text to go back to. See `grbl constitution history`.")
    elif not 0 < to <= len(texts):
        raise UsageError(f"Revisions run from 1 to {len(texts)}. `grbl constitution history` lists them.")
    return Publication(text(to), texts[-1], len(texts) + 1, restores=to)


def publish(ledger: Ledger, publication: Publication, *, by: str, why: str = "") -> None:
    """Put the text in force, for every process at its next call. Raises AmendmentError if another got there first."""
    record = record_of(publication.constitution, file=publication.file, published=True, restores=publication.restores)
    record = record.replace(by=named(by), why=readable(why) or None)

    def commit(txn: Transaction) -> None:
        state = txn.read(PolicyState, publication.replaces.stream)
        if len(state.texts) + 1 != publication.number:
            raise AmendmentError(
                "Another text was recorded meanwhile, so nothing was published. Look at the change again."
            )
        txn.add(state, record)
        txn.durable = True

    ledger.transact(commit)


def _started(ledger: Ledger, agent: str) -> tuple[list[ConstitutionRecord], ConstitutionRecord]:
    state = policy_of(ledger, agent)
    if state.ratification is None:
        raise UsageError(f"{agent} has never started on this ledger. Its first start puts its file in force.")
    return state.texts, state.ratification


def _event(record: ConstitutionRecord) -> Event:
    if record.published:
        return "rolled back" if record.restores else "published"
    return "started" if not record.ratifies else "amended" if record.by else "ratified"
