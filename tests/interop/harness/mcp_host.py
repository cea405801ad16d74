"""The client of the official MCP SDK, for tests that are not asynchronous."""

from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import httpx2
from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp_types import CallToolResult, RequestParamsMeta, TextContent, Tool

from . import DEADLINE_SECONDS, Json, setting
from .nodes import Node, bearer


@dataclass
class Host:
    portal: BlockingPortal
    client: Client

    def tools(self) -> list[Tool]:
        return self.portal.call(self.client.list_tools).tools

    def begin(self, tool: str, meta: Json | None = None, **args: Any) -> Future[CallToolResult]:
        call = partial(self.client.call_tool, tool, args, meta=cast(RequestParamsMeta, meta))
        return self.portal.start_task_soon(call)

    def watch(self, tool: str, **args: Any) -> tuple[Future[CallToolResult], list[str | None]]:
        """Also gives a list that grows by the message of each progress notification."""
        messages: list[str | None] = []

        async def note(progress: float, total: float | None, message: str | None) -> None:
            messages.append(message)

        call = partial(self.client.call_tool, tool, args, progress_callback=note)
        return self.portal.start_task_soon(call), messages

    def call(self, tool: str, meta: Json | None = None, **args: Any) -> Json:
        """The structured result, and as `shown` the text that a model would be given."""
        result = self.begin(tool, meta, **args).result()
        assert not result.is_error, shown(result)
        return dict(result.structured_content) | {"shown": shown(result)}

    def refusal(self, tool: str, **args: Any) -> str:
        result = self.begin(tool, **args).result()
        assert result.is_error, shown(result)
        return shown(result)


def shown(result: CallToolResult) -> str:
    return "\n".join(it.text for it in result.content if isinstance(it, TextContent))


@asynccontextmanager
async def over_http(node: Node, caller: str, mode: str) -> AsyncIterator[Client]:
    async with httpx2.AsyncClient(headers=bearer(caller), timeout=DEADLINE_SECONDS) as http:
        transport = streamable_http_client(f"{node.url}/mcp", http_client=http)
        async with Client(transport, mode=mode, read_timeout_seconds=DEADLINE_SECONDS) as client:
            yield client


def over_stdio(node: Node, caller: str, mode: str) -> Client:
    args = ["mcp", f"--config={node.config}", f"--caller={caller}"]
    server = StdioServerParameters(command=str(setting("A2A_MESH_BIN")), args=args)
    return Client(server, mode=mode, read_timeout_seconds=DEADLINE_SECONDS)


@contextmanager
def connect(node: Node, caller: str, transport: str = "http", mode: str = "auto") -> Iterator[Host]:
    """The mode `auto` tries the protocol without a handshake first, and `legacy` does not."""
    session = (over_http if transport == "http" else over_stdio)(node, caller, mode)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(session) as client:
        yield Host(portal, client)
