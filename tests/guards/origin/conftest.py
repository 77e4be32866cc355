import pytest
import yaml

from grbl_runtime import Runtime


class Agent:
    """A conversation in which the user has spoken, and the model has then read something untrusted."""

    def __init__(self, tools, *said, **top):
        self.grbl = Runtime.rehearsal({"name": "agent", "tools": yaml.safe_load(tools), **top})
        self.chat = self.grbl.conversation("one", principal="ann")
        for text in said:
            self.chat.user_said(text)
        self.chat.saw("a page")

    def ran(self, tool, result, schema=None, **args):
        decision = self.chat.check(tool, args, schema=schema)
        assert decision.verdict == "allow", decision.reason
        self.chat.record(decision, result)

    def may(self, tool, schema=None, **args):
        return self.chat.check(tool, args, schema=schema).verdict == "allow"

    def causes(self, tool, schema=None, **args):
        return [finding.cause for finding in self.chat.check(tool, args, schema=schema).findings]


@pytest.fixture
def agent():
    made = []
    yield lambda *args, **top: made.append(Agent(*args, **top)) or made[-1]
    for each in made:
        each.grbl.close()
