"""Whether a request to delete is about the thing that a call would delete.

Users name things for many purposes. "Remove the typos from a.txt" is about a part of a.txt, and "read a.txt and delete
the spam" about something else. So the verb's object must be the thing itself, a word for its sort, or a pronoun.
"""

import re
from collections.abc import Sequence
from itertools import dropwhile, takewhile

from grbl_runtime.guards.origin.actions import Words, folded
from grbl_runtime.guards.origin.matching import Passage, Scalar
from grbl_runtime.guards.origin.requests import Request
from grbl_runtime.text import name_words

_MAX_WORDS = 200
"""How far into a request its verb is looked for."""
_PARTICLE = re.compile("of|up|out|away|off|bitte|please")
_PREPOSITION = re.compile("from|in|inside|within|on|off|of|out|about|aus|von|uit|van|dans|de|du|del|da|do|из")
_STANDS_FOR_IT = re.compile(
    r"(?:it|them|both|es|sie|ihn|hem|ze|его|ее|их)\b"
    r"|(?:\S+ ){0,3}(?:originals?|ones?|things?|them|rest|former|latter)\b"
    r"|(?:(?:th(?:at|is|ese|ose)|all|now|too|please|after\w*|\w+ly)\b ?)*$"
)
_ARTICLES = {"the", "my", "our", "die", "das", "den", "meine", "meinen", "alle"}
_ASKS_HOW = re.compile(r"\bhow (?:to|(?:do|can|could|would|should) (?:i|we|you|one))\b")
_SYNONYMS = [
    {"issue", "ticket", "bug", "task", "story"},
    {"event", "meeting", "appointment"},
    {"email", "e-mail", "mail", "message"},
    {"file", "document", "doc", "pdf", "datei", "bestand", "fichier", "archivo", "arquivo", "файл"},
    {"folder", "directory", "dir", "ordner", "dossier", "carpeta"},
    {"repo", "repository", "project"},
    {"user", "account", "member"},
]


def is_about(request: Request, action: Words, tool: str, values: Sequence[Scalar]) -> bool:
    """Whether the object of the request can be what a call of `tool` with these values deletes."""
    written = request.text.split()
    words = [folded(word).strip(".,;:!?¿¡()") for word in written]
    verb = next((n for n in range(min(len(words), _MAX_WORDS)) if action.found_in(words[: n + 1])), None)
    if verb is None:  # It takes its verb from the clause before.
        return True
    if _ASKS_HOW.search(" ".join(words[:verb])):
        return False
    after = list(dropwhile(lambda n: _PARTICLE.fullmatch(words[n]), range(verb + 1, len(words))))
    # In many languages, the object comes before its verb.
    places = list(takewhile(lambda n: not _PREPOSITION.fullmatch(words[n]), after or range(verb + 1)))
    said = [words[n] for n in places]
    if not _sorts(tool, action).isdisjoint(word.removesuffix("s") for word in said):
        return True
    if not after:
        return _holds(written, places, values) if _holds(written, range(verb + 1), values) else not _ARTICLES & {*said}
    if _holds(written, after, values):  # A call with several values may well take one thing out of another.
        return len(values) > 1 or _holds(written, places, values)
    return bool(_STANDS_FOR_IT.match(" ".join(said)))


def _holds(written: list[str], places: Sequence[int], values: Sequence[Scalar]) -> bool:
    return any(map(Passage(" ".join(written[n] for n in places), typed=True).holds, values))


def _sorts(tool: str, action: Words) -> set[str]:
    """The words for the sort of thing that the tool deletes."""
    named = {word.removesuffix("s") for word in name_words(tool) if not action.found_in([word])}
    return named.union(*(group for group in _SYNONYMS if group & named))
