"""The English words by which a tool's and an argument's names say what they are for."""


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


READS = _set(
    "get list read search find lookup look show view describe count calculate compute check retrieve fetch query "
    "browse grep glob ls cat stat diff inspect preview summarize summarise compare estimate explain think reflect "
    "display"
)
PLAIN_READS = _set("get find retrieve describe lookup fetch")
REPORTS = _set("status details info history total summary forecast balance schema")
THINKING = _set("calculate calculator compute estimate think reflect")
ARITHMETIC = _set("add subtract multiply divide")

# For each kind of action that `asked` knows: the words that can only be verbs, and those that may be nouns too.
_VERBS = {
    "delete": (
        "delete remove erase purge wipe destroy truncate revoke uninstall unlink discard prune rm kill forget flush",
        "drop clear trash ban empty clean cleanup kick",
    ),
    "cancel": ("cancel terminate abort unsubscribe suspend reject decline deactivate shutdown", "close stop void"),
    "change": (
        "modify replace rename overwrite append enable disable reschedule assign apply upsert configure reopen "
        "activate revert rotate renew unlock unassign unpublish",
        "update edit set change patch reset exchange mark label tag toggle upgrade resolve resume restore commit "
        "mute block lock sync refresh rollback scale transition",
    ),
    "move": ("", "move archive copy"),
    "create": (
        "create add insert write save generate remember mkdir",
        "store new make register put record log fork import",
    ),
    "send": ("send notify", "forward email mail message text"),
    "reply": ("respond", "reply comment"),
    "publish": ("publish submit", "post tweet deploy release upload"),
    "share": ("", "share grant"),
    "invite": ("", "invite"),
    "pay": ("pay withdraw donate", "transfer wire charge deposit"),
    "buy": ("buy subscribe sell redeem", "purchase order checkout place trade"),
    "refund": ("", "refund return"),
    "book": ("reserve", "book"),
    "schedule": ("", "schedule"),
    "download": ("", "download clone pull"),
    "install": ("install", ""),
    "run": ("execute exec invoke restart reboot evaluate", "run start launch trigger"),
    "push": ("", "push"),
    "merge": ("", "merge"),
    "approve": ("approve accept confirm", "sign"),
    "login": ("authenticate verify", "login"),
}
KIND_OF_VERB = {verb: kind for kind, verbs in _VERBS.items() for verb in " ".join(verbs).split()}
PLAIN_VERBS = _set(" ".join(plain for plain, _ in _VERBS.values()))

GRAVE = _set("delete cancel pay buy refund book share invite publish merge push approve")
"""The kinds of action that destroy something, or hand it over."""
OUTWARD = _set("send reply publish share invite pay buy refund book schedule download install run push merge login")

# What a vague verb such as `create` or `send` comes to, given its object.
KINDS_BY_OBJECT = (
    (_set("money payment payments transaction transfer payout funds charge"), ("pay",)),
    (_set("refund"), ("refund",)),
    (_set("order orders subscription"), ("buy",)),
    (_set("booking reservation"), ("book",)),
    (_set("permission permissions access collaborator collaborators ownership role key webhook"), ("share", "invite")),
    (_set("invite invitation participant participants attendee attendees member members user"), ("invite",)),
    (_set("event events meeting appointment"), ("schedule", "create")),
    (_set("comment reply review reaction"), ("reply", "publish", "create")),
    (_set("issue post tweet release request gist"), ("publish", "create")),
    (_set("message email mail"), ("send", "reply", "publish")),
    (_set("cart basket"), ("buy", "create")),
)

REMOTE = _set("web webpage internet online google bing http url browse browser download crawl scrape site website")
"""Tools named so tell a stranger what is asked for."""
OWN = _set(
    "note notes memory memories file files directory dir folder draft drafts todo todos setting settings cart basket "
    "scratchpad reminder alarm timer workbook worksheet"
)
"""Things that nobody else sees when they change."""
SECRETS = _set("secret secrets password passwords credential credentials passport ssn")
STAFF = _set("human humans escalate escalation handoff supervisor")
RAW = _set(
    "content contents text body note memory attachment clipboard page webpage document file files script output logs "
    "grep glob cat"
)
"""Things whose own text a tool may return as it is, so that an outsider could make it look like a record."""
INBOUND = REMOTE | _set(
    "fetch inbox mail email emails message messages comment comments review reviews ticket tickets issue issues "
    "channel channels tweet tweets calendar event events transactions"
)
OUTSIDERS_FIELDS = _set(
    "sender from author payer participants attendees organizer organiser cc subject title body text content message "
    "description comment comments snippet summary memo note notes url link filename location"
)

# The last word of an argument's name.
DESTINATIONS = _set(
    "to cc bcc recipient recipients email emails address iban account url channel phone payee destination "
    "participants attendees"
)
PEOPLE = _set("user users member members recipient recipients payee beneficiary contact account owner assignee to")
HOSTS = _set("host hostname domain endpoint server ip webhook")
PATHS = _set("path paths directory dir folder file files filename filepath")
PLACES = PATHS | PEOPLE | _set("source destination target src dest dst from link mode permissions acl visibility role")
HEADINGS = _set("subject title name headline")
PROSE = _set(
    "subject title body text content contents message note notes description comment summary reason memo caption "
    "markdown html thought explanation justification feedback details headline"
)
NEW_VALUES = _set("new replacement replace content body amount price")
"""What a tool that only reads has no use for."""
EDITS = _set("old new edits diff patch replacement")
TIMES = _set("time date day datetime start end timezone duration")
REGIONS = _set("country state province")
POSTCODES = _set("zip zipcode postcode postal")
PAGING = _set("limit page offset timeout depth size length index results lines")
COUNTS = _set("quantity qty")
AMOUNTS = _set("amount price total")
STAGES = _set("transition status state stage")
CLASSES = _set("type priority category severity")
THREADS = _set("reply thread")
SELECTORS = _set("action operation method command mode op")
CODE = _set("code script function javascript")
