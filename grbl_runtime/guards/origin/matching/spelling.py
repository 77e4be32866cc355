"""Which spellings are the same value.

Content is filed under `filed(...)` and looked up under `sought(...)`; two spellings match when the two share a key.
Only ASCII is ever folded in an address, and nothing is normalised, so a look-alike keeps a key of its own.
"""

import re
from collections.abc import Hashable, Iterator
from decimal import Context, Decimal

from grbl_runtime.caching import lazy_regex
from grbl_runtime.guards.origin.matching.dates import iso
from grbl_runtime.guards.origin.matching.web import ADDRESS, IDEOGRAPHS, Url, after_ideographs, recipients
from grbl_runtime.guards.origin.matching.words import has_cut, is_punctuation, split

Scalar = str | int | float | bool

_WORD = r"(?>[A-Z]?[a-z]+|[A-Z]+(?![a-z]))"
# Up to 40 characters in five words, with at most two digits: too plain for an account number, a PIN or a token.
FIELD_NAME = lazy_regex(rf"(?=.{{1,40}}\Z)(?!(?:.*?[0-9]){{3}})_*+(?:{_WORD}[0-9_-]*+){{1,5}}")
_SPACES = lazy_regex("[ \u00a0\u202f]")
_IBAN = lazy_regex(r"[A-Z]{2}[0-9]{2}[A-Z0-9]{11,30}|[a-z]{2}[0-9]{2}[a-z0-9]{11,30}")
_KINDS = {
    "address": ADDRESS.pattern,
    "uuid": r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    "iban": r"[A-Za-z]{2} ?[0-9][A-Za-z0-9 \u00a0\u202f]{11,54}[A-Za-z0-9]",
    "phone": r"\+[0-9][0-9 ()-]{5,23}[0-9]|\([0-9]{2,4}\) [0-9 -]{5,15}[0-9]|[0-9]{1,4}(?: [0-9]{2,4}){2,8}"
    r"|[0-9]{3}-[0-9]{3}-[0-9]{4}",
    "mask": r"\[?masked:[^:\s]+:[0-9a-f]{16}\]?",
    "tag": r"#\w[\w-]*",
    "folder": r"(?:[~.]?/)?(?:[\w-][\w.-]*+/)++",
    "here": r"\./\.?\w[\w-]*+[./]\S*",
    "name": r"[^\W\d]++(?:’[^\W\d]++)+",
}
_RESPELT = lazy_regex("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _KINDS.items()))
_CURRENCY = r"(?:US|CA?|AU?|NZ|HK|R)?\$|[€£¥₹]|USD|EUR|GBP|CHF"
_AMOUNT = lazy_regex(
    rf"(?P<sign>-?)(?P<before>{_CURRENCY})?(?P<digits>[0-9][0-9.,' \u00a0\u202f]{{0,60}}?)"
    rf"(?P<scale>(?(before)[kKM]|k)| hundred| thousand| million| billion)?(?:{_CURRENCY}|%|kg|km|[MGT]B|mins?|hrs?)?"
)
_SCALES = {None: 0, " hundred": 2, "k": 3, "K": 3, " thousand": 3, "M": 6, " million": 6, " billion": 9}
# The whole part, then the fraction. "1,200" and "1.200" each have one reading: the English one.
_NOTATIONS = [
    lazy_regex(r"(0|[1-9][0-9]*)(?:\.([0-9]+))?"),
    lazy_regex(r"([1-9][0-9]{0,2}(?:[,' \u00a0\u202f][0-9]{3})+|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})(?:\.([0-9]+))?"),
    lazy_regex(r"(0|[1-9][0-9]*|[1-9][0-9]{0,2}(?:[. \u00a0\u202f][0-9]{3})+),([0-9]{2})"),
]
_PLAIN_AMOUNT = lazy_regex(f"-?(?:{_NOTATIONS[0].pattern}|{_NOTATIONS[1].pattern})")
_EXACT = Context(prec=100)
_CODE = lazy_regex(r"[A-Za-z]{1,10}-?[0-9]{1,12}|[0-9]{1,3}[A-Fa-f]")
_SLUG = lazy_regex(r"\w[\w.-]*/\w[\w.-]*")
_IDENTIFIER_SIGN = lazy_regex(r"[.0-9](?:(?<=\.)[A-Za-z0-9]|(?<=[A-Za-z]{2}[0-9])[0-9])")
_LABEL = r"(?ai:(?:mailto|e-?mail|to|b?cc|url):|(?:iban|account|amount|id)[:=](?!.*@))"
_DRESSED = lazy_regex(rf"[#@]([\w-]+)|(.+)['’]s|{_LABEL}(.+)")
# Pasted text brings direction marks with it, and people put an emoji straight after a word.
_MARKS = "\u200e\u200f\u202a\u202c\u2066\u2068\u2069\ufeff"  # but no override, which would reverse what is shown
_ADORNED = lazy_regex(rf"[{_MARKS}]*+([!-~]++)[{_MARKS}\u2600-\u27bf\ufe0f\U0001f300-\U0001faff]*+")
# Chinese and Japanese put no space around a value. A number before one of these is part of a larger one, or of a date.
_AMID_IDEOGRAPHS = lazy_regex(
    rf"(?<![^{IDEOGRAPHS}])(?<![十百千万萬亿億点點月时時负負])[!-~]++(?![十百千万萬亿億点點年月日时時])(?![^{IDEOGRAPHS}])"
)


def canonical(word: str) -> str:
    """The one spelling shared by the ways of writing `word`. Paths, ids and mixed-case tokens keep their case."""
    if word.isalpha():
        lower = word.lower()
        return lower if word in (lower.capitalize(), lower.upper()) else word
    match (found := _RESPELT.fullmatch(word)) and found.lastgroup:
        case "address" | "uuid":
            return word.lower()
        case "iban" if _IBAN.fullmatch(compact := _SPACES.sub("", word)):
            return compact.upper()
        case "phone":
            return re.sub(r"[ ()-]", "", word)
        case "mask":
            return f"masked:{word.rstrip(']')[-16:]}"  # The kind in a mask depends on where the credential stood.
        case "tag":
            return canonical(word[1:])
        case "folder":
            return word.removeprefix("./")[:-1] if word.count("/") > 1 else word
        case "here":
            return word.removeprefix("./")
        case "name":
            return word.replace("’", "'")
    return word


def filed(value: Scalar, typed: bool) -> Iterator[Hashable]:
    """The keys under which a whole trusted value is found. It is `typed` if it stands as a person wrote it."""
    if isinstance(value, bool):
        yield ("flag", value)
    elif not isinstance(value, str):
        yield ("amount", exact_amount(value))
    else:
        yield canonical(value)
        if value.isalpha():
            return
        if _CODE.fullmatch(value):
            yield from [("typed", value)] if typed else ()
            yield from [("part", value.partition("-")[0])] if "-" in value else ()  # the project of WEB-101
        if (amount := number(value)) is not None:
            # A bare 3.10 may be a version, which the text "3.1" must not match.
            bare = amount != amount.to_integral_value() and _NOTATIONS[0].fullmatch(value)
            yield ("decimal" if bare else "amount", amount)
        elif url := Url.parse(value):
            # Leaving the scheme out is no change of address, but going from https to http is a downgrade.
            # Only a person's omission leaves the scheme open: elsewhere the model may have dropped an https.
            plain = url.scheme == "http" or (typed and not url.scheme)
            for scheme in ("", "https", "http") if plain else ("", "https"):
                yield ("url", scheme, url.site, url.page)
            yield from (("part", step) for step in re.split("[?#]", url.rest)[0].split("/") if step)
        elif _SLUG.fullmatch(value):
            yield from (("part", step) for step in value.split("/"))


def sought(value: Scalar) -> Iterator[Hashable]:
    """The keys under which a proposed value is looked for."""
    if isinstance(value, bool):
        yield ("flag", value)
    elif not isinstance(value, str):
        yield from (("amount", exact_amount(value)), ("decimal", exact_amount(value)))
    else:
        yield canonical(value)
        if _CODE.fullmatch(value) and value.isupper():
            yield ("typed", value.lower())  # People type seat 14C and WEB-101 in lower case.
        if (amount := amount_sought(value)) is not None:
            yield ("amount", amount)
        elif url := Url.parse(value):
            yield ("url", url.scheme, url.site, url.page)


def identity(value: Scalar) -> str:
    """One spelling for all the proposed values that a voucher takes to be the same."""
    if not isinstance(value, str):
        return f"{value}".lower() if isinstance(value, bool) else f"{exact_amount(value).normalize(_EXACT):f}"
    if url := Url.parse(value):
        return url.site + url.page.removesuffix("/")
    if len(parts := recipients(value)) > 1:
        return ", ".join(sorted({part.lower() for part in parts if "@" in part}))
    if (amount := amount_sought(spelt := canonical(value))) is not None:
        return f"{amount.normalize(_EXACT):f}"
    if has_cut(spelt) and iso(spelt) == spelt:
        written, gaps = split(spelt)
        return "".join(gap + canonical(word) for gap, word in zip(gaps, [*written, ""], strict=True))
    return iso(spelt)


def amount_sought(value: Scalar) -> Decimal | None:
    """The amount that a proposed value is: a number, or one written plainly as text."""
    if not isinstance(value, str):
        return exact_amount(value)
    return number(value) if _PLAIN_AMOUNT.fullmatch(value) else None


def is_grouped(value: str) -> bool:
    """Whether `value` is an account or phone number, which people write in groups of any length."""
    found = _RESPELT.fullmatch(value)
    return bool(found and (found.lastgroup == "phone" or _IBAN.fullmatch(_SPACES.sub("", value)))) or (
        value[:1] == "+" and value[1:].isdecimal()
    )


def undressed(word: str) -> Iterator[str]:
    """`word`, and the values it holds whole: `#1234`, `Bob's`, `mailto:a@b.org`, or addresses in a row of cells."""
    yield word
    if not word.isascii():
        yield after_ideographs(word)
        if (adorned := _ADORNED.fullmatch(word)) and not is_punctuation(adorned[1]):
            yield adorned[1]
    if not word.isascii() and "/" not in word and "\\" not in word:
        parts = _AMID_IDEOGRAPHS.findall(word)
        yield from (part for part in parts if ADDRESS.fullmatch(part) or number(part) or _CODE.fullmatch(part))
    if word.isalnum():
        return
    if match := _DRESSED.fullmatch(word):
        yield match[1] or match[2] or match[3]
    if "@" in word and "/" not in word:
        yield from filter(ADDRESS.fullmatch, re.split("[,;|]", word))


def identifiers(text: str) -> Iterator[str]:
    """The addresses, URLs and account numbers in `text`: the words that mean the same in any sentence."""
    if _IDENTIFIER_SIGN.search(text):
        for written in filter(_IDENTIFIER_SIGN.search, set(split(text)[0])):
            for word in undressed(written):
                if ADDRESS.fullmatch(word) or _IBAN.fullmatch(canonical(word)) or Url.parse(word):
                    yield word


def number(word: str) -> Decimal | None:
    """The amount that `word` writes, if it is one. `007` is an id, not seven."""
    if not (amount := _AMOUNT.fullmatch(word)):
        return None
    for notation in _NOTATIONS:
        if match := notation.fullmatch(amount["digits"]):
            whole = re.sub("[^0-9]", "", match[1])
            return Decimal(f"{amount['sign']}{whole}.{match[2] or 0}e{_SCALES[amount['scale']]}")
    return None


def exact_amount(value: int | float) -> Decimal:
    return Decimal(value) if isinstance(value, int) else Decimal(repr(value))
