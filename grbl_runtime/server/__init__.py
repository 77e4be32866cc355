"""The HTTP API, which guards an agent that is written in any language."""

from grbl_runtime.server.app import api_app

__all__ = ["api_app"]
