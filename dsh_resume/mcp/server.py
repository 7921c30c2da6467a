"""Serves the tools over standard input and output."""

import asyncio
import gc
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from dsh_resume import __version__
from dsh_resume.mcp.tools import TOOLS, Recall
from dsh_resume.sdk.mcp import SERVER_NAME

_HINTS = types.ToolAnnotations(read_only_hint=True, destructive_hint=False, open_world_hint=False)


def serve(env: Mapping[str, str]) -> None:
    """Answer a client until it closes the input. The project is that of the current folder."""
    gc.freeze()  # Or each full collection would walk through all that the SDK has imported.
    asyncio.run(_serve(Recall(env)))


async def _serve(recall: Recall) -> None:
    worker = ThreadPoolExecutor(1)  # Always the same thread: the allocator keeps a heap for each that has worked.

    async def list_tools(_context: ServerRequestContext[Any], _params: object) -> types.ListToolsResult:
        tools = [
            types.Tool(name=name, description=tool.description, input_schema=tool.schema, annotations=_HINTS)
            for name, tool in TOOLS.items()
        ]
        return types.ListToolsResult(tools=tools)

    async def call_tool(
        _context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        answer = await asyncio.wrap_future(worker.submit(recall.call, params.name, params.arguments or {}))
        return types.CallToolResult(
            content=[types.TextContent(type="text", text=answer.text)], is_error=answer.is_error
        )

    server = Server(SERVER_NAME, version=__version__, on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())
