"""The records of long-term memory: an owner's items and their side streams, the strata, and a conversation's uses."""

from typing import Literal, TypeAlias, TypeVar

from grbl_runtime.records.base import Record
from grbl_runtime.records.conversation import ConversationRecord, Traffic
from grbl_runtime.values import Json, Origin, Verdict

R = TypeVar("R", bound="ItemRecord")
Stratum: TypeAlias = Literal["evidence", "hypothesis", "lesson", "example"]


class ItemRecord(Record, kw_only=True):
    """A record in `AGENT/memory/OWNER`. Each holds the whole state of its item, so the newest one is enough."""

    family = "memory"

    item: str | None = None
    """The id of the item's `stored` record. None in that record itself."""
    origin: Origin
    digest: str
    expires: float | None = None
    loose: list[str] = []
    secret: bool = False
    restored: bool = False
    whole: bool = False
    rests_on: list[list[str]] = []
    """For a trusted item, the grants of trust behind each of its latest writes. Format 1 did not record them."""
    promotion: str | None = None
    """The id of the record in which a reviewer promoted it."""

    @property
    def item_id(self) -> str:
        return self.item or self.id

    def next(self, kind: type[R], **changes: Json) -> R:
        """The next record about the same item. It carries this one's state on, but for the changes."""
        state = {name: getattr(self, name) for name in ItemRecord.__struct_fields__}
        state.update(item=self.item_id, promotion=self.id if isinstance(self, PromotedRecord) else self.promotion)
        return kind(**state | changes)


class WriteRecord(ItemRecord, kw_only=True):
    """One write of an item's value, with what it rests on."""

    conversation: str
    seen: int | None = None
    """How far that conversation had got. None for a value that was found in a framework's store."""
    vouchers: list[str] = []
    """The records that vouched for the value."""
    copies: str | None = None
    """The untrusted item that held the same value."""
    during: str | None = None
    """The call of an untrusted tool that was running."""


class StoredRecord(WriteRecord, kw_only=True):
    """A new item. The payload has its `value`, `key`, `namespace`, `author` and `transform`."""

    kind = "stored"

    supersedes: str | None = None
    principal: str | None = None
    context: str | None = None


class SupportedRecord(WriteRecord):
    """The same value was written again, on other grounds."""

    kind = "supported"


class ForgottenRecord(ItemRecord, kw_only=True):
    """A conversation removed the item."""

    kind = "forgotten"

    conversation: str


class CuratedRecord(ItemRecord, kw_only=True):
    """What a reviewer did to an item. The payload has `by` and `note`, and is erased with the reviewer or the item."""

    by: str
    conversations: list[str] = []
    principals: list[str] = []


class PromotedRecord(CuratedRecord):
    """The item now has the operator's authority."""

    kind = "promoted"


class WithdrawnRecord(CuratedRecord, kw_only=True):
    """The item fell with the one that was `revoked`, which may be itself."""

    kind = "withdrawn"

    revoked: str


class DoubtRecord(Record, kw_only=True):
    """A note in `AGENT/doubt/OWNER` on a value, tagged with its digest. `count` is of the day's untrusted items."""

    family = "doubt"

    item: str
    day: int = 0
    count: int = 0


class UntrustedValueRecord(DoubtRecord):
    kind = "untrusted"


class RevokedValueRecord(DoubtRecord):
    kind = "revoked"


class WithdrawnValueRecord(DoubtRecord):
    kind = "withdrawn"


class UseRecord(Record, kw_only=True):
    """A record in `AGENT/recall/OWNER`: some items reached one stage of use in a conversation."""

    family = "recall"

    conversation: str
    traffic: Traffic
    principal: str | None = None
    context: str | None = None
    items: list[str]
    digests: list[str]
    unadvised: list[str] | None = None
    """The order in which a search would have given them without the priors."""


class ConsideredRecord(UseRecord):
    kind = "considered"


class SelectedRecord(UseRecord):
    kind = "selected"


class UsedRecord(UseRecord):
    kind = "used"


class SurvivedRecord(UseRecord):
    kind = "survived"


class PageRecord(Record, kw_only=True):
    """A page of an owner's search index. It names its items' writers, so that it is erased with any of them."""

    family, kind = "index", "page"

    conversations: list[str]
    principals: list[str]
    version: int = 1
    """Says how text was split into words. A page of another version is made again."""


class ClaimedRecord(Record, kw_only=True):
    """Who first wrote a key in a framework's store. It is tagged with the key's pseudonym."""

    family, kind = "claim", "claimed"

    owner: str


class FiledRecord(Record, kw_only=True):
    """An entry in the strata. The payload has its `value`, `scope` and `by`."""

    family, kind = "strata", "filed"

    stratum: Stratum
    about: list[str]
    expires: float | None = None
    verdict: Verdict | None = None
    conversations: list[str] = []
    principals: list[str] = []


class RetiredRecord(Record, kw_only=True):
    """Entries in the strata that no longer have any effect. The payload has `by` and `reason`."""

    family, kind = "strata", "retired"

    records: list[str]


class RememberedRecord(ConversationRecord, kw_only=True):
    """The conversation wrote an item, and has written `count` untrusted ones that day."""

    kind = "remembered"

    item: str
    day: int
    count: int


class RecallRecord(ConversationRecord, kw_only=True):
    """The model was shown these items."""

    kind = "recall"

    items: list[str]


class UntrustedRecallRecord(RecallRecord):
    """Something that the model was shown from memory is untrusted."""

    kind = "untrusted-recall"


class MemoryUsedRecord(ConversationRecord, kw_only=True):
    """The application says that an item was of use."""

    kind = "memory-used"

    item: str


class BriefedRecord(ConversationRecord, kw_only=True):
    """These lessons were added to the system prompt."""

    kind = "briefed"

    lessons: list[str]
