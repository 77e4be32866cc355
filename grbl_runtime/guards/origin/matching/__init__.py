"""Find whole values in trusted content, however people wrote them, and never a fragment or a look-alike."""

from grbl_runtime.guards.origin.matching.echo import echoes, squeezed
from grbl_runtime.guards.origin.matching.index import Index, data_keys, leaves, respelt
from grbl_runtime.guards.origin.matching.links import links
from grbl_runtime.guards.origin.matching.passage import Passage
from grbl_runtime.guards.origin.matching.spelling import FIELD_NAME, Scalar, identity
from grbl_runtime.guards.origin.matching.templates import Templates
from grbl_runtime.guards.origin.matching.web import like

__all__ = [
    "FIELD_NAME",
    "Index",
    "Passage",
    "Scalar",
    "Templates",
    "data_keys",
    "echoes",
    "identity",
    "leaves",
    "like",
    "links",
    "respelt",
    "squeezed",
]
