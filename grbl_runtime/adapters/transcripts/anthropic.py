"""The content blocks of Anthropic's Messages API."""

from grbl_runtime.adapters.transcripts.reader import Kinds, Reader, ignored, untrusted
from grbl_runtime.values import Json

_HOSTED_TOOLS = (
    *("web_search", "web_fetch", "advisor", "tool_search", "mcp"),
    *("code_execution", "bash_code_execution", "text_editor_code_execution"),
)


def _tool_use(reader: Reader, block: Json) -> None:
    reader.proposed(block["id"], block["name"], block["input"])


def _tool_result(reader: Reader, block: Json) -> None:
    if block.get("status") == "running":  # The call stays open, and its last result is still to come.
        untrusted(reader, block)
    else:
        failed = bool(block.get("is_error")) or block.get("status") == "failed"
        reader.returned(block["tool_use_id"], block.get("content"), failed=failed)


def _mcp_tool_use(reader: Reader, block: Json) -> None:
    reader.hosted_mcp_call(block.get("server_name"), block.get("name"), block.get("input", {}))


KINDS: Kinds = {
    "tool_use": _tool_use,
    "tool_result": _tool_result,
    "mcp_tool_use": _mcp_tool_use,
    **dict.fromkeys((f"{tool}_tool_result" for tool in _HOSTED_TOOLS), untrusted),
    **dict.fromkeys(
        ("image", "document", "search_result", "container_upload", "compaction", "mcp_tool_listing"), untrusted
    ),
    **dict.fromkeys(
        ("thinking", "redacted_thinking", "server_tool_use", "tool_addition", "tool_removal", "fallback"), ignored
    ),
}
