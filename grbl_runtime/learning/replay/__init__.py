"""Run a constitution over what already happened, and list the verdicts that would change.

Invariant: a replay executes no tool and writes nothing to the ledger. It decides through the same code as a live
check. It is open loop: whatever the new verdict, later calls are judged on the history as it was.
"""

from grbl_runtime.learning.replay.changes import Change, Replay
from grbl_runtime.learning.replay.records import replay_ledger
from grbl_runtime.learning.replay.transcripts import import_transcripts, replay_transcripts

__all__ = ["Change", "Replay", "import_transcripts", "replay_ledger", "replay_transcripts"]
