"""Reads the JSON values in a file."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from grbl_runtime.errors import UsageError
from grbl_runtime.values import Json

MAX_BYTES = 2**30


def json_values(path: Path) -> Iterator[tuple[int, Json]]:
    """Each top-level JSON value in a file, with the line on which it starts. Raises UsageError."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise UsageError(f"{path}: it is over the limit of {MAX_BYTES // 2**30} GiB. Split it.")
        text = content.decode("utf-8-sig")
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"{path}: {getattr(error, 'strerror', None) or error}.") from None
    except UnicodeDecodeError:
        raise UsageError(
            f"{path}: it is not UTF-8 text. Save it as UTF-8 or, if it is gzipped, end its name in .gz."
        ) from None
    decoder, visible, line, start, end = json.JSONDecoder(), re.compile(r"\S"), 1, 0, 0
    while following := visible.search(text, end):
        line, start = line + text.count("\n", start, following.start()), following.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise UsageError(f"{path}:{error.lineno}: not valid JSON at column {error.colno}: {error.msg}.") from None
        except (RecursionError, ValueError):
            raise UsageError(f"{path}:{line}: it is nested too deep, or holds too long a number.") from None
        yield line, value
