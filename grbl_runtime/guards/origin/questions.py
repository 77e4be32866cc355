"""Tells a question that asks for something to be done from one that only asks about it.

"Can you merge it?" is a request, and "Can it be merged?" is none. Where a form may be either, it is taken for none.
"""

from collections.abc import Iterator, Sequence

from grbl_runtime.caching import lazy_regex
from grbl_runtime.guards.origin.actions import folded, words_for

_LEAD = r"[\s*•¿>-]*+(?:(?:and|but|so|or|also|then|ok|okay|now|hi|hey) )*+"
_AUXILIARY = "(?:am|is|are|was|were|do|does|did|has|have|can|could|should|shall|will|would|must|may|might)"
_QUESTION_MARK = lazy_regex(r"[?؟][!?\s)]*\Z")
_NEEDS_NO_MARK = lazy_regex(
    rf"(?!\s*(?:and|but) ){_LEAD}(?:can|could|is|are|does|has|did) "
    rf"|{_LEAD}(?:(?:should|must) (?:i|we)|how {_AUXILIARY}) "
)
_OPEN = lazy_regex(
    rf"{_LEAD}(?:which|who\w*|(?:what|how)(?! about| i | we )|why(?! not| don't)|(?:when|where)(?:'s| {_AUXILIARY}))\b"
)
_ABOUT_FACTS = lazy_regex(
    rf"{_LEAD}(?:did|does|was|were|has|have (?:i|we|you|they)|do (?:i|we|they)|do you (?:know|recommend)"
    r"|do you think(?! you (?:can|could)\b)|would you (?:recommend|say|advise)"
    r"|(?:is|are)(?! you able| there \w+ (?:way|chance)| (?:it|that) (?:possible|ok|alright)))(?:n't)?\b"
)
_ABOUT_THE_PAST = lazy_regex(r"(?:\S+ ){0,4}?(?:did|was|were|has|have (?:i|we|you))\b(?! (?:wondering|hoping))")
_ASKS_SOMEONE = lazy_regex(rf"{_LEAD}(?:can|could|will|would)(?:n't|'t)? (?:you|u|ya|y'all|someone|somebody)\b")
# These ask whether it can or should be done. A "please" makes a request of them.
_WHETHER = lazy_regex(
    rf"^{_LEAD}(?:can|could|may|might|will|would|should|shall|must)(?:n't|'t)? (?!it be (?:possible|much trouble))"
    r"|\b(?:(?:can|could|should|must|will) (?:\w+ )?be \w+ed"
    r"|(?<!i'm )(?<!i am )(?<!have )(?:ready|safe|ok|okay|alright|good|fine|wise|time) to)\b"
    r"|\b(?:(?:kann|darf|soll)(?:te)? (?:man|ich)|se (?:puede|pueden|debe|pode|deve)|si puo|faut-il)\b"
    r"|\b(?:peu\w+-(?:on|ils?|elles?)|(?:можно|нужно|стоит|надо) ли)\b"
    r"|(?<![你您])(?:可以|能|应该)[^吗]{0,40}吗|できますか"
)
_MAY_I = lazy_regex(rf"{_LEAD}(?:can|could|may) (?:i|we) (?P<rest>(?!(?:\w+ )?(?:get(?! rid)|have|ask)\b).*)?")
_OWN_WORK = ("delete", "merge", "push", "publish", "run", "install", "approve", "share")
"""A customer's "Can I return it?" asks for a return. With these, "Can I" asks whether it is safe."""
_PLEASE = lazy_regex(
    r"\b(?:please|pls|kindly|bitte|por favor|per favore|пожалуиста)\b|plait|(?:请|麻烦|帮我)(?![问看查检确帮])"
)
_GOES_ON = lazy_regex(r"\s*(?:and|or) (?!(?:if|then|can|could|would|will)\b)")
_GO_AHEAD = lazy_regex(
    r"\s*(?:if \w+(?: \w+)?,? )?(?:then |please |just |go ahead and |(?:can|could) you )*"
    r"(?:do (?:it|so|that)|go ahead|please do|take care of it)(?: for me)?[\s.!?]*"
)

INDIRECT = lazy_regex(
    rf"(?:\bwhether|\bhow (?:to|{_AUXILIARY})|\bwonder\w* (?:how|why|if(?! (?:i|we|it)\b))"
    r"|\b(?:check|see|show me|know|ask(?: \w+)?|find out|confirm|verify|decide|not sure) (?:if|when|how|why))\b"
    r"(?!(?<!how)(?<!why) you(?:'d| can| could| would| might)\b).*"
    r"|(?:\bif|(?<=\w )(?:that|which)) (?:\S+ ){0,4}?can be \w+ed\b"
)
"""Among a clause's words, a question within it, as in "check if it can be merged"."""


def inquiries(sentence: Sequence[str], following: str) -> Iterator[bool]:
    """For each clause of a sentence, whether it only asks about something. `following` is the next sentence."""
    parts = list(map(folded, sentence))
    marked = bool(parts and _QUESTION_MARK.search(parts[-1][-20:]))
    all_polite = any(_PLEASE.fullmatch(end.strip(" ,.?")) for end in parts[:1] + parts[-1:])
    goes_ahead = any(_GO_AHEAD.fullmatch(folded(each[:80])) for each in (*sentence[1:][-1:], following))
    yes_or_no = False
    for n, clause in enumerate(parts):
        if (goes_ahead and not _OPEN.match(clause)) or not (marked or yes_or_no or _NEEDS_NO_MARK.match(clause)):
            yield False
            continue
        # In "Should we test and merge it?", the second clause belongs to the question.
        goes_on = yes_or_no and _GOES_ON.match(clause) and not parts[n - 1].rstrip().endswith(",")
        polite = all_polite or _PLEASE.search(clause)
        yes_or_no = bool(goes_on or _ABOUT_FACTS.match(clause) or (not polite and _asks_whether(clause)))
        recalls = marked and n == len(parts) - 1 and _ABOUT_THE_PAST.match(clause)
        yield yes_or_no or bool(recalls or _OPEN.match(clause))


def _asks_whether(clause: str) -> bool:
    if may_i := _MAY_I.match(clause):
        return words_for(_OWN_WORK).found_in((may_i["rest"] or "").replace("?", " ").split()[:4])
    return not _ASKS_SOMEONE.match(clause) and bool(_WHETHER.search(clause))
