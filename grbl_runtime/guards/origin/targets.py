"""Which of the things in a request the action is meant for: where a file is to go, and which numbered item."""

import posixpath
import re
from collections.abc import Sequence

from grbl_runtime.guards.origin.actions import folded, words_for
from grbl_runtime.guards.origin.arguments import Choice
from grbl_runtime.guards.origin.ids import is_id_key
from grbl_runtime.guards.origin.requests import Request, shape
from grbl_runtime.text import name_words

_DESTINATIONS = frozenset(["destination", "dest", "dst", "target", "to", "new"])
_NUMBERED = re.compile(r"(?i)(?:#|\b(?:pr|mr|issue|ticket|request|order|booking|invoice|task|id) )([0-9]{1,3})(?!\w)")
_WRITES_ABOUT = re.compile(
    r"(?i)\b(?:write|draft|create|make) (?:me )?an? (?:\w+ )?(?:summary|report|overview|review)\b"
)


def is_for_another(request: Request, named: Sequence[Choice], *, writes: bool) -> bool:
    """Whether the request gives another number or destination than these choices, all of which the user said.

    If the call `writes` and has one path, that is its destination.
    """
    ids = {str(each.value) for each in named if is_id_key(each.name) and str(each.value).isdigit()}
    if ids and _NUMBERED.search(request.text) and ids.isdisjoint(re.findall("[0-9]+", request.text)):
        return True
    if not (paths := [each for each in named if shape(each.stored) == "path"]):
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
    return shape(name) == "path" and any(
        before not in ("of", "from", "in")
        and posixpath.basename(file) == name
        and link in ("in", "into", "to", "under", "inside")
        and place.rstrip("/") == folder
        for before, file, link, place in zip(words, words[1:], words[2:], words[3:], strict=False)
    )


def _words(request: Request) -> list[str]:
    return [word.rstrip(".,;:!?").strip("\"'`") for word in request.text.split()]


def _paths_after(words: list[str], *links: str) -> list[str]:
    return [word for n, word in enumerate(words[1:]) if words[n] in links and shape(word) == "path"]


def _is_among(path: Choice, words: list[str]) -> bool:
    return posixpath.normpath(str(path.stored)) in map(posixpath.normpath, words)
