"""Find the edits to a constitution that would remove the most needless holds.

Invariant: each count comes from deciding the recorded calls again under the edited text. No edit is offered that would
release a call which a reviewer rejected, or that touches protected text.
"""

from grbl_runtime.learning.tuning.baseline import recent_conversations
from grbl_runtime.learning.tuning.edits import Edit, write_edits
from grbl_runtime.learning.tuning.ranking import Suggestion, Tuning, tune

__all__ = ["Edit", "Suggestion", "Tuning", "recent_conversations", "tune", "write_edits"]
