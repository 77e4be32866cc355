"""What every job is given, and what it gives back."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from grbl_runtime.runtime import Runtime


@dataclass(frozen=True, slots=True)
class Options:
    """The keywords of `maintain`."""

    on_erase: Callable[[str], object] | None
    archive: Path | None
    dry_run: bool


Job: TypeAlias = Callable[[Runtime, Options], Iterator[tuple[str, int]]]
"""It yields what it did, such as ("conversations erased", 3), as it goes. It may run in several processes at once."""
