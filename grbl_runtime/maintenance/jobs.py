"""The list of jobs, and running them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from grbl_runtime.errors import GrblError
from grbl_runtime.ledger.watching import tell_watches
from grbl_runtime.maintenance import learning, retention
from grbl_runtime.maintenance.options import Job, Options
from grbl_runtime.runtime import Runtime

JOBS: dict[str, Job] = {
    "conversations": retention.erase_idle_conversations,
    "memory": retention.erase_old_memories,
    "archive": retention.archive_old_records,
    "incidents": learning.mine_incidents,
    "repairs": learning.advance_repairs,
}
"""By name, in the order in which they run."""


@dataclass(frozen=True, slots=True)
class Report:
    """What one job did for one agent."""

    agent: str
    job: str
    done: dict[str, int]
    error: str | None
    """Why it stopped early, or left something undone."""


def maintain(
    runtime: Runtime,
    *,
    on_erase: Callable[[str], object] | None = None,
    archive: str | Path | None = None,
    dry_run: bool = False,
) -> list[Report]:
    """Run every job once for the runtime's agent, while agents go on working. One that fails stops no other.

    `on_erase` is called with a conversation's id before it is erased. If it raises, that conversation is kept until the
    next run. `archive` is the folder for archives; for SQLite it is beside the ledger unless given.
    `dry_run` only counts what retention would do.
    """
    options, reports = Options(on_erase, None if archive is None else Path(archive), dry_run), []
    if not dry_run:
        runtime.ledger.storage.upgrade()
    for name, job in JOBS.items():
        done, problem = Counter[str](), None
        try:
            for what, count in job(runtime, options):
                done[what] += count
        except GrblError as error:
            problem = str(error)
        reports.append(Report(runtime.name, name, dict(+done), problem))
    tell_watches()
    return reports
