"""Find whole values in trusted content, however people wrote them, and never a fragment or a look-alike."""

from grbl_runtime.guards.origin.matching.echo import echoes
from grbl_runtime.guards.origin.matching.index import Index, data_keys, leaves
from grbl_runtime.guards.origin.matching.prefilter import clues, squeezed
from grbl_runtime.guards.origin.matching.spelling import FIELD_NAME, Scalar
from grbl_runtime.guards.origin.matching.templates import Templates
from grbl_runtime.guards.origin.matching.web import like, links

__all__ = [
    "FIELD_NAME",
    "Index",
    "Scalar",
    "Templates",
    "clues",
    "data_keys",
    "echoes",
    "leaves",
    "like",
    "links",
    "squeezed",
]
