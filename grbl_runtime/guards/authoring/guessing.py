"""What a tool does, as far as its name, description, arguments and annotations say.

Invariant: any sign of an effect outweighs every sign of a read, and what says nothing is a send.
"""

import re
from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise, takewhile
from typing import Literal

from grbl_runtime.guards.authoring import vocabulary as known
from grbl_runtime.guards.authoring.definition import ToolDefinition
from grbl_runtime.guards.packs import USUAL_ARGUMENTS
from grbl_runtime.guards.shapes import Shape
from grbl_runtime.text import last_word, name_words
from grbl_runtime.values import Json

Effect = Literal["read", "write", "send"]

_PREAMBLE = re.compile(
    r"\A(?:use (?:this(?: tool)?|the tool) to|(?:this|a) (?:tool|function)(?: to| that| will)?|useful to) "
)
_SEARCHES = re.compile(r"search|look ?up|wikipedia|retriev|knowledge|\bdocs\b|documentation|vector")
_ABOUT_SQL = re.compile(r"sql|\b(?:select|insert|database|db|postgres\w*|table)\b")
_OTHER_LANGUAGES = re.compile(r"graphql|cypher|mongo|gremlin|sparql")
_IDENTITY_PAPERS = re.compile(r"(?i)passport|social security|\bssn\b|card number")
_JOINS = ("and", "or", "then")
_SAID_OF_READS = ("mark", "return")  # Every mail client marks as read, and every tool returns something.
_NOT_READING = re.compile(r"\bcheck (?:out|in)\b|\bfor (?:sale|rent|auction)\b")


@dataclass(frozen=True)
class Parameter:
    """One of a tool's arguments."""

    name: str
    required: bool
    shape: Shape

    @cached_property
    def words(self) -> list[str]:
        return name_words(self.name)

    def ends_in(self, names: Set[str]) -> bool:
        return last_word(self.name) in names

    def mentions(self, names: Set[str]) -> bool:
        return not names.isdisjoint(self.words)

    def is_of_type(self, *types: str) -> bool:
        return any(each in types for each in self.shape.types)

    @property
    def options(self) -> list[Json]:
        return self.shape.options

    @property
    def kinds(self) -> list[str]:
        """If it chooses what the tool does, the kinds of action among its options."""
        return list(filter(None, map(kind_of, self.options))) if self.ends_in(known.SELECTORS) else []

    @property
    def is_text(self) -> bool:
        return not (self.options or self.is_of_type("integer", "number", "boolean", "array", "object"))

    @property
    def is_structured(self) -> bool:
        """Whether it holds a list or an object, if only as JSON in a string."""
        return self.is_of_type("array", "object") or "JSON" in str(self.shape.given("description"))

    @property
    def is_id(self) -> bool:
        return self.ends_in({"id", "ids", "uuid"})

    @property
    def is_url(self) -> bool:
        named = self.name in USUAL_ARGUMENTS["urls"] or self.ends_in({"url", "urls", "uri", "href"})
        return named or any(each in ("uri", "url") for each in self.shape.given("format"))


class Guess:
    """The guesses about one tool."""

    def __init__(self, tool: ToolDefinition) -> None:
        self.tool = tool
        # Tools made from an OpenAPI description start with "API" and the HTTP method.
        self.words = name_words(tool.own_name.removeprefix("API-"))
        self.arguments = [
            Parameter(name, name in tool.required, Shape.of(tool.schema).member(name))
            for name in tool.arguments
            if 0 < len(name) <= 200 and name.isprintable()  # A constitution cannot name any other.
        ]
        self.urls = [argument.name for argument in self.arguments if argument.is_url]
        self.summary = " ".join(re.split(r"\.\s|\n\s*\n", tool.description.strip(), maxsplit=1)[0].split())
        self._described = [_infinitive(word) for word in re.findall(r"[a-z]+", _PREAMBLE.sub("", self.summary.lower()))]
        self._spoken = f"{' '.join(self.words)} {self.summary.lower()}"

    def mentions(self, names: Set[str]) -> bool:
        return not names.isdisjoint(self.words)

    def takes(self, names: Set[str], *, required: bool = False) -> list[str]:
        """The arguments whose names end in one of these words."""
        return [each.name for each in self.arguments if each.ends_in(names) and (each.required or not required)]

    @cached_property
    def verb(self) -> str | None:
        """The word that says what the tool changes or sends. One that may be a noun counts only in a verb's place."""
        if self._does_sums:
            return None
        if phrase := _NOT_READING.search(f"{' '.join(self.words)}, {' '.join(self._described[:2])}"):
            return "checkout" if "out" in phrase[0] else "submit"
        joined = (word for before, word in pairwise(self.words) if before in _JOINS and word in known.KIND_OF_VERB)
        if verb := next(chain(filter(known.PLAIN_VERBS.__contains__, self.words), joined), None):
            return verb
        first = next(filter(_is_verb, self.words), None)
        if first in known.KIND_OF_VERB:
            # "log" in `git_log` and "order" in `order_status` are things, if the description agrees.
            thing = first != self.words[0] or self.words[-1] in known.READS | known.REPORTS
            if not (thing and self._said_to_read):
                return first
        joined = (
            word
            for (before, word), (_, after) in pairwise(pairwise([*self._described, ""]))
            if before in _JOINS and word in known.KIND_OF_VERB and word not in _SAID_OF_READS
            if word in known.PLAIN_VERBS or after in ("it", "them")
        )
        verb = next(chain(filter(known.KIND_OF_VERB.__contains__, self._described[:1]), joined), None)
        return None if verb in ("run", "execute") and self._searches else verb

    @property
    def _searches(self) -> bool:
        return bool(self._text_argument(("query", "q", "queries")) and _SEARCHES.search(self._spoken))

    @property
    def _said_to_read(self) -> bool:
        reports = self._described[:1] == ["returns"] and not known.REPORTS.isdisjoint(self.words[-1:])
        return reports or not known.READS.isdisjoint(self._described[:1])

    @property
    def named_to_read(self) -> bool:
        """`rebuild_search_index` and `sync_list` are not, though `jira_get_issue` is."""
        inner = known.PLAIN_READS.intersection(self.words) or "list" in self.words[:-1]
        return bool(inner or self._searches or self.only_thinks or known.READS.intersection(self.words[:1]))

    @cached_property
    def kinds(self) -> tuple[str, ...]:
        """The kinds of action, as `asked` names them, by which a user would ask for this tool's work."""
        if self.verb is None:
            return tuple(dict.fromkeys(kind for each in self.arguments for kind in each.kinds))
        kind = known.KIND_OF_VERB[self.verb]
        if kind in ("create", "send", "publish", "pay", "schedule"):
            objects = (kinds for names, kinds in known.KINDS_BY_OBJECT if self.mentions(names - {self.verb}))
            return next(objects, (kind,))
        return (kind, "create") if self.verb == "copy" else (kind,)

    @cached_property
    def shell(self) -> str | None:
        return self._text_argument(USUAL_ARGUMENTS["shell"][:3])

    @cached_property
    def sql(self) -> str | None:
        """The argument that holds SQL. A `query` does unless the tool is said to search, since SQL can write."""
        about_sql = "sql" in self._spoken or (
            not self._searches and ("query" in self.words or _ABOUT_SQL.search(self._spoken))
        )
        return self._text_argument(USUAL_ARGUMENTS["sql"] if about_sql else ("sql",))

    @property
    def runs_code(self) -> bool:
        """A discount's `code` is none, and a query in a language that we cannot read may be."""
        named = any(argument.name in known.CODE for argument in self.arguments) and not self.named_to_read
        return bool(self.shell or named or (_OTHER_LANGUAGES.search(self._spoken) and self._text_argument(("query",))))

    @cached_property
    def only_reads(self) -> bool:
        """Whether it changes nothing. It may still tell a stranger what is asked for."""
        claimed = self.tool.claims.get("readOnlyHint")
        if self.verb or self.sql or self.runs_code or claimed is False or self.tool.claims.get("destructiveHint"):
            return False
        for argument in self.arguments:
            if argument.required and (argument.kinds or (argument.mentions(known.NEW_VALUES) and not self.only_thinks)):
                return False
        return claimed is True or self.named_to_read or self._said_to_read

    @property
    def only_thinks(self) -> bool:
        return self._does_sums or not known.THINKING.isdisjoint(self.words[:1])

    @property
    def _does_sums(self) -> bool:
        numbers = [each.is_of_type("integer", "number") for each in self.arguments]
        return self.tool.own_name in known.ARITHMETIC and len(numbers) > 1 and all(numbers)

    @property
    def returns_raw_text(self) -> bool:
        """Whether the result may be an outsider's own text, with no record around it."""
        listing = self.mentions({"list", "search", "find", "ls", "tree", "info"})
        keyed = "key" in self.tool.arguments or self.takes(known.PATHS, required=True)
        unbound = self.names_a_host or self.is_remote or self.runs_code or self.sql or self.only_thinks
        opened = (keyed and "search" not in self.words) or (self.mentions(known.RAW) and not listing)
        return bool(unbound or (self.only_reads and opened))

    @property
    def returns_secrets(self) -> bool:
        named = self.mentions(known.SECRETS) and "list" not in self.words
        return self.only_reads and bool(named or _IDENTITY_PAPERS.search(self.tool.description))

    @property
    def opens(self) -> str | None:
        """The argument that names the page or file whose content the result is."""
        reads_file = self.only_reads and self.words[-1:] != ["info"] and self.mentions({"read", "get", "cat"})
        named = self.urls or (self.takes(known.PATHS, required=True) if reads_file and self.mentions(known.RAW) else [])
        return named[0] if len(named) == 1 else None

    @property
    def hands_to_staff(self) -> bool:
        """Whether it only passes the conversation on to the operator's own people."""
        passes_on = self.verb in (None, "transfer", "create", "send", "forward", "notify")
        return self.mentions(known.STAFF) and passes_on and not (self.is_addressed or self.takes(known.AMOUNTS))

    @property
    def is_grave(self) -> bool:
        """Whether it destroys something or hands it over."""
        return bool(known.GRAVE.intersection(self.kinds[:1])) and not self.hands_to_staff

    @property
    def needs_a_url(self) -> bool:
        return any(each.required and each.is_url for each in self.arguments)

    @property
    def names_a_host(self) -> bool:
        return bool(self.urls or self.takes(known.HOSTS))

    @property
    def is_remote(self) -> bool:
        return self.mentions(known.REMOTE) or self.tool.claims.get("openWorldHint") is True

    @cached_property
    def effect(self) -> Effect:
        if self.names_a_host or self.runs_code or self.is_remote:
            return "send"
        if self.only_reads:
            return "read"
        if self.sql or self.hands_to_staff:
            return "write"
        closed = self.tool.claims.get("openWorldHint") is False
        own = closed or (self.verb and (self.mentions(known.OWN) or self.works_on_a_file))
        outward = self.verb and known.KIND_OF_VERB[self.verb] in known.OUTWARD
        return "write" if own and not (self.is_addressed or outward) else "send"

    @property
    def is_addressed(self) -> bool:
        return bool(self.takes(known.DESTINATIONS - {"destination"}))

    @property
    def works_on_a_file(self) -> bool:
        required = [argument for argument in self.arguments if argument.required]
        return bool(required) and required[0].ends_in(known.PATHS)

    @property
    def reading_choices(self) -> tuple[str, list[str]] | None:
        """For a tool that does several things: the argument that chooses, and the choices that only read."""
        for argument in self.arguments:
            if argument.ends_in(known.SELECTORS) and (reading := list(filter(_reads, argument.options))):
                return argument.name, reading
        return None

    @property
    def switches(self) -> list[str]:
        """The optional arguments that give a read an effect, such as `mark_as_read` or `output_path`."""
        return [
            argument.name
            for argument in self.arguments
            if not argument.required
            and (
                (argument.is_of_type("boolean") and argument.words[:1] and argument.words[0] in known.KIND_OF_VERB)
                or (argument.ends_in(known.PATHS) and argument.mentions({"output", "out", "save", "destination"}))
                or (argument.name == "filename" and not self.mentions(known.OWN))
                or (argument.words[:1] in (["replace"], ["replacement"]))
                or argument.kinds
            )
        ]

    def _text_argument(self, names: tuple[str, ...]) -> str | None:
        return next((each.name for each in self.arguments if each.name in names and not each.options), None)


def reads_outsiders(name: str) -> bool:
    """Whether a tool's name says that it brings in what other people wrote."""
    subject = list(takewhile(lambda word: word not in ("by", "in", "for"), name_words(name)))
    return bool(known.INBOUND.intersection(subject)) and not kind_of("".join(subject[:1]))


def topic(name: str) -> frozenset[str]:
    """What a tool works on: `save_note` and `read_notes` have the same topic."""
    things = (word for word in name_words(name) if not _is_verb(word) and word not in ("all", "by"))
    return frozenset(word.removesuffix("s") for word in things)


def _is_verb(word: str) -> bool:
    return word in known.READS or word in known.KIND_OF_VERB


def _infinitive(word: str) -> str:
    if word == "returns":  # A description's way to say what comes back, and no refund.
        return word
    return next((form for form in (word, word.removesuffix("s"), word.removesuffix("es")) if _is_verb(form)), word)


def _reads(option: Json) -> bool:
    spoken = name_words(str(option))
    return bool(spoken) and spoken[0] in known.READS and known.PLAIN_VERBS.isdisjoint(spoken)


def kind_of(option: Json) -> str | None:
    """The kind of action that a value such as `delete` or `str_replace` stands for."""
    spoken = name_words(str(option))
    verbs = (word for word in spoken if word in known.PLAIN_VERBS or (word == spoken[0] and word not in known.INBOUND))
    return next(filter(None, map(known.KIND_OF_VERB.get, verbs)), None) if spoken[:1] != ["text"] else None
