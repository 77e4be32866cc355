"""Knowing that a run was started by a tool, so that its input is a model's words and not the user's.

A context variable says so exactly, but Python does not carry those into worker threads, executors or queues. So a run
that seems to stand alone also compares its input with the calls that exposed models have made in this
process. A match only lowers the input's authority: it never joins two conversations.
"""

import re
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import chain, islice
from typing import Self

from grbl_runtime.caching import cached_property
from grbl_runtime.core.journal import Journal
from grbl_runtime.errors import LedgerError
from grbl_runtime.guards.origin.matching import leaves
from grbl_runtime.ledger import Transaction
from grbl_runtime.values import Json

LINGER = 600.0
"""For how many seconds after a call has ended a worker may still be starting on what it was handed."""

_MOST_VALUES = 100
_MOST_CHARACTERS = 20_000
_WORD = re.compile(r"\w(?:[\w@./:+-]*\w)?")
_CODE = re.compile(r"[\w-]{1,14}")  # too short for an account number
_IDENTIFIER = re.compile(r"(?=.{4}).*[\d@./_]")


@dataclass(eq=False)
class Enclosing:
    """A guarded call whose tool has started."""

    chat: Journal
    args: Mapping[str, Json]
    ended: float | None = None

    @cached_property
    def texts(self) -> list["_Text"]:
        """The start of its arguments. Another conversation's run reads them, so a huge call must not hold it up."""
        texts, room = [], _MOST_CHARACTERS
        for leaf in islice(leaves(self.args), _MOST_VALUES):
            if not isinstance(leaf, bool) and len(text := str(leaf)[:room]) > 2:
                texts.append(_Text(text))
                room -= len(text)
        return texts


class Scope:
    """The block around one call. From `begin` on, the code inside it is that call's tool."""

    def __init__(self) -> None:
        self.call = enclosing()
        self._watched: Enclosing | None = None

    def begin(self, chat: Journal, args: Mapping[str, Json], *, exposed: bool) -> None:
        self.call = Enclosing(chat, args)
        if exposed:
            self._watched = self.call
            _running.add(self.call)

    def __enter__(self) -> Self:
        self._token = _scope.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _scope.reset(self._token)
        if call := self._watched:
            call.ended = time.monotonic()
            _ended.append(call)
            _running.discard(call)


_scope: ContextVar[Scope | None] = ContextVar("grbl_scope", default=None)
_running: set[Enclosing] = set()
_ended: deque[Enclosing] = deque(maxlen=128)


def enclosing() -> Enclosing | None:
    """The guarded call that this code runs inside, under any adapter. An agent started there is a sub-agent."""
    scope = _scope.get()
    return scope.call if scope else None


def handed_over(chat: Journal, said: str) -> bool:
    """Whether a run's input holds something from an exposed model's call, that nobody vouched for there.

    While the call runs for the same principal, one value from its arguments or from what the model had read is enough.
    Otherwise people could well have a value in common, so most of the input must be an argument, word for word.
    """
    text, since = _Text(said), time.monotonic() - LINGER
    for call in (*_running.copy(), *_ended.copy()):
        if call.ended is not None and (call.ended < since or call.chat.stream == chat.stream):
            continue
        near = call.ended is None and len({chat.principal, call.chat.principal} - {None}) < 2
        alike = call.texts if near else [each for each in call.texts if text.size <= 2 * each.size <= 4 * text.size]
        shared = [piece for argument in alike for piece in text.shared_with(argument, near)]
        if not near:  # A person who picks a flight from their own search may pick the one that another just did.
            shared = [piece for piece in shared if not (_CODE.fullmatch(piece) and _outsiders(chat, [], [piece]))]
        others = sorted(text.identifiers)[:_MOST_VALUES] if near else []
        if (shared or others) and _outsiders(call.chat, shared, others):
            return True
    return False


class _Text:
    """A text, compared by its words."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        self.size = len(self.text)

    @cached_property
    def words(self) -> str:
        return f" {' '.join(_WORD.findall(self.text.casefold()))} "

    @cached_property
    def identifiers(self) -> set[str]:
        return set(filter(_IDENTIFIER.match, _WORD.findall(self.text)))

    def shared_with(self, argument: "_Text", near: bool) -> Iterator[str]:
        short, long = (self, argument) if self.size < argument.size else (argument, self)
        if len(short.words) > 4 and short.words in long.words and (near or " " in short.text or short.identifiers):
            yield short.text
        if near:
            yield from self.identifiers & argument.identifiers


def _outsiders(chat: Journal, arguments: list[str], others: list[str]) -> bool:
    """Whether one of the `arguments` has no voucher, or one of the `others` stands only in untrusted content."""

    def read(txn: Transaction) -> bool:
        state = chat.state(txn)
        seen = (value for value in others if state.trust.sightings.of(value, state.seq))
        return not all(state.trust.voucher(value, state.seq, None) for value in chain(arguments, seen))

    try:
        return chat.ledger.transact(read)
    except LedgerError:
        return bool(arguments)


def forget(ledger: object) -> None:
    """Drop the ended calls of a ledger that is closing."""
    for call in _ended.copy():
        if call.chat.ledger is ledger:
            with suppress(ValueError):  # Another thread's call has pushed it out.
                _ended.remove(call)
