"""Which agents a console shows."""

from grbl_runtime import Runtime
from grbl_runtime.errors import UsageError
from grbl_runtime.guards.constitution.policy import PolicyState, policy_stream
from grbl_runtime.ledger import Ledger
from grbl_runtime.ledger.queries import agents


class Agents:
    """One given runtime, or else every agent in the ledger, each under the text that it last recorded."""

    def __init__(self, ledger: Ledger, only: Runtime | None = None) -> None:
        self.ledger, self._only = ledger, only
        self._attached: dict[str, Runtime] = {}

    def all(self) -> dict[str, Runtime]:
        """By name. Raises UsageError if there is none."""
        if self._only:
            return {self._only.name: self._only}
        if not (names := agents(self.ledger)):
            raise UsageError(f"No agent has started on {self.ledger.storage.name} yet.")
        return {name: self._current(name) for name in names}

    def close(self) -> None:
        for grbl in self._attached.values():
            grbl.approvals.close()

    def _current(self, name: str) -> Runtime:
        """A console that runs for long follows each deployment's text."""
        latest = self.ledger.transact(lambda txn: txn.read(PolicyState, policy_stream(name)).latest)
        known = self._attached.get(name)
        if known and latest and latest.hash == known.policy.written.hash:
            return known
        grbl = self._attached[name] = Runtime.attached(None, self.ledger, agent=name)
        if known:
            known.approvals.close()
        grbl.approvals.start_announcing(secret_required=False)
        return grbl
