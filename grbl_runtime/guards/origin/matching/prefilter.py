"""A quick test that rules text out without indexing it.

Invariant: text in which an Index would find a value holds all of that value's clues, once it is `squeezed`.
"""

import re
from heapq import nlargest

from grbl_runtime.guards.origin.matching.dates import readings
from grbl_runtime.guards.origin.matching.spelling import Scalar, exact_amount, number

_NOT_ALPHANUMERIC = bytes(byte for byte in range(256) if not bytes([byte]).isalnum())


def squeezed(text: str) -> bytes:
    """The ASCII letters and digits of `text`, in lower case. Nearly all spellings of a value agree on those."""
    return text.encode(errors="ignore").translate(None, _NOT_ALPHANUMERIC).lower()


def clues(value: Scalar) -> list[bytes]:
    """What every spelling of `value` has in it. A day or a masked credential has nothing of the kind."""
    if isinstance(value, bool):
        return [squeezed(str(value))]
    if not isinstance(value, str):
        return [squeezed(f"{exact_amount(value):f}").strip(b"0")]
    if (amount := number(value)) is not None:
        return [squeezed(f"{amount:f}").strip(b"0")]
    if "masked:" in value or any(readings(value)):
        return []
    return nlargest(8, map(squeezed, re.split(r"(?i:^https?://)|[\0- ]", value)), key=len)
