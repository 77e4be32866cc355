"""The jobs that keep incidents and repairs moving."""

from collections.abc import Iterator

from grbl_runtime.errors import GrblError
from grbl_runtime.learning import Incidents, Repairs
from grbl_runtime.learning.repairs.wording import progress
from grbl_runtime.maintenance.options import Options
from grbl_runtime.runtime import Runtime


def mine_incidents(runtime: Runtime, options: Options) -> Iterator[tuple[str, int]]:
    if not options.dry_run:
        yield "incidents opened", len(Incidents(runtime).mine().opened)


def advance_repairs(runtime: Runtime, options: Options) -> Iterator[tuple[str, int]]:
    """Raises GrblError, once all have been advanced, if any was rolled back or needs a person."""
    watched = [] if options.dry_run else Repairs(runtime).advance()
    for seen in watched:
        yield "repairs rolled back" if seen.harm else "repairs promoted", bool(seen.moved)
    if wanted := [line for seen in watched if seen.harm or seen.notices for line in progress(seen)]:
        raise GrblError(" ".join(wanted))
