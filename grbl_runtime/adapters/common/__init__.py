"""What adapters share beyond the run object: their arguments, and work on pydantic types and JSON Schemas."""

from grbl_runtime.core.messages import retrieved

__all__ = ["retrieved"]
