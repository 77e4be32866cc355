"""Reads recorded conversations for `grbl replay`.

Invariant: whatever cannot be understood is an error that names its place. Skipping it could hide a call.

`files` turns a file into JSON values, and `conversations` finds the messages among them. Each format's module has a
table, `KINDS`, that says how to read each of its roles, items and content blocks into a `Reader`.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from grbl_runtime.adapters.transcripts.conversations import conversations
from grbl_runtime.adapters.transcripts.files import json_values
from grbl_runtime.adapters.transcripts.sessions import session
from grbl_runtime.learning.transcript import Transcript

__all__ = ["json_values", "read_transcripts"]


def read_transcripts(path: str | os.PathLike[str]) -> Iterator[Transcript]:
    """The conversations in a JSON or JSON Lines file, gzipped if its name ends in .gz. Raises UsageError.

    A conversation is a list of messages, or an object that holds one. A file of bare messages is one conversation,
    and so is a session file of Claude Code or Codex.
    """
    values = list(json_values(Path(path)))
    return iter([found]) if (found := session(values, str(path))) else conversations(values, str(path))
