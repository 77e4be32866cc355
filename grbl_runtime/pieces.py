"""Long text, a piece at a time.

A call into C keeps the interpreter's lock until it returns. So one search of a long text stops every other thread,
an event loop's too, where many searches of its pieces do not.
"""

from collections.abc import Sequence

PIECE = 2**15


def pieces(text: str, before: Sequence[str] = " \n") -> list[str]:
    """`text` in pieces of one or two times `PIECE`, or longer if they can be cut `before` none of those marks."""
    found, start = [], 0
    for at in range(PIECE, len(text), PIECE):
        if (cut := max(text.rfind(mark, at, at + PIECE) for mark in before)) > 0:
            found.append(text[start:cut])
            start = cut
    found.append(text[start:])
    return found
