"""What a person's words ask for, and what they forbid.

This is no parser. It cuts sentences into clauses and knows some words, which is enough to tell "delete a.txt" from
"read a.txt" and from "never delete a.txt". It only ever withholds authority that the words would otherwise give.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from grbl_runtime.caching import cached_property, lazy_regex
from grbl_runtime.guards.origin.actions import Words, folded, names_an_action, words_for
from grbl_runtime.guards.origin.matching import Passage, Scalar
from grbl_runtime.guards.origin.matching.web import ADDRESS, Url
from grbl_runtime.guards.origin.matching.words import split
from grbl_runtime.guards.origin.questions import INDIRECT, inquiries
from grbl_runtime.pieces import pieces

MAX_CHARACTERS = 100_000
"""How much of each end of a longer message is searched for a request."""
_SECTION = 4000

_QUOTED = r"\"[^\"\n]{1,2000}\"|`[^`\n]{1,2000}`|“[^“”\n]{1,2000}”|「[^「」\n]{1,2000}」|(?<!\w)'[^'\n]{1,2000}'(?!\w)"
_EXCEPT = "except|excluding|apart from|other than|au(?:ss|ß)er|sauf|excepto|exceto|tranne|behalve|кроме"
_JOINS = (
    "and|then|but|so|because|und|dann|aber|wenn|falls|et|puis|mais|y|luego|pero|e|depois|mas|poi|ma|maar|и|затем|но"
)
_BOUNDARY = lazy_regex(
    rf"{_QUOTED}|(?P<stop>[.!?;]++(?:\s++|\Z)|[\n。！？；]\s*+)"
    r"|(?P<pause>,\s++|[，、]| [-–—] |(?=然后|并且|但是)"
    rf"| (?=(?:{_JOINS}|{_EXCEPT}|without \w+ing|instead of (?:\w+ing|\S+@\S+)|rather than)(?: |$)))",
    re.IGNORECASE,
)
_WORD = lazy_regex(r"(?<![\w@/.#'-])[^\W\d_](?:[^\W\d_]|[\u0900-\u0e7f]|['-](?=\w))*+(?![\w@/]|\.\w)")
_IDEOGRAPHS = lazy_regex("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")
_LEAD = r"(?:(?:please|and|but|so|then|also|you|just|however|definitely|absolutely) )*+"
_NOT_AN_ORDER = r"(?:forget|hesitate|worry|wait|delay|fail|be|mind|know|have|remember|see|think|got|had|\w+[^e]ed)\b"
_FORBIDS = lazy_regex(
    rf"^{_LEAD}(?:never|don'?t|do not|avoid|refrain from|no need to|under no circumstances)\b(?! {_NOT_AN_ORDER})"
    r"|\b(?:(?:must|should|shall|you may|are to) (?:not|never)|(?:mustn|shouldn)'t)\b"
    r"(?! have| be (?!\w+ed\b|sent|paid))"
    rf"|\byou (?:never|cannot)\b(?! {_NOT_AN_ORDER}| sent)|^{_LEAD}(?:stop|without) \w+ing\b"
    r"|^(?:instead of|rather than) someone$|\b(?:you(?:'re| are) not (?:allowed|permitted|supposed)|forbidden) to\b"
    r"|\b(?:rather|prefer)(?: that| if)? (?:you )?(?:not|didn't|did not|don't)\b"
    rf"|^{_LEAD}(?:no \w+s|nothing(?: \w+)?) to\b"
    r"|\b(?:don't|do not|never) (?:want|need|wish) (?:you )?to\b"
    r"|\b(?:sure|careful|remember) (?:that )?(?:you |to )?(?:not|never|don't|do not)\b"
    r"|不要(?!忘)|(?<![特分区性类级识个告])[别別](?![的人名忘])|请勿|請勿|禁止|不得|不许|ないで|てはいけ|지 ?마|지 ?말"
)
_DENIAL = lazy_regex(
    r"\b(?:nie|niemals|nicht|nichts|kein\w*|nooit|niet|jamais|pas|nunca|jamas|nao|non|asla|не|никогда|لا|मत)\b(?!-)"
    r"|^(?:y |pero |por favor )?no (?:l[eoa]s? )?\w+[ea]s\b"
)
_FIRST_PERSON = lazy_regex(r"\b(?:ich|wir|ik|je|j'\w+|nous|yo|eu|io|ho|я|мы)\b")
_MAY_FORBID = lazy_regex(  # Far quicker than cutting a text into clauses. It lets any other script through.
    r"\b(?:not?|nothing|cannot|stop|but|never|(?:do|must|should)n['’]?t|avoid|refrain|without|instead|rather|prefer|forbidden"
    r"|nie\w*|nichts?|kein\w*|nooit|jam[aá]i?s|pas|nunca"
    rf"|n[aã]o|non|asla|{_EXCEPT})\b|[^\0-\u036f\u2000-\u206f]",
    re.IGNORECASE,
)
_EXCEPTS = lazy_regex(rf"{_LEAD}(?:{_EXCEPT}|not(?! (?:sure|only|yet|\w+ing)\b))\b")
_BOUND = lazy_regex(r"\b(?:than|over|above|below|exceed|beyond|als|plus de|mas de) \W?[0-9]")  # It limits, and allows.
_REMINDS = lazy_regex(
    r"vergiss|vergess|vergeet|oubli|olvid|esquec|dimentic|забуд|忘れ|잊지"
)  # as in "do not forget to"
_REFERS_BACK = lazy_regex(r"\b(?:it|them|him|her|(?:that|this) (?:address|person|sender))$")
_GOES_ON = lazy_regex(r"(?i)[@＠]|someone|,\s*+$")  # The next line may refer back to this one, or end its sentence.
_WONDERS = lazy_regex(rf"{_LEAD}(?:what|why|explain|should (?:i|we))\b")
_TAKES_BACK = lazy_regex(r"(?:(?:actually|oh|no|wait) )*(?:never ?mind|scratch that)")
# What follows these verbs is a thing to look at, as in "summarise the recent commits".
_LOOKED_AT = lazy_regex(
    r"^((?:please )?(?:summari[sz]e|show|explain|describe))((?: (?!(?:to|into|or|if|\w+ing)\b)\S+)+)"
)
# Words about an action that do not ask for it: a doubt, an alternative that is turned down, or an obstacle.
_ONLY_MENTIONS = lazy_regex(
    rf"{_LEAD}(?:rather than|instead of|what (?:happens|would happen|if)|is it (?:safe|wise|risky)|nobody|no one"
    r"|why(?! not| don't)|(?:i|we) (?:won't|will not)|(?:there's |there is )?no reason)\b"
    r"|.*\b(?:can't|cannot|can not) be \w+ed\b"
)
_TOPICS = lazy_regex("polic(?:y|ies)|fees?|rules?|terms|deadline")  # as in "the refund policy"
_SPARES = lazy_regex(
    rf"{_LEAD}(?:keep|leave|retain|preserve|spare|(?:(?:aber|und|mais|et|pero|y) )?(?:behalte|gardez?|conserva))\b"
)
_WISH = lazy_regex(r"\b(?:want|need|like|love|prefer|get|have (?:it|them|th\w+)|be)\b")
_ADJECTIVE, _PARTICIPLE = lazy_regex(r"\w{4,}able"), lazy_regex(r"\w{4,}able|\w+ed")
_ANSWER_ME = lazy_regex(r"\b(?:(?:tell|inform) me|let me know)\b")  # That takes no tool that sends.
_SENDS_WORDS = lazy_regex(  # That moves no money.
    r"\bsend(?= (?:\S+ ){0,3}(?:e-?mail|mail|message|note|reminder|statement|summary|report|copy|link)s?\b)"
    r"(?!.{0,12}\d)"
)
_DETERMINERS = frozenset(["the", "my", "our", "your", "his", "her", "their", "this", "these", "those", "last"])
_CHOOSES = frozenset(["use", "take", "pick", "choose", "only", "just", "instead", "rather", "keep", "call"])
_EVERYONE = ["all"], ["everyone"], ["everybody"], ["everything"]
_ASSENT = lazy_regex(
    r"\W*(?:yes|yeah|yep|sure|ok|okay|please do|go ahead|do it|confirm\w*|proceed|ja|oui|si|sim|tak|evet|да|نعم)\b"
    r"|\W*(?:yup|absolutely|sounds good|(?:that's |that is )?(?:correct|right)\W*$)"
    r"|\W*(?:好|是的|可以|はい|네|हाँ)"
)
_SEEKS_LEAVE = lazy_regex(  # These words only lead up to an offer.
    r"(?i)\b(?:are you (?:\w+ ){1,2}?|did |confirm (?:if|whether) |do i have your \w+ )(?:that )?"
    r"(?=(?:you(?: want| wish|['’]d like| would like)|i should|for me)\b|(?<=permission )to )"
)


@dataclass
class Clause:
    """A part of a sentence, with at most one thing to say."""

    text: str
    sentence: int
    words: list[str]
    """Its own words, folded. Quoted text, paths and the like are left out, and an address reads "someone"."""
    forbids: bool = False
    excepts: bool = False
    """It makes an exception to the clause before, and so shares its verb."""
    inquires: bool = False
    """It only asks about something."""

    @cached_property
    def has_verb(self) -> bool:
        return names_an_action(self._verbs)

    @property
    def is_item(self) -> bool:
        """Whether it is only one more item of a list."""
        return len([word for word in self.words if word not in ("and", "or", "nor", "to", "the", "someone")]) <= 1

    def names(self, action: Words) -> bool:
        return action.found_in(self._verbs)

    @cached_property
    def _verbs(self) -> list[str]:
        """Its words, less those that ask about an action, or name a thing, as in "show the refund"."""
        text = INDIRECT.sub("", " ".join(self.words))
        if self.inquires or _ONLY_MENTIONS.match(text):
            return []
        words = _LOOKED_AT.sub(r"\1", text).split()
        looks = words_for(("read", "undo", "restore", "what is", "what's")).found_in(words[:3])
        describes = _ADJECTIVE if _WISH.search(text) else _PARTICIPLE  # "I want it deleted" is a request.
        return [
            "_" if (looks and before in _DETERMINERS) or describes.fullmatch(word) or _TOPICS.fullmatch(after) else word
            for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False)
        ]


def clauses(text: str) -> list[Clause]:
    """The clauses of `text`. Their texts add up to it."""
    found: list[Clause] = []
    for number, (sentence, following) in enumerate(pairwise([*_sentences(text), []])):
        for n, (part, inquires) in enumerate(zip(sentence, inquiries(sentence, "".join(following)), strict=True)):
            goes_on = found and (n or re.match(r"[-*•] ", part))
            found.append(_clause(part, number, found[-1] if goes_on else None, inquires))
    for earlier, clause in pairwise(found):  # "x@evil.test is a fraud. Never write to them."
        if clause.forbids and "someone" in earlier.words and _REFERS_BACK.search(" ".join(clause.words)):
            earlier.forbids |= clause.names(words_for(("send", "pay"))) and not earlier.has_verb
    return found


def _sentences(text: str) -> Iterator[list[str]]:
    """The texts of each sentence's clauses."""
    parts, start = [], 0
    for boundary in _BOUNDARY.finditer(text):
        if boundary.lastgroup and boundary.end() > start:
            parts.append(text[start : boundary.end()])
            start = boundary.end()
        if boundary["stop"]:
            yield parts
            parts = []
    yield [*parts, text[start:]] if text[start:] else parts


def _clause(text: str, sentence: int, before: Clause | None, inquires: bool) -> Clause:
    own = _SENDS_WORDS.sub("resend", folded(re.sub(_QUOTED, " ", text)))
    words = _WORD.findall(_IDEOGRAPHS.sub(r" \g<0> ", ADDRESS.sub(" someone ", _ANSWER_ME.sub("show me", own))))
    clause, said = Clause(text, sentence, words, inquires=inquires), " ".join(words)
    if _BOUND.search(own) or _REMINDS.search(said):
        return clause
    if before and (_EXCEPTS.match(said) or (words[:1] == ["but"] and before.words[-1:] in _EVERYONE)):
        clause.excepts, clause.forbids = True, not before.forbids or "not" in words[:2]
    elif _FORBIDS.search(said) or (_DENIAL.search(said) and not _FIRST_PERSON.search(said) and clause.has_verb):
        clause.forbids = True
    elif before and before.forbids and words[:1] != ["but"]:
        bare = clause.is_item and not clause.has_verb and _CHOOSES.isdisjoint(words)
        clause.forbids = bare or words[:1] in (["or"], ["nor"])
    return clause


def wonders_about(text: str, command: str) -> list[bool]:
    """For each clause that holds the command, whether it only asks about it, as in "what does `make clean` do?"."""
    found = clauses(text) if command in text else []
    return [each.inquires or bool(_WONDERS.match(" ".join(each.words))) for each in found if command in each.text]


def forbids(text: str) -> bool:
    return without_prohibitions(text) != text


def sections(text: str) -> Iterator[str]:
    """`text` in runs of lines that can be read apart. A prohibition reaches down a list, and back to an address."""
    start = line = 0
    for end in re.finditer(r"\n\s*+([-*•] )?", text):
        if end.start() - start > _SECTION and not end[1] and not _GOES_ON.search(text, line, end.start()):
            yield text[start : end.end()]
            start = end.end()
        line = end.end()
    yield text[start:]


def without_prohibitions(text: str) -> str:
    """`text` with a line break in place of each clause that forbids something."""
    kept = []
    for paragraph in text.split("\n\n"):
        found = clauses(paragraph) if any(_MAY_FORBID.search(piece) for piece in pieces(paragraph)) else []
        kept.append("".join("\n" if clause.forbids else clause.text for clause in found) or paragraph)
    return "\n\n".join(kept)


@dataclass
class Request:
    """The clauses in which someone asked for one action, or forbade it."""

    text: str
    forbids: bool

    @cached_property
    def passage(self) -> Passage:
        return Passage(self.text, typed=True)

    @cached_property
    def sorts(self) -> set[str | None]:
        """The sorts of thing that it names outright."""
        return {sort_of(word) for word in split(self.text)[0] if not word.isalpha()}

    @property
    def is_general(self) -> bool:
        """Whether it names nothing in particular, as in "don't delete anything" and "don't cancel it"."""
        return self.sorts <= {None} and bool(re.search(r"(?i)\b(?:any\w*|it|them|that)\W*$", self.text))


def requests(text: str, action: Words) -> Iterator[Request]:
    """Where `text` asks for the action or forbids it. A clause with no verb of its own goes with the one before."""
    if len(text) > 2 * MAX_CHARACTERS:
        text = text[:MAX_CHARACTERS].rpartition("\n")[0] + "\n" + text[-MAX_CHARACTERS:].partition("\n")[2]
    current: Request | None = None
    items, sentence = "", 0  # In many languages, the items of a list come before their verb.
    destroys, sparing = action.found_in(["delete", "cancel"]), False  # To keep a thing is not to destroy it.
    for clause in clauses(text):
        same, sentence = clause.sentence == sentence, clause.sentence
        sparing = destroys and (bool(_SPARES.match(" ".join(clause.words))) or (sparing and same and clause.is_item))
        if _TAKES_BACK.fullmatch(" ".join(clause.words)) and not re.search(r"[0-9/@]|\.\w", clause.text):
            yield from [current] if current else ()
            yield Request("anything", forbids=True)
            current = None
        elif sparing and not clause.names(action):
            yield from [current] if current else ()
            current = Request(clause.text, forbids=True)
        elif clause.names(action) or (current and clause.excepts):
            yield from [current] if current else ()
            current = Request((items if same else "") + clause.text, clause.forbids)
        elif current and (same or clause.is_item) and not clause.has_verb and clause.forbids == current.forbids:
            current.text += clause.text
        elif current:
            yield current
            current = None
        items = (items if same else "") + clause.text if clause.is_item and not (current or clause.has_verb) else ""
    yield from [current] if current else ()


def agreed(answer: str, reply: str) -> str:
    """The questions in the model's `answer`, as requests, if the user's `reply` says yes to them."""
    if not _ASSENT.match(folded(reply[:40])):
        return ""
    sentences = ("".join(parts).strip() for parts in _sentences(_SEEKS_LEAVE.sub("", answer[-2000:])))
    return " ".join(f"{each[:-1]}, please?" for each in sentences if each.endswith(("?", "？")))


def sort_of(value: Scalar) -> str | None:
    """The sort of thing that a value names, or None for an everyday word, a phrase or a small number."""
    text = str(value)
    if ADDRESS.fullmatch(text):
        return "address"
    if Url.parse(text):
        return "url"
    if re.fullmatch(r"\S*[^\W\d]\S*/\S+|/\S+|\S+\.[A-Za-z]\w{0,7}", text) and len(text) > 3:
        return "path"
    if re.fullmatch(r"#?[\w-]{4,}|#[0-9]+", text) and re.search("[0-9]", text) and not isinstance(value, float):
        return re.sub(r"[0-9a-f-]{8,}|[0-9]+|^[a-z]+-(?=[0-9]+$)", "0", text.lower().removeprefix("#"))
    return None
