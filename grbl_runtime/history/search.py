"""Finding text in records, the way a person types it into a search box."""

import unicodedata

import orjson

from grbl_runtime.records.base import SALT_LENGTH

_ACCENTS = dict.fromkeys(range(0x300, 0x370))
_GAPS = ("\\n", "\\r", "\\t", " ", "-")


class Search:
    """Matches whatever the case, the accents and the spacing, so that "gb33 bukb" finds "GB33BUKB…"."""

    def __init__(self, text: str) -> None:
        # Payloads are searched as the JSON that they are stored as, which spares parsing them.
        self._needle = _squeezed(orjson.dumps(text.encode(errors="replace").decode()).decode()[1:-1])

    def finds_in(self, stored_payload: str | None) -> bool:
        return stored_payload is not None and self._needle in _squeezed(stored_payload[SALT_LENGTH:])


def _squeezed(json: str) -> str:
    if not json.isascii():
        json = unicodedata.normalize("NFKD", json).translate(_ACCENTS)
    json = json.replace("\\\\", "\0")  # What follows an escaped backslash is no escape.
    for gap in _GAPS:
        json = json.replace(gap, "")
    return json.casefold()
