"""Where the agent is qualified, and where the next effort should go."""

from grbl_runtime.guards.rules.envelope_lookup import State
from grbl_runtime.learning.envelope.allocator import Bottleneck
from grbl_runtime.learning.envelope.measures import MEASURES
from grbl_runtime.learning.envelope.publishing import Snapshot, history, publish
from grbl_runtime.learning.envelope.report import Claim, Envelope, assess

__all__ = ["MEASURES", "Bottleneck", "Claim", "Envelope", "Snapshot", "State", "assess", "history", "publish"]
