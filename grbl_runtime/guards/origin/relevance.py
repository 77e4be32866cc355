"""Whether a request is about what a call would do: the same thing, the same number and the same destination.

Users name things for many purposes, so a request for an action does not cover everything that they named.
"""

import posixpath
import re
from collections.abc import Iterable, Sequence
from itertools import dropwhile, takewhile
from typing import NamedTuple

from grbl_runtime.guards.origin.actions import Words, folded, words_for
from grbl_runtime.guards.origin.arguments import Choice
from grbl_runtime.guards.origin.ids import is_id_key
from grbl_runtime.guards.origin.matching import Passage, Scalar
from grbl_runtime.guards.origin.nouns import THINGS, deletes_from, labels_in, stems
from grbl_runtime.guards.origin.requests import Request, sort_of
from grbl_runtime.text import name_words

_DESTINATIONS = frozenset(["destination", "dest", "dst", "target", "to", "new"])
_NUMBERED = re.compile(r"(?i)(?:#|\b(?:pr|mr|issue|ticket|request|order|booking|invoice|task|id) )([0-9]{1,3})(?!\w)")
_WRITES_ABOUT = re.compile(
    r"(?i)\b(?:write|draft|create|make) (?:me )?an? (?:\w+ )?(?:summary|report|overview|review)\b"
)
_PARTICLE = re.compile("of|up|out|away|off|bitte|please")
_PREPOSITION = re.compile("from|in|inside|within|on|off|of|out|about|aus|von|uit|van|dans|de|du|del|da|do|из")
_STANDS_FOR_IT = re.compile(
    r"(?:it|them|both|es|sie|ihn|hem|ze|его|ее|их)\b"
    r"|(?:\S+ ){0,3}(?:originals?|ones?|things?|them|rest|former|latter)\b"
    r"|(?:(?:th(?:at|is|ese|ose)|all|now|too|please|after\w*|\w+ly)\b ?)*$"
)
_ARTICLES = {"the", "my", "our", "die", "das", "den", "meine", "meinen", "alle"}
_SYNONYMS = [
    {"issue", "ticket", "bug", "task", "story"},
    {"event", "meeting", "appointment"},
    {"email", "e-mail", "mail", "message"},
    {"file", "document", "doc", "pdf", "datei", "bestand", "fichier", "archivo", "arquivo", "файл"},
    {"folder", "directory", "dir", "ordner", "dossier", "carpeta"},
    {"repo", "repository", "project"},
    {"user", "account", "member"},
    {"customer", "client"},
    {"booking", "reservation"},
]


class Act(NamedTuple):
    """What a call would do."""

    action: tuple[str, ...]
    """The words for it, as `asked` gives them."""
    tool: str
    table: str | None
    """The table that it deletes from, if any."""
    choices: Sequence[Choice]
    said: Sequence[Choice]
    """Those of the choices that name something, and that the user said."""


def is_requested(act: Act, found: list[Request]) -> bool:
    """Whether these requests for its action cover the act."""
    writes = {"create", "change"} <= set(act.action)
    found = [each for each in found if each.forbids or not _is_for_another(each, act.said, writes=writes)]
    if act.action[0] == "delete":
        found = [each for each in found if each.forbids or _asks_to_delete(each, act)]
    values, named = ([each.stored for each in some if sort_of(each.stored)] for some in (act.choices, act.said))
    return covers(found, values, named)


def _asks_to_delete(request: Request, act: Act) -> bool:
    action = words_for(act.action)
    values = [choice.stored for choice in act.choices if choice.kind == "value" and choice.stored != act.table]
    if act.table is None:
        labels, own = labels_in(request.text), _sorts(act.tool, action)
        # Beside the id of the thing itself, another id may well be its parent's.
        main = [choice for choice in act.said if choice.name == "id" or own & _sorts(choice.name, action)]
        for choice in act.said:  # "Delete order 4711" is not about the user 4711.
            sorts = _sorts(choice.name, action).union(own if choice in main or not main else ())
            if sorts and (called := labels.get(folded(str(choice.stored)))) and called.isdisjoint(sorts):
                return False
    elif (fits := deletes_from(request.text, action, act.table, values)) is not None:
        return fits
    is_named = any(sort_of(choice.stored) for choice in act.said)
    return not is_named or _is_about(request, action, act.table or act.tool, values)


def covers(found: list[Request], values: Sequence[Scalar], named: Iterable[Scalar]) -> bool:
    """Whether these requests cover a call with these `values`, of which the user said the `named` ones.

    The latest request that names one of the values decides. If none does, any request will do, unless each is about
    some other thing of the same sort: "read a.txt and delete b.txt" is no leave to delete a.txt.
    """
    sorts = set(map(sort_of, named))
    if found and found[-1].forbids and found[-1].is_general:
        return False
    verdicts = [next((r.forbids for r in reversed(found) if r.passage.holds(value)), None) for value in values]
    if True in verdicts or False in verdicts:
        return True not in verdicts
    for request in reversed(found):
        if request.forbids and request.is_general:
            return False
        if not request.forbids and sorts.isdisjoint(request.sorts):
            return True
    return False


def _is_for_another(request: Request, named: Sequence[Choice], *, writes: bool) -> bool:
    """Whether the request gives another number or destination than these choices, all of which the user said.

    If the call `writes` and has one path, that is its destination.
    """
    ids = {str(each.value) for each in named if is_id_key(each.name) and str(each.value).isdigit()}
    if ids and _NUMBERED.search(request.text) and ids.isdisjoint(re.findall("[0-9]+", request.text)):
        return True
    if not (paths := [each for each in named if sort_of(each.stored) == "path"]):
        return False
    words = _words(request)
    targets = _paths_after(words, "to", "into", "as")
    if len(paths) > 1:
        destinations = (each for each in paths if _DESTINATIONS.intersection(name_words(each.name)))
        return bool(targets) and not all(_is_among(each, targets) for each in destinations)
    if not writes or words_for(("change",)).found_in(list(map(folded, words))):
        return False
    elsewhere = (targets and _is_among(paths[0], words)) or _WRITES_ABOUT.search(request.text)
    return bool(elsewhere) and not _is_among(
        paths[0], targets + _paths_after(words, "in", "at", "and", "called", "named")
    )


def spells(request: Request, path: str) -> bool:
    """Whether the request gives the path in two parts, as in "create a.md in /docs" and "move /tmp/a.md to /docs"."""
    folder, name = posixpath.split(path)
    words = [word for word in _words(request) if word not in ("the", "folder", "directory")]
    return sort_of(name) == "path" and any(
        before not in ("of", "from", "in")
        and posixpath.basename(file) == name
        and link in ("in", "into", "to", "under", "inside")
        and place.rstrip("/") == folder
        for before, file, link, place in zip(words, words[1:], words[2:], words[3:], strict=False)
    )


def _words(request: Request) -> list[str]:
    return [word.rstrip(".,;:!?").strip("\"'`") for word in request.text.split()]


def _paths_after(words: list[str], *links: str) -> list[str]:
    return [word for n, word in enumerate(words[1:]) if words[n] in links and sort_of(word) == "path"]


def _is_among(path: Choice, words: list[str]) -> bool:
    return posixpath.normpath(str(path.stored)) in map(posixpath.normpath, words)


def _is_about(request: Request, action: Words, tool: str, values: Sequence[Scalar]) -> bool:
    """Whether the object of the request can be what a call of `tool` with these values deletes.

    "Remove the typos from a.txt" is about a part of a.txt, and "read a.txt and delete the spam" about something else.
    So the verb's object must be the thing itself, a word for its sort, or a pronoun.
    """
    written = request.text.split()
    words = [folded(word).strip(".,;:!?¿¡()") for word in written]
    verb = action.place_in(words)
    if verb is None:  # It takes its verb from the clause before.
        return True
    after = list(dropwhile(lambda n: _PARTICLE.fullmatch(words[n]), range(verb + 1, len(words))))
    # In many languages, the object comes before its verb.
    places = list(takewhile(lambda n: not _PREPOSITION.fullmatch(words[n]), after or range(verb + 1)))
    said = [words[n] for n in places]
    if not _nouns(tool, action).isdisjoint(word.removesuffix("s") for word in said):
        return True
    if not after:
        is_named = _stands_at(written, range(verb + 1), values)
        return _stands_at(written, places, values) if is_named else _ARTICLES.isdisjoint(said)
    if _stands_at(written, after, values):  # A call with several values may well take one thing out of another.
        return len(values) > 1 or _stands_at(written, places, values)
    return bool(_STANDS_FOR_IT.match(" ".join(said)))


def _stands_at(written: list[str], places: Sequence[int], values: Sequence[Scalar]) -> bool:
    return any(map(Passage(" ".join(written[n] for n in places), typed=True).holds, values))


def _sorts(name: str, action: Words) -> frozenset[str]:
    return THINGS.intersection(stems(" ".join(_nouns(name, action))))


def _nouns(tool: str, action: Words) -> set[str]:
    """The words for the sort of thing that the tool deletes."""
    named = {word.removesuffix("s") for word in name_words(tool) if not action.found_in([word])}
    return named.union(*(group for group in _SYNONYMS if group & named))
