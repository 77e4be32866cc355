"""Credentials in text that the words around them give away: settings, source code, headers, links and commands."""

import re
import string
from collections.abc import Iterator
from typing import Any

from grbl_runtime.caching import lazy_regex
from grbl_runtime.guards.secrets.names import (
    HINT,
    TELLING,
    Suspicion,
    is_credential,
    is_placeholder,
    is_plain,
    suspicion,
)
from grbl_runtime.guards.secrets.spans import START, Detector, Ranges, only
from grbl_runtime.text import name_words

_REACH = 4096
"""How far past a name its value is looked for. This keeps the search linear."""

_IN_NAMES = string.ascii_letters + string.digits + "_.-"
_NAME = rf"""({TELLING}[\w.-]{{0,40}})(?:["'`\\\]* \t]*[:=<>,?|{{\t]|\\t|\\?["']?(?:\s|\\n)+(?i:value|name|id)|\])"""
_VALUE = r"""(?:(?:Secret\w*\()?[bru]?"(?:"")?(?P<double>(?:[^"\\\n]|\\.)++)"|\\"(?P<escaped>[^"\\\n]++)\\"
    |(?:Secret\w*\()?[bru]?'(?:'')?(?P<single>[^'\n]++)'
    |(?P<bare>[^\s"'\\,;&=:<>|{\[(`][^\s"'\\,;&<`]*+))"""
_GAP = r"(?:[ \t]|\\t){0,40}+"
_CLOSE = r"""(?:\\?["'`]\]?|\*\*)?"""
_GIVES = rf"""{_CLOSE}{_GAP}(?:(?::[ ]?[\w.\[\]| ]{{1,30}}?[ ])?=(?![=~])>?|[:?]=|:(?:\*\*|[ ]!!str)?){_GAP}`?"""
_LINE = r"(?:\r?\n|\\n)"

# What may stand between a name and its value, and how much the name can then say.
_FORMS = [
    (lazy_regex(form, re.VERBOSE), at_most)
    for form, at_most in (
        # name: DB_PASSWORD, value: ...     <add key="Password" value="..."/>
        (
            rf"""{_CLOSE}(?:[\s,]|\\n){{1,80}}+\\?["']?[A-Za-z]{{0,12}}?(?i:value)\\?["']?{_GAP}[:=]{_GAP}{_VALUE}""",
            Suspicion.SURE,
        ),
        # <input type="password" name="p" value="...">
        (rf"""["'](?:[ ][\w-]+="[^"\n]*"){{1,4}}?[ ]value={_VALUE}""", Suspicion.SURE),
        # password: |, and the value on the next line
        (rf""":[ ][|>][-+]?{_LINE}[ ]++(?P<double>[^\s\\]++)(?={_LINE}|\Z)""", Suspicion.SURE),
        (_GIVES + _VALUE, Suspicion.SURE),
        # <password>...</password>     <entry key="password">...</entry>     <key>password</key><string>...</string>
        (r"""(?:|</(?:key|name)>(?:\s|\\n){0,80}+<(?:string|value))>(?P<double>[^<\n]++)</""", Suspicion.SURE),
        (r"""["']>(?P<double>[^<\s]++)</(?:entry|property|param|setting|string|item)""", Suspicion.SURE),
        # A row of a table: | password | ... |
        (r"""(?:[ ]++\|[ ]++|\t)(?P<double>[^\s|,;]++)(?=(?:[ ]++\|)?[ ]*+(?:\r?\n|\Z))""", Suspicion.FAINT),
        # setenv("API_KEY", "...")
        (rf"""\\?["'],{_GAP}(?=\\?["']){_VALUE}(?=[ ]*[)\]])""", Suspicion.LIKELY),
    )
]
# Braces, a block of Terraform, or a section of an INI file.
_OPENS_MEMBERS = lazy_regex(
    rf"""(?:{_GIVES}(?:\{{|dict\()|"[ ]\{{|\](?={_LINE}))(?P<members>(?:(?!\n\[)[^{{}}]){{0,1000}})""", re.VERBOSE
)
_OPENS_LIST = lazy_regex(
    rf"""{_GIVES}(?:[\[(](?P<quoted>(?:[\s,]*+["'][^"'\n]*+["'])++)
    |(?P<dashed>(?:\r?\n[ ]*+-[ ][^\s:]++(?=\r?\n|\Z))++))""",
    re.VERBOSE,
)
_ITEM = lazy_regex(r"""[^\s"',-][^\s"']*+""")
_OPENS_BLOCK = lazy_regex(rf"""["']?:[ ]*(?P<members>(?P<indent>{_LINE}[ ]++).*+(?:(?P=indent).*+){{0,20}})""")
_MEMBER = lazy_regex(rf"(?<![\w.-])(?P<name>[\w.-]++){_GIVES}{_VALUE}", re.VERBOSE)
_ENDS_SETTING = lazy_regex(r"""[\s"'\\]""")
_TYPES = frozenset(["string", "bytes", "bool", "boolean", "number", "object", "undefined", "required", "optional"])
_TECHNICAL = lazy_regex(r"(?i:oauth|sha|md|base|utf|[hre]s|argon|pbkdf)\d{1,3}|[Tt]est[A-Z_]\w*[A-Za-z]\w*")
_VARIABLE = lazy_regex(r"[a-z]+(?:_[a-z]+)+")
_ENDS_ENTRY = lazy_regex(r"""[\r\n;&"']|\\[nr]|[ ]+\#|\Z""")
_EXPRESSION = lazy_regex(
    r"//|/\^|\w{1,3}[-+*]\d\b|[-+*!~@]*+[\w$.?#]*+(?:[(\[]|::|->)|[\w$]+\?[\w$]+:|[-+*!@]*+[A-Za-z_$][\w$]*+(?:\??\.[A-Za-z_$#][\w$]*+)+!?\Z"
)


def _named(match: Any) -> Iterator[tuple[int, int]]:
    """Read the whole name around a telling word, and then the value or the members that it is given."""
    text, (start, end) = match.string, match.span(1)
    start -= _run_before(text, start, _IN_NAMES)
    start += text[start - 1 : start] == "\\"  # The n of an escaped line end.
    name = text[start:end]
    if not (suspected := suspicion(name)) or text.endswith("[masked:", 0, start):
        return
    for form, at_most in _FORMS:
        if given := form.match(text, end, end + _REACH):
            yield from _value(given, name, min(suspected, at_most))
            return
    if listed := _OPENS_LIST.match(text, end, end + _REACH):
        items = _ITEM.finditer(text, *listed.span(listed.lastgroup or 0))
        yield from (item.span() for item in items if is_credential(item[0], name, Suspicion.FAINT))
        return
    block = _OPENS_BLOCK.match(text, end, end + _REACH)
    if block and block["indent"].count(" ") <= _run_before(text, start, " -"):
        block = None
    if opened := block or _OPENS_MEMBERS.match(text, end, end + _REACH):
        for member in _MEMBER.finditer(text, *opened.span("members")):
            yield from _value(member, member["name"], min(suspicion(member["name"], suspected), Suspicion.LIKELY))


def _named_afterwards(match: Any) -> Ranges:
    return [match.span(1)] if is_credential(match[1], match[2], suspicion(match[2])) else []


def _run_before(text: str, position: int, characters: str) -> int:
    before = text[max(0, position - 60) : position]
    return len(before) - len(before.rstrip(characters))


def _value(given: re.Match[str], name: str, suspected: Suspicion) -> Ranges:
    """Where the value stands, if it is a credential and not a word about one or a piece of program."""
    text, group = given.string, given.lastgroup or ""
    start, end = given.span(group)
    setting = name.isupper() and text[start - 1] == "=" and text[start - 2] != " "
    if group == "bare" and setting:  # In NAME=value, as in an environment file, only a space ends the value.
        end += len(_ENDS_SETTING.split(text[end : end + 200], maxsplit=1)[0])
    elif group == "bare":
        end = start + len(text[start:end].rstrip(")]}:."))
    value = text[start : min(end, start + 200)]
    if len(value) < 4 or (group == "bare" and _EXPRESSION.match(value)):
        return []
    if group == "bare" and not setting and (_VARIABLE.fullmatch(value) or _TECHNICAL.fullmatch(value)):
        return []
    if is_plain(value):
        parts, numbered = name_words(value), value[-1].isdigit()
        if len(parts) > 1 and not numbered and suspicion(value):  # Another name, such as "X-Auth-Token".
            return []
        if group == "bare" and not setting:
            variable = "_" in value or any(map(suspicion, parts)) or value in _TYPES
            # `password: swordfish` ends there. `password = chosen` and `Password: Please choose one` are no entries.
            entry = _ENDS_ENTRY.match(text, end) and value.islower() and text[start - 2 : start] != "= "
            if variable or not (numbered or entry):
                return []
    return [(start, end)] if is_credential(value, name, suspected) else []


def _is_key(value: str) -> bool:
    return not is_placeholder(value) and not (is_plain(value.rstrip(".")) and not re.search(r"\d", value))


def _is_literal(value: str) -> bool:
    return not is_placeholder(value) and value.lower() not in ("pass", "password", "passwd", "pwd", "token", "secret")


_SCHEME = r"(?i:bearer|basic|authorization: [a-z]+) +"
_SAYS = (
    r"(?i:(?:pass(?:word|phrase|code)|api key) (?:is|to):? +|--[a-z-]*(?:password|token|api-key|secret) +"
    r"|login \S+\s+password +|(?:(?-i:ENV)|set) \w*(?:password|token|secret|(?:api|access)_key) +"
    r"|requirepass +|password for \S+: +)"
)
_SQL = r"(?:IDENTIFIED BY|(?i:user \S+ identified by|(?:with|encrypted|login|(?:role|user) \S+) password)) +'"
_OPTIONS = r" (?:[^\n|;&]* )?"
_CLIENT = rf"(?:(?:mysql\w*|mariadb){_OPTIONS}-p|(?:sshpass |docker login{_OPTIONS})-p ?|redis-cli{_OPTIONS}-a )"
_VALUE_FIRST = (
    rf"""(?i:value)["']?: *["']?([^\s"',]+)["']?[\s,]+["']?(?i:name|key)["']?: *["']?([\w.-]*{TELLING}[\w.-]*)"""
)

# Where two detectors find the same text, the earlier one names it.
GUESSES = (
    Detector(
        "url_password", r"""://[^\s:/@"]*:([^\s/"]+|[\w+/=]{16,})@""", only(_is_literal), r"""://[^/@"]*:[^ "]+@"""
    ),
    Detector("authorization", rf"{START}{_SCHEME}([\w.~+/-]{{8,}}=*)", only(_is_key), rf"{_SCHEME}[\w.~+/-]{{8}}"),
    Detector("authorization", r"""(?i:cookie): *([\w.-]+=[^\r\n"'\\]{8,})""", hint="(?i:cookie):"),
    Detector("password", r"""curl [^\n|;&]*?(?:-u|--user) +["']?[^\s:]+:([^\s"']+)""", only(_is_literal), "curl "),
    Detector(
        "password", rf"""{_CLIENT}["']?([^\s"']{{4,}})""", only(_is_key), "mysql|mariadb|sshpass|docker login|redis-cli"
    ),
    Detector("password", _NAME, _named, HINT),
    Detector("password", _VALUE_FIRST, _named_afterwards, HINT),
    Detector("password", rf"""{_SAYS}["']?([^\s"']{{3,}}[^\s"'.,;])""", only(_is_key), HINT),
    Detector("password", rf"{_SQL}([^'\n]+)'", only(_is_literal), _SQL),
)
