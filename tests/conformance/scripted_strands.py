"""A Script as a model of Strands."""

import json
import re

from conformance.world import once
from strands import tool
from strands.models import Model

as_tools = once(tool)


class Scripted(Model):
    """Text streams word by word."""

    def __init__(self, script, name="scripted", **config):
        self.script, self.config, self.requests = script, {"model_id": name, **config}, []

    def get_config(self):
        return self.config

    def update_config(self, **config):
        self.config.update(config)

    def structured_output(self, *args, **kwargs):
        raise NotImplementedError

    async def stream(self, messages, tool_specs=None, system_prompt=None, **kwargs):
        self.requests.append((system_prompt, dict(self.config)))
        reply = self.script.reply(f"{system_prompt} {[message['content'] for message in messages]}")
        yield {"messageStart": {"role": "assistant"}}
        if isinstance(reply, str):
            for word in re.findall(r"\s*\S+", reply):
                yield {"contentBlockDelta": {"delta": {"text": word}}}
            yield {"contentBlockStop": {}}
        for call in [] if isinstance(reply, str) else reply:
            yield {"contentBlockStart": {"start": {"toolUse": {"name": call.name, "toolUseId": call.id}}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(call.args)}}}}
            yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn" if isinstance(reply, str) else "tool_use"}}
        yield {"metadata": {"usage": {"inputTokens": 70, "outputTokens": 3, "totalTokens": 73}}}
