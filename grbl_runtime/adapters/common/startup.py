"""Going away."""

from grbl_runtime.adapters.common.setup import Setup as Setup
from grbl_runtime.adapters.common.setup import warn_of_unknown_tools as warn_of_unknown_tools
from grbl_runtime.core.model_call import refuse_unguarded as refuse_unguarded
