from contextlib import ExitStack

import pytest
from conformance.scripted_pydantic_ai import as_tools, scripted
from conformance.world import World
from pydantic_ai import Agent

from grbl_runtime.adapters.pydantic_ai import GrblCapability


class Bench(World):
    """The conformance suite's world, with agents to try in it."""

    def __init__(self, folder, stack):
        super().__init__(folder)
        self._stack, self._grbl = stack, None
        self.by_name = {tool.__name__: tool for tool in self.tools}

    def start(self, extra="", **options):
        self._grbl = self._stack.enter_context(self.runtime(extra, **options))
        return self._grbl

    @property
    def grbl(self):
        return self._grbl or self.start()

    def agent(self, script, *others, models=None, **options):
        """The guard is listed first, which is the hardest place for it."""
        guard = GrblCapability(self.grbl, identify=lambda _: {"principal": "ann"}, models=models)
        if "toolsets" not in options:
            options.setdefault("tools", as_tools(self.tools))
        model = options.pop("model", None) or scripted(script)
        return Agent(model, capabilities=[guard, *others], name="agent", **options)

    def records(self, kind):
        return list(self.grbl.ledger.find(kind=kind))

    @property
    def capsules(self):
        return [(c.tool, c.payload["args"], c.verdict) for c in self.records("decision")]

    def exposed(self, result):
        return self.grbl.conversation(result.conversation_id).exposed


@pytest.fixture
def world(tmp_path):
    with ExitStack() as stack:
        yield Bench(tmp_path, stack)
