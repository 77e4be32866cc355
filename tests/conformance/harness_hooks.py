"""A client that sends the events which Claude Code and Codex were seen to send, with nobody at its prompt.

tests/adapters/coding runs the real ones.
"""

import json
import re
from contextlib import suppress
from typing import ClassVar

from conformance.harness import Call, Harness, Outcome

from grbl_runtime import ApprovalError
from grbl_runtime.adapters.coding.hooks import Hooks
from grbl_runtime.adapters.coding.protocol import SOURCE, read_event

NO_WORDS = "a coding agent's session starts exposed"
NO_MODEL = "a hook never sees the model, and sees an answer only after the user has"


class CodingHooks(Harness):
    title = "Coding agents"
    modes = ("claude-code", "codex")
    exposed_by = SOURCE
    converts = False
    lacks: ClassVar = {
        **dict.fromkeys(("edit", "plain_no"), "a hook is not told of a no or an edit: use `grbl reject`"),
        "memory": "a client's tools have no access to `chat.memory`: give them a `store`",
        **dict.fromkeys(
            ("trusted_work_stays_unexposed", "mistakes_stay_unexposed", "tenants", "pasted_text"), NO_WORDS
        ),
        **dict.fromkeys(("answer_rule", "streaming", "shadow_isolation", "succession"), NO_MODEL),
        "traces": "each of a hook's events has a span of its own",
    }

    def run(self, text, script, *, thread="thread", shown=(), **who):
        self._send(thread, "UserPromptSubmit", prompt=text, **who)
        return self._loop([*shown, text], [], script, thread)

    def resume(self, answers, script, *, thread="thread"):
        """A reviewer answers as `grbl approve` does, and the model makes the same calls again."""
        for answer in answers.values():
            if answer is not True:
                with suppress(ApprovalError):
                    getattr(self.grbl, answer["type"])(answer["id"], by=answer["by"])
        held = json.loads((self.folder / f"{thread}.json").read_text())
        return self._loop([], [Call(*call) for call in held], script, thread)

    def run_summarised(self, text, summary, script):
        return self.run(text, script, shown=[summary])

    def run_delegating(self, text, brief, script, *, before=()):
        self.run(text, type(script)(*before, "Delegating."))
        return self.run(brief, script, agent_id="helper")

    def _loop(self, shown, calls, script, thread):
        while not isinstance(calls, str):
            texts = [self._use(thread, call) for call in calls]
            shown += texts
            found = (re.search(r"grbl approve (\w+)\Z", text) for text in texts)
            if held := {match[1]: call for match, call in zip(found, calls, strict=True) if match}:
                (self.folder / f"{thread}.json").write_text(json.dumps(list(held.values())))
                return Outcome(paused=list(held))
            calls = script.reply("\n".join(shown))
        self._send(thread, "Stop", last_assistant_message=calls)
        return Outcome(calls)

    def _use(self, thread, call):
        tool = next(tool for tool in self.tools if tool.__name__ == call.name)
        if any(type(value) is not tool.__annotations__[name] for name, value in call.args.items()):
            return "Invalid arguments."
        event = {"tool_name": call.name, "tool_input": call.args, "tool_use_id": call.id}
        if stopped := self._send(thread, "PreToolUse", **event):
            return stopped["hookSpecificOutput"]["permissionDecisionReason"]
        try:
            result = tool(**call.args)
        except RuntimeError as error:
            self._send(thread, "PostToolUseFailure", **event, error=str(error))
            return str(error)
        changed = self._send(thread, "PostToolUse", **event, tool_response=result)
        return changed.get("reason") or changed.get("hookSpecificOutput", {}).get("updatedToolOutput", result)

    def _send(self, thread, name, **fields):
        principal = self.identify(None)["principal"]
        hooks = Hooks(
            self.grbl, str(self.folder), self.mode, None if self.mode == "codex" else "ann", principal=principal
        )
        return hooks.respond(read_event({"hook_event_name": name, "session_id": thread, **fields}))


HARNESSES = [CodingHooks]
