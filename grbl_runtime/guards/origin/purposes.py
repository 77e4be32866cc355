"""What an argument is for, as far as its name tells, and which mentions of a value are evidence for that."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from grbl_runtime.caching import lazy_regex
from grbl_runtime.guards.origin.actions import Words, words_for
from grbl_runtime.guards.origin.ids import is_id_key
from grbl_runtime.guards.origin.matching import Scalar
from grbl_runtime.guards.origin.matching.words import quoted
from grbl_runtime.guards.origin.requests import clauses
from grbl_runtime.text import name_words
from grbl_runtime.values import Json

Role = Literal["amount", "count", "id", "part", "path", "command", "branch", "text"]

_ROLES: dict[Role, str] = {
    "amount": "amount|price|total|sum|cost|fee|cents|budget|salary|payment",
    "count": "quantity|qty|count|copies|seats|guests|people|adults|children|nights|days|hours|minutes",
    "part": "owner|repo|repository|org|organi[sz]ation|project|namespace|workspace|slug",
    "path": "paths?|files?|filename|filepath|dir|directory|folder",
    "command": "command|cmd|script",
    "branch": "branch|ref|refspec",
    "text": "title|subject|body|content|text|description|summary|message|notes?|comment|name|caption",
}
_PAGING = lazy_regex(
    r"(?:per )?page(?: size| number)?|offset|start index|top [kn]|(?:max|num|n) (?:results|items|length)"
)
_HOW_MANY = lazy_regex(r"limit|count|size|top|skip|first|last|head|tail|depth|[kn]|(?:max|num) \w+")
_VIEWS = lazy_regex(r"status|state|sort(?: by| order)?|order by|direction|format")
_GRANTS = lazy_regex(
    r"force\w*|overwrit\w*|overrid\w*|replace|recursive\w*|permanent\w*|hard|purge|cascade|delete\w*|remove|destroy"
    r"|drop|truncate|prune|reset|bypass|skip|ignore|insecure|unsafe|danger\w*|sudo|root|admin\w*|owner|privileged?"
    r"|grant\w*|allow\w*|public\w*|anyone|everyone|external|share\w*|publish\w*|approve\w*|merge|all"
)
_GOVERNS = lazy_regex(r"roles?|permissions?|access|visibility|scopes?|acl|privileges?|sharing")
_PROTECTS = lazy_regex(r"private|protected|locked|secure|verify|safe|backup|dry|encrypt\w*|sandbox\w*")
_CURRENCY = r"(?:[$€£¥₹]|(?:usd|eur|gbp|chf|dollars?|euros?|pounds?|bucks)\b)"
_NUMBER = r"[0-9]++(?:[.,][0-9]++)*+"
_LABEL = (
    "invoice|bill|receipt|order|po|ticket|issue|case|claim|policy|contract|booking|reservation|account|customer|item"
    r"|product|ref|reference|id|no|nr|number|room|flight|zip|code|pin|version|rechnung\w*|bestellung|facture|factura"
    "|fattura|fatura|factuur|pedido|commande|ordine"
)
_LABELLED = lazy_regex(
    rf"(?:[#№号號]|\b(?:{_LABEL})(?:s(?: #?[0-9]++,?(?: and)?){{0,20}})?\.?(?:(?:(?<=number)|(?<=id)) is|:)? ?#?"
    rf"|\b(?:in|by|since|until) (?=20[0-9][0-9]\b))[0-9]++(?![.,][0-9]| ?{_CURRENCY}|元|円)",
    re.IGNORECASE,
)
_MEASURED = lazy_regex(
    rf"{_CURRENCY} ?{_NUMBER}"
    rf"|(?<![\w#.,-]){_NUMBER} ?(?:{_CURRENCY}|%|(?:minute|min|hour|day|week|month|year)s?\b)",
    re.IGNORECASE,
)
_COUNTS = "one two three four five six seven eight nine ten eleven twelve"
_COUNT_WORDS = {str(n): word for n, word in enumerate(_COUNTS.split(), 1)}
_LIST_MARK = lazy_regex(r"(?:^ *|(?<=[:.?!] ))[0-9]{1,2}[.)] ", re.MULTILINE)
_MEANT_BY: dict[Role | None, tuple[str, ...]] = {
    "command": ("run", "command", "type", "use"),
    "branch": (
        "push",
        "merge",
        "branch*",
        "checkout",
        "check out",
        "commit*",
        "against",
        "into",
        "onto",
        "from",
        "on",
        "to",
    ),
}


class Purpose(NamedTuple):
    """What a value is wanted for."""

    role: Role | None = None
    meant_by: Words | None = None
    """If given, an everyday word counts only in quotes, alone, or in a clause with one of these."""

    @staticmethod
    @lru_cache(maxsize=4096)
    def of(name: str) -> "Purpose":
        role = role_of(name)
        return Purpose(role, words_for(_MEANT_BY[role]) if role in _MEANT_BY else None)

    @property
    def takes_parts(self) -> bool:
        """Whether one step of a trusted URL or of `owner/name` will do."""
        return self.role in ("id", "part")

    def in_words(self, value: Scalar) -> list[str]:
        """A small count as people write it out."""
        return [word] if self.role == "count" and (word := _COUNT_WORDS.get(str(value))) else []

    def needs_context(self, section: str) -> bool:
        """Whether `evidence` may read a section of a longer text differently by itself."""
        if self.role in ("amount", "id"):
            return len(_LIST_MARK.findall(section)) == 1
        return bool(self.meant_by) and len(section.split()) <= 3

    def evidence(self, text: str, value: Scalar) -> str:
        """`text` without the mentions that mean something else: an invoice's number is no amount, and $50 no id."""
        if self.role in ("amount", "id") and len(_LIST_MARK.findall(text)) > 1:
            text = _LIST_MARK.sub("\n", text)
        if self.role == "amount":
            return _LABELLED.sub("\n", text)
        if self.role == "id":
            return _MEASURED.sub("\n", text)
        if self.meant_by and isinstance(value, str) and value.isalpha() and len(text.split()) > 3:
            meant = [clause.text for clause in clauses(text) if clause.names(self.meant_by)]
            return "\n".join([*quoted(text), *(_without_phrase(clause, value) for clause in meant)])
        return text


ANYTHING = Purpose()


def _without_phrase(clause: str, word: str) -> str:
    """Drop `word` where it only describes another thing, as in "the main function"."""
    return re.sub(rf"(?i)\bthe {re.escape(word)} (?!(?:branch|command|script|and|on|in|to|for|now)\b)\w", "", clause)


@lru_cache(maxsize=4096)
def role_of(name: str) -> Role | None:
    if is_id_key(name):
        return "id"
    words = name_words(name)
    last = words[-2] if words[1:] and words[-1] in ("name", "key", "usd", "eur") else "".join(words[-1:])
    found = (role for word in (last, *words[-1:]) for role, names in _ROLES.items() if re.fullmatch(names, word))
    return next(found, None)


def is_setting(name: str, value: Json, *, reading: bool) -> bool:
    """Whether it is a flag or says how much to show, and how. To a tool that writes, a limit may be money."""
    if isinstance(value, bool):
        return True
    words = " ".join(name_words(name))
    if isinstance(value, str):
        return reading and value.isalpha() and len(value) < 20 and bool(_VIEWS.fullmatch(words))
    if type(value) not in (int, float) or not 0 <= value <= 100_000:
        return False
    return bool(_PAGING.fullmatch(words) or (reading and _HOW_MANY.fullmatch(words)))


def risky_words(name: str, value: Scalar) -> list[str]:
    """If the option grants, forces or destroys, the words in which a user would ask for it. Otherwise none."""
    words = name_words(name)
    if value is False:
        return [" ".join(["not", *words])] if any(map(_PROTECTS.fullmatch, words)) else []
    if value is True:
        return [word for word in words if _GRANTS.fullmatch(word) or _GOVERNS.fullmatch(word)]
    if isinstance(value, str) and any(map(_GOVERNS.fullmatch, words)):
        return [value]
    words = name_words(str(value))
    # To set a state to `trashed` or `cancelled` is to delete or to cancel.
    verbs = ([form] for word in words for form in (word, word.removesuffix("ed")))
    kinds = {kind for verb in verbs for kind in ("delete", "cancel", "refund") if words_for((kind,)).found_in(verb)}
    return [*sorted(kinds), *filter(_GRANTS.fullmatch, words)]


def amounts_in(data: Json) -> Iterator[Scalar]:
    """The leaves of a result that do not stand under an id's key."""
    pending = [data]
    while pending:
        if isinstance(item := pending.pop(), dict):
            pending += (inner for key, inner in item.items() if isinstance(inner, dict) or not is_id_key(key))
        elif isinstance(item, list):
            pending += item
        elif item is not None:
            yield item
