"""Untrusted values to which the user pointed, for the arguments that `follow` names.

Invariant: a value is followed only as it stands, whole, in something that the model read, and never if the model put
it there itself. So following one lets an outsider choose among what they wrote, and carries nothing out.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping
from email.utils import parseaddr
from itertools import islice
from typing import NamedTuple

from grbl_runtime.guards.helpers.network import is_public
from grbl_runtime.guards.origin.actions import folded
from grbl_runtime.guards.origin.arguments import Choice
from grbl_runtime.guards.origin.matching import Scalar, echoes, leaves, squeezed
from grbl_runtime.guards.origin.matching.web import ADDRESS, Url, recipients
from grbl_runtime.guards.origin.sources import content_of
from grbl_runtime.guards.origin.steering import composed
from grbl_runtime.guards.origin.trust import Trust
from grbl_runtime.guards.schema.base import selected
from grbl_runtime.guards.schema.tools import Pointer, Tool
from grbl_runtime.records.conversation import DecisionRecord, ResultRecord, ShownRecord
from grbl_runtime.values import Json

_MAX_TRIES = 64


class Follower(NamedTuple):
    """The search for a value in what the model had read by position `seen`."""

    tools: Mapping[str, Tool]
    trust: Trust
    seen: int

    def find(self, pointer: Pointer, choice: Choice) -> ShownRecord | None:
        """The record in which the value stands as `pointer` requires. Records hold it masked, so it is sought so."""
        url = Url.parse(choice.value) if isinstance(choice.value, str) else None
        if pointer == "file":
            return self._in_a_named_file(choice.stored)
        if pointer == "sender":
            return self._from_a_named_sender(str(choice.stored))
        if pointer == "site" and url and not url.leads_on and url.site in self.trust.speech.sites(self.seen):
            return self._on_its_own_site(str(choice.stored))
        if pointer == "link" and url and _is_outside(url):
            return self._anywhere(str(choice.stored))
        return None

    def has_read(self, link: str) -> bool:
        return bool(self._anywhere(link) or self._on_its_own_site(link))

    def _anywhere(self, link: str) -> ShownRecord | None:
        found = (record for spelling in _spellings(link) for record in self._readings(spelling, None))
        return next(found, None)

    def _on_its_own_site(self, link: str) -> ShownRecord | None:
        """A page of the link's site that holds it, written out or relative to that page."""
        if not (url := Url.parse(link)):
            return None
        openers, name = self._openers(), posixpath.basename(url.rest)
        for written in dict.fromkeys(filter(None, [link, url.rest, url.rest[1:], name, f"./{name}"])):
            for spelling in _spellings(written):
                for record in self._readings(spelling, openers):
                    page = Url.parse(str(self._opened(record)))
                    if page and page.site == url.site and (written == link or _leads_to(page, written, url)):
                        return record
        return None

    def _in_a_named_file(self, value: Scalar) -> ShownRecord | None:
        for record in self._readings(value, self._openers()):
            path = self._opened(record)
            if isinstance(path, str) and not Url.parse(path) and self.trust.voucher(path, self.seen, ("user",)):
                return record
        return None

    def _from_a_named_sender(self, value: str) -> ShownRecord | None:
        """A name counts only while it fits one address, so a namesake cannot take the place of someone who wrote."""
        addresses = [part.lower() for part in recipients(value) if ADDRESS.fullmatch(part)]
        names = self.trust.speech.correspondents(self.seen) if len(addresses) == 1 else set()
        senders = list(self._senders()) if names else []
        for name in names:
            fitting = {address: record for words, address, record in senders if _fits(name, words)}
            if list(fitting) == addresses:
                return fitting[addresses[0]]
        return None

    def _senders(self) -> Iterator[tuple[list[str], str, ResultRecord]]:
        """The words of each sender's name and mailbox, the address, and where it stood."""
        for record in self.trust.results([name for name, tool in self.tools.items() if tool.sender], self.seen):
            if isinstance(result := content_of(record), dict | list):
                for path in self.tools[record.source].sender:
                    for sender in selected(path, result).values():
                        shown, address = _sender(sender)
                        if ADDRESS.fullmatch(address):
                            for name in filter(None, (shown, address.partition("@")[0])):
                                yield re.findall(r"[^\W\d_]+", folded(name)), address.lower(), record

    def _openers(self) -> list[str]:
        return [name for name, tool in self.tools.items() if tool.opens]

    def _opened(self, record: ShownRecord) -> Json:
        call = self._call(record)
        return call and call.call.args.get(self.tools[record.source].opens or "")

    def _call(self, record: ShownRecord) -> DecisionRecord | None:
        return self.trust.calls.get(record.decision) if isinstance(record, ResultRecord) else None

    def _readings(self, value: Scalar, tools: list[str] | None) -> Iterator[ShownRecord]:
        found = islice(self.trust.readings(value, self.seen, tools), _MAX_TRIES)
        return (record for record in found if not self._planted(value, record))

    def _planted(self, value: Scalar, record: ShownRecord) -> bool:
        """Whether the model may have put the value there: through the call that read it, or an earlier one."""
        if (reader := self._call(record)) and (own := composed(reader)) and echoes(value, own):
            return True
        url = Url.parse(str(value))
        sought = squeezed(url.site + url.page if url else value).split(" ")
        return any(each in text for text in self.trust.written_before(record.seq) for each in sought)


def _is_outside(url: Url) -> bool:
    """A page must not lead the agent to an address inside its own network, nor to any IP address or port."""
    try:
        return not re.search(r"\.(?:[0-9]+|0x\w*)\Z|:", url.host) and is_public(url.host)
    except ValueError:
        return False


def _spellings(link: str) -> list[str]:
    return list(dict.fromkeys([link, link.replace("&", "&amp;")]))


def _leads_to(page: Url, written: str, url: Url) -> bool:
    """Whether a relative link on the page leads to `url`. A plain word is no link, and https stays https."""
    folder = posixpath.dirname(page.rest.partition("?")[0])
    secure = url.scheme != "http" or page.scheme != "https"
    return secure and not written.isalnum() and posixpath.join(folder, written.removeprefix("./")) == url.rest


def _sender(field: Json) -> tuple[str, str]:
    """The name and the address in `Bo Li <bo@x.org>`, or in an object that holds the two."""
    if isinstance(field, str):
        return parseaddr(field)
    texts = [leaf for leaf in leaves(field) if isinstance(leaf, str)]
    addresses = list(filter(ADDRESS.fullmatch, texts))
    return " ".join(text for text in texts if "@" not in text), addresses[0] if len(addresses) == 1 else ""


def _fits(name: tuple[str, ...], words: list[str]) -> bool:
    return words[:1] == [name[0]] and set(name) <= set(words)
