"""Incidents: finding them, containing them, and ruling on them."""

from grbl_runtime.learning.incidents.episodes import Earlier, Scene
from grbl_runtime.learning.incidents.incident import Incident, Ruling
from grbl_runtime.learning.incidents.service import Incidents
from grbl_runtime.learning.incidents.stages import Cause, Signal, Stage

__all__ = ["Cause", "Earlier", "Incident", "Incidents", "Ruling", "Scene", "Signal", "Stage"]
