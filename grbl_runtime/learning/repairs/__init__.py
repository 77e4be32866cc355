"""Repairs: drafting them from an incident's evidence, qualifying them, and rolling them out."""

from grbl_runtime.learning.repairs.bundles import Bundle
from grbl_runtime.learning.repairs.repair import Kind, Repair
from grbl_runtime.learning.repairs.service import Repairs
from grbl_runtime.learning.repairs.watch import Watch

__all__ = ["Bundle", "Kind", "Repair", "Repairs", "Watch"]
