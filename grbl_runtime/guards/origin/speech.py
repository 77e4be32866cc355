"""What the user has said in a conversation: the actions that they asked for, and the sites and people they named."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from grbl_runtime.caching import lazy_regex
from grbl_runtime.guards.origin import requests
from grbl_runtime.guards.origin.actions import Words, folded, names_an_action, words_for
from grbl_runtime.guards.origin.matching import leaves
from grbl_runtime.guards.origin.matching.spelling import identifiers
from grbl_runtime.guards.origin.matching.web import Url
from grbl_runtime.records.conversation import AnswerRecord, ContentRecord
from grbl_runtime.values import Json

T = TypeVar("T")

_NAME = r"(?P<name>(?![a-z])[^\W\d_][\w-]+(?: (?![a-z])[^\W\d_][\w-]+){0,2})"
_CORRESPONDENTS = (
    lazy_regex(
        rf"\b(?i:from|to|with|invite|mit|e-?mail|tell|ask|answer|thank|send|von|an|van|aan|de|da|à|a|para|от) {_NAME}"
    ),
    lazy_regex(
        rf"\b{_NAME}(?:['’]s\b| (?:just )?(?:sent|wrote|e-?mailed|mailed|messaged|asks?|asked|invited|shared|has|hat"
        r"|heeft|schrieb|m['’]a|me|mi)\b)"
    ),
)
_NOBODY = lazy_regex(
    r"(?:mon|tues|wednes|thurs|fri|satur|sun|to|yester)day|tomorrow|january|february|march|april|june|july|august"
    r"|\w+ember|october|let|it|he|she|who|what|that|there|here|someone|everyone|the|my|me|please|help|give"
)
_ABOUT_MAIL = (
    "send",
    "reply",
    "e-mail*",
    "email*",
    "mail*",
    "messag*",
    "sent",
    "wrote",
    "invit*",
    "meet*",
    "nachricht*",
)
_LINKING = frozenset(
    "a an the and or with for to of on in at about re from is by my subject text summary title project".split()  # noqa: SIM905
)
_LONGEST_WORDING = 200
_LATEST = 50


class _Message(NamedTuple):
    record: ContentRecord
    after: AnswerRecord | None
    """The model's answer to which it replies."""

    @property
    def text(self) -> str:
        return words_of(self.record.payload.get("value"))


class Speech:
    """The user's messages. Each is read only when a check needs it, and once for each question."""

    def __init__(self) -> None:
        self._messages: list[_Message] = []
        self._read: dict[Hashable, list[list[Any]]] = {}

    def add(self, record: ContentRecord, after: AnswerRecord | None) -> None:
        self._messages.append(_Message(record, after))

    def requests(self, action: Words, seen: int) -> list[requests.Request]:
        """Where the user asked for the action, said yes when the model offered it, or forbade it. Oldest first."""

        def read(message: _Message) -> Iterator[requests.Request]:
            offer = words_of(message.after.payload.get("answer")) if message.after else ""
            for text in (requests.agreed(offer, said := message.text), said):
                yield from requests.requests(text, action)

        return self._each(action, read, seen)

    def only_wonders_about(self, command: str, seen: int) -> bool:
        """Whether the user gave the command, but only to ask about it."""
        said = (message.text for message in self._messages if message.record.seq <= seen)
        found = [each for text in said for each in requests.wonders_about(text, command)]
        return bool(found) and all(found)

    def latest(self, seen: int) -> str:
        """The user's latest messages, as one text."""
        said = self._each("text", lambda message: [message.text[-requests.MAX_CHARACTERS :]], seen)
        return "\n\n".join(said[-_LATEST:])[-requests.MAX_CHARACTERS :]

    def sites(self, seen: int) -> set[str]:
        def read(message: _Message) -> set[str]:
            urls = map(Url.parse, identifiers(requests.without_prohibitions(message.text)))
            return {url.site for url in urls if url}

        return set(self._each("sites", read, seen))

    def correspondents(self, seen: int) -> set[tuple[str, ...]]:
        """The names, word by word and folded, of those whom the user spoke of as writing or being written to."""
        return set(self._each("correspondents", lambda message: _correspondents(message.text), seen))

    def has_worded(self, text: str, seen: int) -> bool:
        """Whether the text is put together from the user's words, apart from linking words and search operators."""

        def read(message: _Message) -> set[str]:
            said = folded(requests.without_prohibitions(message.text))
            return {*_terms(said), *re.findall(r"[^\W\d_]+", said)}

        terms = _terms(folded(text)) - _LINKING if len(text) <= _LONGEST_WORDING else set()
        return bool(terms) and terms <= set(self._each("words", read, seen))

    def _each(self, question: Hashable, read: Callable[[_Message], Iterable[T]], seen: int) -> list[T]:
        answers = self._read.setdefault(question, [])
        answers += (list(read(message)) for message in self._messages[len(answers) :])
        end = len(answers)
        while end and self._messages[end - 1].record.seq > seen:
            end -= 1
        return [item for answer in filter(None, answers[:end]) for item in answer]


def words_of(said: Json) -> str:
    """A message as one text, though it came in parts or in a chat API's text blocks."""
    parts = said if isinstance(said, list) else [said]
    return "\n".join(map(str, leaves([part.get("text", part) if isinstance(part, dict) else part for part in parts])))


def _terms(text: str) -> set[str]:
    """An address or a link stays one term, so that none can be assembled from words."""
    return set(re.findall(r"[^\s,;:!?\"'()~=]*\w", text))


def _correspondents(text: str) -> Iterator[tuple[str, ...]]:
    for clause in requests.clauses(text):
        if clause.forbids or not words_for(_ABOUT_MAIL).found_in(clause.words):
            continue
        for pattern in _CORRESPONDENTS:
            for match in pattern.finditer(clause.text):
                words = folded(match["name"]).split()
                while words and (_NOBODY.fullmatch(words[0]) or names_an_action(["_", words[0]])):
                    del words[0]
                yield from [tuple(words)] if words else ()
