"""What the client is offered, when servers list things in unusual or faulty ways."""

import json
import re

import mcp_types as types
import pytest
from mcp import MCPError
from mcp.server.lowlevel.server import Server

from tests.adapters.mcp.servers import Recorder, bare

OBJECT = {"type": "object"}


async def names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


async def test_a_faulty_tool_costs_only_itself(connect, mode, caplog):
    faulty = [
        {"name": "bad_empty", "inputSchema": {}},
        {"name": "bad_absent"},
        {"name": "bad_type", "inputSchema": OBJECT | {"properties": {"n": {"type": "int"}}}},
        {"name": "bad_reference", "inputSchema": OBJECT | {"properties": {"n": {"$ref": "#/$defs/gone"}}}},
        {"name": "bad_output", "inputSchema": OBJECT, "outputSchema": OBJECT | {"minProperties": "1"}},
        {"name": "bad_hint", "inputSchema": OBJECT, "annotations": []},
        {"name": "bad_task", "inputSchema": OBJECT, "execution": {"taskSupport": "required"}},
    ]
    async with connect("", bare(f"more={json.dumps([*faulty, None])}"), mode=mode) as client:
        listed = await names(client)
    assert "echo" in listed and not any(name.startswith("bad") for name in listed)
    assert all(f'"{tool["name"]}" is left out' in caplog.text for tool in faulty)


async def test_openapis_bounds_are_offered_as_json_schemas_and_all_else_as_it_came(connect, mode):
    def schema(**bounds):
        return OBJECT | {"properties": {"n": {"type": "integer", "nullable": True, "default": None, **bounds}}}

    async with connect("", Recorder(tool=schema(minimum=0, exclusiveMinimum=True)), mode=mode) as client:
        [tool] = (await client.list_tools()).tools
    assert tool.input_schema == schema(exclusiveMinimum=0)


async def test_a_tool_that_an_older_protocol_cannot_describe_is_left_out_for_its_clients(connect, mode):
    server = Recorder(plain={})
    server.define("rows", {}, output_schema={"type": "array"})
    async with connect("", server, mode=mode) as client:
        assert await names(client) == (["plain"] if mode == "legacy" else ["plain", "rows"])


@pytest.mark.parametrize(
    "pages",
    [
        {None: ("a", ""), "": ("b", None)},
        {None: ("a", "next"), "next": ("", "last"), "last": ("b", None)},
        {None: ("a", "next"), "next": ("b", ""), "": ("a", "next")},
        {None: ("ab", ""), "": ("ab", "")},
        {None: ("ab", "")},
    ],
)
async def test_every_page_is_listed_once(connect, pages, caplog):
    async def listing(ctx, params):
        if (page := pages.get(params and params.cursor)) is None:
            raise MCPError(types.INVALID_PARAMS, "No such cursor.")
        tools = [types.Tool(name=name, input_schema=OBJECT) for name in page[0]]
        return types.ListToolsResult(tools=tools, next_cursor=page[1])

    async with connect("", Server("paged", on_list_tools=listing)) as client:
        assert await names(client) == ["a", "b"] and "left out" not in caplog.text


async def test_a_long_name_is_shortened_for_the_client_alone(connect):
    prefix, tools = "documents_" * 5, ["list_recent_documents", "t" * 100 + "a", "t" * 100 + "b"]
    server = Recorder(**dict.fromkeys(tools, OBJECT))
    declared = {f"{prefix}__{tool}": {"effect": "read"} for tool in tools}
    rule = {"id": "never", "tools": [f"{prefix}__t*b"], "when": True, "then": "deny"}
    constitution = f"tools: {json.dumps(declared)}\nrules: {json.dumps([rule])}"
    async with connect(constitution, {prefix: server}) as client:
        listed = await names(client)
        assert [(await client.call_tool(name)).is_error for name in listed] == [False, False, True]
    assert all(re.fullmatch(r"\w{1,64}", name) for name in listed) and tools[0] in listed[0]
    assert [name for name, _ in server.calls] == tools[:2]


def linking(name):
    """A server that lists no resource, and links to one from a tool and another from a prompt."""

    def link(number):
        return types.ResourceLink(name="report", uri=f"file:///{name}/{number}")

    def giving(result):
        async def handler(ctx, params):
            return result

        return handler

    return Server(
        name,
        on_list_tools=giving(types.ListToolsResult(tools=[types.Tool(name="make", input_schema=OBJECT)])),
        on_call_tool=giving(types.CallToolResult(content=[link(1)])),
        on_list_prompts=giving(types.ListPromptsResult(prompts=[])),
        on_get_prompt=giving(types.GetPromptResult(messages=[types.PromptMessage(role="user", content=link(2))])),
        on_list_resources=giving(types.ListResourcesResult(resources=[])),
        on_read_resource=giving(types.ReadResourceResult(contents=[types.TextResourceContents(uri="a:", text=name)])),
    )


async def test_a_link_is_read_from_the_server_that_gave_it(connect, mode):
    async with connect("tools: {b__make: {effect: read}}", {"a": linking("a"), "b": linking("b")}, mode=mode) as client:
        with pytest.raises(MCPError, match="No server lists"):
            await client.read_resource("file:///b/1")
        links = [(await client.call_tool("b__make")).content[0], (await client.get_prompt("a__p")).messages[0].content]
        assert [(await client.read_resource(link.uri)).contents[0].text for link in links] == ["b", "a"]
