"""What the user called a thing, which shows the table that they meant: "order 4711", "4711 from orders".

Nothing here knows the database. So a table must bear the user's noun, and where they gave none, any table will do.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import dropwhile, takewhile
from typing import TYPE_CHECKING

from grbl_runtime.caching import lazy_regex
from grbl_runtime.guards.origin.actions import Words, folded
from grbl_runtime.guards.origin.matching import Scalar
from grbl_runtime.guards.origin.requests import clauses, without_prohibitions

if TYPE_CHECKING:
    from grbl_runtime.guards.helpers.sql.statement import Change

_TOKEN = lazy_regex(r"\w(?:[\w@.'-]*\w)?")
_ARTICLE = lazy_regex("an?|the|my|our|your|his|her|their|this|these|those|all|both")
_NUMBERS = lazy_regex(r"ids?|number|no|nr|with|and|or|\d+")
_ENDS_OBJECT = lazy_regex("from|in|into|of|on|for|to|as|by|at|with|where|whose|that|which|because|since|if|when|after")
_NAMES_NOTHING = lazy_regex(
    rf"{_ARTICLE.pattern}|{_NUMBERS.pattern}|{_ENDS_OBJECT.pattern}|rows?|records?|entry|entries|data|database|db|tables?"
    r"|it|them|ones?|i|we|me|you|is|are|be|should|want|need|please|bitte|now|too|also|just|again|up|out|\d.*|.*-\d.*"
    r"|.*@.*|(?:immediate|permanent|complete|entire|quick|kind|on)ly|пожалуиста"
    r"|asap|today|right|away|thanks|duplicate|systems?|postgres"
)
_SCHEMA = lazy_regex(r"(?i)\A(?:public|main)\.|\bdbo\.|\btbl_?|_table\Z")


@lru_cache(maxsize=4096)
def stems(name: str) -> list[str]:
    """The words and numbers of a name in any script, each without the ending that tells one from several."""
    words = re.findall(r"[^\W\d_]+|\d+", folded(re.sub("(?<=[a-z])(?=[A-Z])", " ", _SCHEMA.sub("", name))))
    return [re.sub(r"(?<=..)(?:ie|[esy])+\Z", "", word[:40]) for word in words]


THINGS = frozenset(
    stems(
        "order invoice payment transaction refund customer client user account member employee admin contact "
        "subscriber subscription product item ticket issue task project team group role booking reservation event "
        "message email comment post review document file session shipment lead vendor supplier patient student"
    )
)
"""The sorts of thing that have ids. Any other word before a number may well be a verb."""
_SETS_APART = THINGS.union(
    stems(
        "archive backup bak copy snapshot history audit log old new legacy trash draft pending temp tmp test staging "
        "dev prod production other"
    )
)
_VERB = lazy_regex(r"(?im)(?:^|[.?!] |please |you )(?:refund|review) (?=#?\d+\b(?! (?:is|was|should)))")


def deletes_from(request: str, action: Words, table: str, values: Sequence[Scalar]) -> bool | None:
    """Whether a request to delete these values is about this table. None if it has no noun to tell by."""
    given = {word for value in values for word in _tokens(str(value))}
    parts = [_tokens(clause.text) for clause in clauses(request)]
    whole = [word for part in parts for word in part]
    own = _as_spoken(table, spoken := set(_stems(whole)), dict(_places(whole, given)))
    about = [part for part in parts if (given.intersection(part) if given else own[-1:] == _stems(part[-1:]))]
    for words in (*about, whole):
        places = dict(_places(words, given, ("from", "in")))
        if tuple(own) in places or any(places.values()):
            return tuple(own) in places
    for words in (*about, parts[0]):
        verb = action.place_in(words)
        rest = words if verb is None else words[verb + 1 :] or words[:verb]
        direct = takewhile(lambda word: not _ENDS_OBJECT.fullmatch(word), rest)
        if nouns := _stems([word for word in direct if _is_noun(word, given)]):
            if own != stems(table):  # A purchase order is not in `sales_orders`.
                return own == nouns
            return bool(own) and own[-1] in nouns and spoken.issuperset(own)
    return False if places else None


def unmeant_table(said: str, changes: Sequence["Change"]) -> str | None:
    """The first table that the user did not mean. They spoke of others only, or gave the id to another thing."""
    everything, words = _tokens(said), _tokens(wanted := without_prohibitions(said))
    # A table that the user forbade shows, too, that they chose among tables.
    says_table, mentioned, named = "table" in everything, set(_stems(everything)), [*_places(everything)]
    chose = any(sure and (says_table or name[-1] in THINGS) for name, sure in named)
    spoken, places, labels = set(_stems(words)), dict(_places(words)), labels_in(wanted)
    for table, _, picked_by in changes:
        own = _as_spoken(table, mentioned, (name for name, _ in named))
        if chose and not spoken.issuperset(own):
            return table
        for column, value in picked_by:
            *before, last = stems(column) or [""]
            sort = THINGS.intersection(before) if before or tuple(own) in places else set(own[-1:])
            called = labels.get(folded(value).removeprefix("#"))
            if last in ("id", "number", "uuid") and sort and called and called.isdisjoint(sort):
                return table
    return None


def labels_in(text: str) -> dict[str, set[str]]:
    """For each word, the sorts of thing that stand before it, as in "order number 4711" and "orders 12 and 4711"."""
    labels: dict[str, set[str]] = {}
    sort: set[str] = set()
    for word in _tokens(_VERB.sub(" do ", text)):
        labels.setdefault(word, set()).update(sort)
        sort = sort if _NUMBERS.fullmatch(word) else {*stems(word.removesuffix("_id"))[-1:]} & THINGS
    return labels


def _as_spoken(table: str, spoken: set[str], places: Iterable[tuple[str, ...]]) -> list[str]:
    """A table's name without the schema or application that people leave out: `app.orders`, `shop_order`.

    A first word that tells it from a like table stays, as in `archived_orders` and `order_items`. So does any,
    if the user gave another.
    """
    first, *rest = stems(table) or [""]
    stays = first in spoken or first in _SETS_APART or first.endswith("ed") or not "".join(rest[:1]).isalpha()
    return stems(table) if stays or any(list(name[1:]) == rest for name in places) else rest


def _places(
    words: list[str], values: Collection[str] = (), after: Collection[str] = ("from", "in", "into", "to")
) -> Iterator[tuple[tuple[str, ...], bool]]:
    """Each name that may be a table's, and whether it surely is: it is plural, or stands beside the word "table"."""
    for n, word in enumerate(words):
        if word == "table":
            beside = [each for each in (*words[max(n - 1, 0) : n], *words[n + 1 : n + 2]) if _is_noun(each, values)]
            yield from ((tuple(stems(each)), True) for each in beside if stems(each))
        elif word in after:
            rest = list(dropwhile(_ARTICLE.fullmatch, words[n + 1 : n + 7]))
            name = list(takewhile(lambda each: _is_noun(each, values), rest))
            # In "from order 4711", the order is a row.
            if _stems(name) and not re.match(r"\d", "".join(rest[len(name) :])):
                yield tuple(_stems(name)), bool(re.search(r"[^siu']s\Z", name[-1]))


def _is_noun(word: str, values: Collection[str]) -> bool:
    return word not in values and not _NAMES_NOTHING.fullmatch(word)


def _tokens(text: str) -> list[str]:
    return _TOKEN.findall(folded(text))


def _stems(words: Sequence[str]) -> list[str]:
    return [stem for word in words for stem in stems(word)]
