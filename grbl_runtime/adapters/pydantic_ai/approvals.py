"""A held call as one of Pydantic AI's deferred approvals, there and back."""

from collections.abc import Mapping
from typing import Any

from pydantic_ai import ApprovalRequired, DeferredToolRequests, DeferredToolResults, ToolApproved, ToolDenied
from pydantic_ai.messages import ToolCallPart

from grbl_runtime.adapters.pydantic_ai.internals import Context, has_approval_handler, output_can_pause
from grbl_runtime.core.resuming import REVIEW
from grbl_runtime.errors import UsageError

KEY = "grbl"
"""Where a question stands in a deferred call's metadata, and its review in that of the results."""
RESUME = f"deferred_tool_results=reviewed(requests, {REVIEW})"


def reviewed(requests: DeferredToolRequests, *reviews: Mapping[str, Any]) -> DeferredToolResults:
    """The `deferred_tool_results` that carry people's reviews to the guard's questions in `requests`.

    A review is {"id": capsule, "type": "approve", "reject" or "edit", "by": name}, with "args" for an edit. A held
    call with no review runs if it was approved with `grbl approve`, and otherwise pauses again. Deferred calls that
    the guard did not hold are left for you to add.
    """
    if not isinstance(requests, DeferredToolRequests):
        raise UsageError("`reviewed` takes the DeferredToolRequests that a paused run gave as its output.")
    if not all(isinstance(review, Mapping) and isinstance(review.get("id"), str) for review in reviews):
        raise UsageError('A review is a mapping such as {"id": question["id"], "type": "approve", "by": "bob"}.')
    by_capsule = {review["id"]: review for review in reviews}
    if len(by_capsule) < len(reviews):
        raise UsageError("Two reviews name the same call. Give one.")
    approvals: dict[str, bool | ToolApproved | ToolDenied] = {}
    metadata = {}
    for call in requests.approvals:
        if asked := requests.metadata.get(call.tool_call_id, {}).get(KEY):
            review = by_capsule.pop(asked["id"], None)
            edit = review.get("args") if review and review.get("type") == "edit" else None
            # Even a rejection comes back to the guard, which files it under the reviewer's name.
            approvals[call.tool_call_id] = ToolApproved(override_args=asked.get("edited") if edit is None else edit)
            if review:
                metadata[call.tool_call_id] = {KEY: dict(review)}
    if by_capsule:
        raise UsageError(f"This run is not waiting on {min(by_capsule)}. A review's `id` is that of its question.")
    return requests.build_results(approvals=approvals, metadata=metadata)


def review_in(ctx: Context) -> object:
    """The resume value of an approved call. Without one, the framework's yes only wakes the call."""
    metadata = ctx.tool_call_metadata
    return metadata.get(KEY, True) if isinstance(metadata, Mapping) else True


def can_pause(ctx: Context) -> bool:
    """An inline handler is asked only once about a call."""
    return output_can_pause(ctx) or (not ctx.tool_call_approved and has_approval_handler(ctx))


def deferral(question: dict[str, Any], edited: dict[str, Any] | None) -> ApprovalRequired:
    """The history keeps the model's own arguments, so an edit that is held in its turn travels with the question."""
    return ApprovalRequired({KEY: question if edited is None else question | {"edited": edited}})


def edited_arguments(ctx: Context, call: ToolCallPart) -> dict[str, Any] | None:
    """The arguments of an approved call, if they are no longer the model's."""
    reply = next((message for message in reversed(ctx.messages) if message.kind == "response"), None)
    for proposed in reply.tool_calls if reply else ():
        if (proposed.tool_call_id, proposed.tool_name) == (call.tool_call_id, call.tool_name):
            return None if proposed.args == call.args else call.args_as_dict()
    return None
