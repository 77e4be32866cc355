"""Responds to one hook event. Each may come to a new process, so all that lasts is in the ledger.

Invariants:
- The response to a call is never "allow", which would override the client's own permissions. It is silence.
- A failure here raises. Both clients run the tool when a hook crashes, so the caller must turn that into a refusal.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from grbl_runtime import ApprovalError, Conversation, HeldCall, Message, Origin, Proceed, Refuse, Run, Runtime, Verdict
from grbl_runtime.adapters.coding.outputs import permission, replaced, withheld
from grbl_runtime.adapters.coding.protocol import SOURCE, Event, arguments, typed_part
from grbl_runtime.core.messages import as_text
from grbl_runtime.core.screening import Shown, Status
from grbl_runtime.core.steps import run_steps
from grbl_runtime.values import Content, Json

_EXPOSURE = Content(Origin.UNTRUSTED, SOURCE, "(whatever the client shows its model)", SOURCE)
# In other modes nobody may be there to answer the client's prompt.
_MODES_THAT_PROMPT = ("default", "acceptEdits", "plan", "auto")
_SCHEDULERS = ("ScheduleWakeup", "CronCreate")


@dataclass(frozen=True)
class Hooks:
    """The guard of one client. A session is a conversation, with its resumes, compactions and sub-agents."""

    grbl: Runtime
    project: str
    client: str
    user: str | None
    """Who answers the client's own prompt. None if there is no such prompt, as in Codex, which takes `ask` for yes."""
    approve_with: str = "grbl approve"
    """The command that a held call's message gives."""
    principal: str | None = None
    context: str | None = None
    attrs: Mapping[str, object] = field(default_factory=dict)

    def respond(self, event: Event) -> dict[str, Json]:
        """The hook's output. It is empty where the guard has nothing to say."""
        places = {"project": self.project, "cwd": event.cwd or self.project, "home": os.fspath(Path.home())}
        chat = self.grbl.conversation(
            event.session_id, principal=self.principal, context=self.context, attrs={**places, **self.attrs}
        )
        chat.record_content([_EXPOSURE])
        match event.hook_event_name:
            case "UserPromptSubmit":
                _hear(chat, event)
            case "PreToolUse":
                return self._check(chat, event)
            case "PostToolUse" | "PostToolUseFailure":
                return self._record(chat, event)
            case "Stop" if event.last_assistant_message:
                with Run(chat) as run:
                    shown = run_steps(run.answer(event.last_assistant_message))
                    run.passed_on(Message.reply(event.last_assistant_message))
                if shown.status is not Status.UNCHANGED:
                    return {"systemMessage": "grbl: a rule objects to this answer, which a hook cannot hold back."}
        return {}

    def _check(self, chat: Conversation, event: Event) -> dict[str, Json]:
        with Run(chat).tool_call(event.tool_name, event.tool_use_id, can_pause=False) as call:
            start = call.start(arguments(event.tool_name, event.tool_input), retry=True)
        if isinstance(start, Proceed):
            return {}
        assert isinstance(start, Refuse) and start.decision
        decision = start.decision
        if decision.verdict is not Verdict.ASK:
            return permission("deny", start.text)
        command = f"{self.approve_with} {decision.id}"
        if self._may_prompt(event, self.grbl.held(decision.id)):
            return permission("ask", f"grbl: {decision.reason} With no prompt to answer, the user can run: {command}")
        return permission("deny", f"{start.text} The user can approve it in another terminal with: {command}")

    def _may_prompt(self, event: Event, held: HeldCall) -> bool:
        """Whether a yes from the client's user would be a whole approval."""
        suffices = not held.needs and (held.self_approval or self.user != self.principal)
        return bool(self.user) and suffices and event.permission_mode in _MODES_THAT_PROMPT

    def _record(self, chat: Conversation, event: Event) -> dict[str, Json]:
        failed = event.hook_event_name == "PostToolUseFailure"
        args, result = arguments(event.tool_name, event.tool_input), event.error if failed else event.tool_response
        with Run(chat) as run, run.tool_call(event.tool_name, event.tool_use_id, can_pause=False) as call:
            if not run_steps(call.reopen()):
                self._note_yes(event, run_steps(call.last_hold())[0])
                if isinstance(call.start(args), Refuse):
                    # It ran all the same, as when it was already running as the hook was installed.
                    chat.imported_call(event.tool_name, args, call_id=event.tool_use_id)
                    run_steps(call.reopen())
            shown = call.finish(result, failed=failed) if call.running else Shown(result)
        if shown.status is Status.UNCHANGED:
            return {}
        if self.client == "claude-code" and failed:
            return {"continue": False, "stopReason": "grbl: a rule objects to an error, which a hook cannot change."}
        if self.client == "claude-code" and type(shown.value) is type(result):
            return replaced(shown.value)
        return withheld(self.client, result, as_text(shown.value))

    def _note_yes(self, event: Event, hold: str | None) -> None:
        """A held call that has run was approved at the client's prompt."""
        with suppress(ApprovalError):
            if hold and self.user and self._may_prompt(event, self.grbl.held(hold)):
                self.grbl.approve(hold, by=self.user, note="At the client's prompt.")


def _hear(chat: Conversation, event: Event) -> None:
    """A sub-agent's brief comes as a prompt too, and so does what the model scheduled for itself."""
    scheduled = [str(args.get("prompt")).strip() for args in chat.earlier_arguments(_SCHEDULERS)]
    typed = "" if event.agent_id or any(text in event.prompt for text in scheduled) else typed_part(event.prompt)
    if typed != event.prompt.strip():
        chat.saw(event.prompt, source=SOURCE)
    if typed:
        run_steps(Run(chat, [Message("user", typed)]).begin())
