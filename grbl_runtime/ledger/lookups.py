"""Going away: import from `queries`."""

from grbl_runtime.ledger.queries import by_id as by_id
