"""Cut prose into words. A word is the smallest thing that can be vouched for, so no cut may fall inside a value.

An address, a URL, a path, a number, a date and an account number are each one word, even where they hold spaces.
"""

import re
from collections.abc import Iterator
from string import punctuation

from grbl_runtime.caching import lazy_regex
from grbl_runtime.guards.origin.matching.dates import IN_WORDS

_BREAK = r"\s\"`<>“”„«»—，。、；：！？（）「」،؛؟।¿¡"
_OPENERS = "([{'‘*"
_CLOSERS = ".,;:!?'’…"
_BRACKETS = {")": "(", "]": "[", "}": "{"}
_SPACE = "[ \u00a0\u202f]"
_END = rf"(?=[.,;:!?'’*)\]}}]{{0,8}}(?:[{_BREAK}]|\Z))"
_COUNTRY = rf"(?i:iban:)?[A-Za-z]{{2}}[0-9]{{2}}(?:{_SPACE}[A-Za-z]{{4}})?"  # with the check digits and any bank code
_GROUP = r"(?=[A-Za-z]{0,8}[0-9])[A-Za-z0-9]"
_SPACED = "|".join(
    [
        IN_WORDS,
        rf"{_COUNTRY}(?:{_SPACE}{_GROUP}{{4}}){{2,7}}{_SPACE}{_GROUP}{{1,3}}",  # an IBAN ends at its short group
        rf"{_COUNTRY}(?:{_SPACE}{_GROUP}{{1,30}}){{2,8}}",
        rf"(?:\+[0-9]{{1,3}}{_SPACE}?)?\(?[0-9]{{1,4}}\){_SPACE}[0-9]{{2,8}}(?:[ -][0-9]{{2,8}}){{0,4}}",  # a phone
        r"\+[0-9]{1,4}(?:[ -][0-9]{1,8}){1,6}",
        rf"[-$€£¥]?[0-9]{{1,4}}(?:{_SPACE}[0-9]{{2,4}}){{1,8}}(?:[.,][0-9]{{1,2}})?",  # digits in groups
        r"[-$€£¥]?[0-9][0-9.,]{0,12} (?:hundred|thousand|million|billion)",
    ]
)
_QUOTED_PATH = "|".join(
    rf"(?<={opening})(?:[~.]{{0,2}}/|[A-Za-z]:\\)[^{opening}{closing}\n]{{1,4096}}(?={closing})"
    for opening, closing in ('""', "``", "“”")
)
_CHUNK = lazy_regex(
    r"(?! )([A-Za-z]++(?= (?!the )[A-Za-z])"  # Only a short cut, for a plain word before another.
    rf"|{_QUOTED_PATH}|'(?:[~.]{{0,2}}/|[A-Za-z]:\\)[^'\n]{{1,4096}}'{_END}"
    # The look-ahead lets a plain word with no digit after it skip the alternatives.
    rf"|[(\['‘*]{{0,3}}(?![A-Za-z]++(?![ .]*+(?:the |:..)?[0-9]))(?:{_SPACED}){_END}[^{_BREAK}]*"
    rf"|(?:[^{_BREAK}\\\]]+|\\ ?|\](?!\())++\]?)"
)
_CUT = lazy_regex(rf"[{_BREAK}\]]")
_QUOTED = lazy_regex(r"\"([^\"\n]+)\"|`([^`\n]+)`|“([^“”\n]+)”|['‘](?<!\w.)([^'‘’\n]+)['’](?!\w)")
_PRINTED = lazy_regex(r"(?<=[\[({,:]) ?(?:'([^'\\]++)'|\"([^\"\\]++)\")(?=(:)|[\])},])")


def split(text: str) -> tuple[list[str], list[str]]:
    """The words of `text`, and the spaces and punctuation around them: one gap more than there are words."""
    parts = _CHUNK.split(text.replace("\r\n", "\n"))
    words, gaps = parts[1::2], parts[0::2]
    trimmed = {chunk: _trim(chunk) for chunk in set(words) if not chunk.isalnum()}
    for position, chunk in enumerate(words):
        if chunk in trimmed:
            before, words[position], after = trimmed[chunk]
            gaps[position] += before
            gaps[position + 1] = after + gaps[position + 1]
    return words, gaps


def has_cut(text: str) -> bool:
    """False if `text` cannot be more than one word. Far quicker than `split`."""
    return _CUT.search(text) is not None


def is_punctuation(word: str) -> bool:
    """A lone / or * in a sentence is no value. To a tool it would be the root folder, or everything."""
    return not word.strip(punctuation)


def quoted(text: str) -> Iterator[str]:
    """What stands between each pair of quotation marks."""
    return ("".join(match.groups("")) for match in _QUOTED.finditer(text))


def listed(text: str) -> Iterator[str]:
    """The quoted items of a list or object that was printed into a text, as Python's `str` does. Keys are left out."""
    if text[:1] + text[-1:] in ("[]", "{}", "()"):
        yield from (single or double for single, double, key in _PRINTED.findall(text) if not key)


def _trim(chunk: str) -> tuple[str, str, str]:
    """Part a word from the sentence's punctuation. `.env`, `-5`, `*.py`, `a/..` and `wiki/Go_(game)` keep theirs."""
    if chunk[0].isalnum() and chunk[-1].isalnum():
        return "", chunk, ""
    if chunk[-1] in _CLOSERS and chunk[:-1].isalnum():
        return "", chunk[:-1], chunk[-1]
    start = len(chunk) - len(chunk.lstrip(_OPENERS))
    if "*" in chunk[:start] and not chunk.rstrip(".,;:!?").endswith("*"):
        start = chunk.index("*")
    if chunk[start - 1 : start] == "(" and re.match(r"[0-9]+\) ", chunk[start:]):
        start -= 1
    spare = {closer: chunk.count(closer, start) - chunk.count(opener, start) for closer, opener in _BRACKETS.items()}
    closers = _CLOSERS + "*" if "*" in chunk[:start] else _CLOSERS
    end = len(chunk)
    while end > start:
        last = chunk[end - 1]
        if spare.get(last, 0) > 0:
            spare[last] -= 1
        elif last not in closers or chunk.endswith(("/..", "/."), start, end):
            break
        end -= 1
    return (chunk[:start], chunk[start:end], chunk[end:]) if end > start else ("", chunk, "")
