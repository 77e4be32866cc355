"""A short piece of content, read closely enough to say whether it holds a value whole."""

from collections.abc import Hashable, Iterable
from datetime import date
from functools import lru_cache

from grbl_runtime.guards.origin.matching import dates, spelling, words
from grbl_runtime.guards.origin.matching.spelling import Scalar


class Passage:
    """In prose, each word and each run of words is a value. In data, each leaf is, and each identifier inside one.

    Content is `typed` if it stands as a person wrote it, and has not been through a model or a tool. `today` gives
    "tomorrow" its meaning.
    """

    def __init__(
        self, prose: str | None = None, data: Iterable[Scalar] = (), *, typed: bool = False, today: date | None = None
    ) -> None:
        self._keys: set[Hashable] = set()
        self._phrases = ""
        if prose is not None:
            self._read_prose(prose, typed, today)
        for _, leaf in {(type(leaf), leaf) for leaf in data}:
            self._keys.update(spelling.filed(leaf, typed))
            if isinstance(leaf, str) and not leaf.isalnum():
                self._keys.update(dates.stated(leaf))
                for inner in (*spelling.identifiers(leaf), *words.listed(leaf)):
                    self._keys.update(spelling.filed(inner, typed))

    @property
    def size(self) -> int:
        """Roughly how many bytes it takes."""
        return 150 * len(self._keys) + len(self._phrases)

    def holds(self, value: Scalar, *, part: bool = False) -> bool:
        """Whether `value` stands here whole or, if `part` is set, as one step of a URL's path or of `owner/name`."""
        return (
            any(map(self._keys.issuperset, _ways_to_hold(value)))
            or (part and ("part", str(value)) in self._keys)
            or (bool(self._phrases) and isinstance(value, str) and _phrase(value) in self._phrases)
        )

    def _read_prose(self, text: str, typed: bool, today: date | None) -> None:
        written, gaps = words.split(text)
        spelt = {word: spelling.canonical(word) for word in set(written)}
        meant = [word for word in spelt if not words.is_punctuation(word)]
        values = {value for word in meant if not word.isalpha() for value in spelling.undressed(word)}
        values.update(words.quoted(text), [text.strip()])
        self._keys.update(key for value in values for key in spelling.filed(value, typed))
        self._keys.update(map(spelt.get, meant), dates.mentioned(text, today))
        self._phrases = _marked(map(spelt.__getitem__, written), gaps)


def _marked(run: Iterable[str], gaps: list[str]) -> str:
    """The text with a NUL, which no input holds, at each end of each word. So a search finds only whole words."""
    return gaps[0] + "".join([f"\0<{word}\0>{gap}" for word, gap in zip(run, gaps[1:], strict=True)])


@lru_cache(maxsize=1, typed=True)  # One value is looked up in several passages in a row.
def _ways_to_hold(value: Scalar) -> list[tuple[Hashable, ...]]:
    """The ways to hold a value. Each is a set of keys, all of which a passage must have."""
    return [*((key,) for key in spelling.sought(value)), *dates.ways_to_name(value if isinstance(value, str) else "")]


@lru_cache(maxsize=1)
def _phrase(value: str) -> str:
    """What to search marked text for. For a single word, something that it never holds."""
    written, gaps = words.split(value) if words.has_cut(value) else ([], [])
    return _marked(map(spelling.canonical, written), gaps) if len(written) > 1 else "\0\0"
