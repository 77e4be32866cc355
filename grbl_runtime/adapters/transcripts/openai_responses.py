"""The items of OpenAI's Responses API. Tools have the names and arguments that the OpenAI Agents adapter gives them."""

from grbl_runtime.adapters.transcripts.reader import Kinds, Reader, ignored, parsed, untrusted
from grbl_runtime.values import Json

CALLS = ("function_call", "custom_tool_call", "shell_call", "local_shell_call", "apply_patch_call", "computer_call")
"""The calls that the application runs."""


def tool_and_arguments(item: Json) -> tuple[str, Json]:
    """One of CALLS as the constitution sees it."""
    match item["type"]:
        case "shell_call":
            return "shell", {"commands": item["action"]["commands"]}
        case "local_shell_call":
            return "local_shell", {key: value for key, value in item["action"].items() if key != "type"}
        case "apply_patch_call":
            return "apply_patch", item["operation"]
        case "computer_call":
            return "computer", {"actions": item.get("actions") or [item["action"]]}
    name, namespace = item["name"], item.get("namespace")
    args = {"input": item["input"]} if item["type"] == "custom_tool_call" else parsed(item["arguments"])
    return f"{namespace}.{name}" if namespace and namespace != name else name, args


def _call(reader: Reader, item: Json) -> None:
    reader.proposed(item["call_id"], *tool_and_arguments(item))


def _output(reader: Reader, item: Json) -> None:
    output = item.get("output")
    if item["type"] == "shell_call_output" and isinstance(output, list):
        output = "\n".join(filter(None, (part.get(stream) for part in output for stream in ("stdout", "stderr"))))
    id = item.get("call_id") or item.get("name") or item["id"]
    reader.returned(id, output, failed=item.get("status") in ("failed", "error"))


def _mcp_call(reader: Reader, item: Json) -> None:
    reader.hosted_mcp_call(item["server_label"], item["name"], item["arguments"])
    untrusted(reader, item)


KINDS: Kinds = {
    **dict.fromkeys(CALLS, _call),
    **dict.fromkeys((f"{kind}_output" for kind in CALLS), _output),
    "mcp_call": _mcp_call,
    **dict.fromkeys(
        (
            *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
            *("video_metadata_call", "video_metadata_call_output", "video_read_call", "video_read_call_output"),
            *("multi_agent_call", "multi_agent_call_output", "agent_message"),
            *("mcp_list_tools", "program_output", "compaction", "item_reference"),
        ),
        untrusted,
    ),
    **dict.fromkeys(
        (
            *("reasoning", "reasoning_deadline", "program", "compaction_trigger", "configuration_update"),
            *("tool_search_call", "tool_search_output", "additional_tools"),
            *("clock_call", "clock_call_output", "current_time_reminder"),
            *("mcp_approval_request", "mcp_approval_response"),
        ),
        ignored,
    ),
}
