"""An MCP server for one tenant's bot."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import ASGIApp

from bot.context import Bot
from bot.doors.mcp.prompts import INSTRUCTIONS, PROMPTS
from bot.tools.registry import TOOLS, call_tool
from bot.work.quotas import TOOL_CALLS
from graph.records.base import BadInput
from graph.store.errors import StoreDown


def build_server(bot: Bot) -> Server[Any]:
    async def call(_: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            bot.tally.take(TOOL_CALLS, "mcp")
            result = await call_tool(bot, params.name, params.arguments or {})
        except (BadInput, StoreDown) as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        return types.CallToolResult(
            content=[types.TextContent(text=result.model_dump_json())],
            structured_content=result.model_dump(mode="json"),
        )

    return Server(
        "firstcause",
        version=version("firstcause"),
        instructions=INSTRUCTIONS,
        on_list_tools=_list_tools,
        on_call_tool=call,
        on_list_prompts=_list_prompts,
        on_get_prompt=_get_prompt,
    )


async def serve_stdio(bot: Bot) -> None:
    """Until the client closes standard input."""
    server = build_server(bot)
    async with stdio_server() as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())


@asynccontextmanager
async def serving_http(bot: Bot) -> AsyncIterator[ASGIApp]:
    """What answers at `/mcp`. No session is kept, so any replica can take any request."""
    sessions = StreamableHTTPSessionManager(build_server(bot), json_response=True, stateless=True)
    async with sessions.run():
        yield sessions.handle_request


async def _list_tools(_: object, __: object) -> types.ListToolsResult:
    return types.ListToolsResult(
        tools=[
            types.Tool(
                name=tool.name,
                description=tool.description,
                input_schema=tool.input_schema,
                output_schema=tool.result.model_json_schema(mode="serialization"),
                annotations=types.ToolAnnotations(
                    read_only_hint=not tool.writes, destructive_hint=False
                ),
            )
            for tool in TOOLS.values()
        ]
    )


async def _list_prompts(_: object, __: object) -> types.ListPromptsResult:
    return types.ListPromptsResult(
        prompts=[
            types.Prompt(
                name=name,
                description=prompt.description,
                arguments=[
                    types.PromptArgument(
                        name=prompt.argument,
                        description=prompt.meaning,
                        required=prompt.otherwise is None,
                    )
                ],
            )
            for name, prompt in PROMPTS.items()
        ]
    )


async def _get_prompt(_: object, params: types.GetPromptRequestParams) -> types.GetPromptResult:
    if not (prompt := PROMPTS.get(params.name)):
        raise MCPError(types.INVALID_PARAMS, f"The prompts are {', '.join(PROMPTS)}.")
    subject = (params.arguments or {}).get(prompt.argument, "").strip() or prompt.otherwise
    if not subject:
        raise MCPError(types.INVALID_PARAMS, f"{prompt.argument} is required. {prompt.meaning}")
    content = types.TextContent(text=prompt.text.format(subject))
    return types.GetPromptResult(
        description=prompt.description, messages=[types.PromptMessage(role="user", content=content)]
    )
