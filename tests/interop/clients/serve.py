"""Lets a test drive an SDK's client, one line of JSON at a time.

A request is {"call", "params", "peer": {"url", "binding", "headers"}}. Its answer is any number of
{"item"} lines, and then {"end": true} or {"error"}. Params and items are in the SDK's own JSON.
"""

import asyncio
import json
import sys
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

import httpx
import jwt

Json = dict[str, Any]
Client = TypeVar("Client")


def fetch_key(key_id: str | None, key_set_url: str | None) -> jwt.PyJWK:
    assert key_id and key_set_url
    return jwt.PyJWKSet.from_dict(httpx.get(key_set_url).json())[key_id]


async def serve(
    connect: Callable[[Json], Awaitable[Client]],
    perform: Callable[[Client, str, Json], AsyncIterator[Json]],
) -> None:
    clients: dict[str, Client] = {}
    while line := await asyncio.to_thread(sys.stdin.readline):
        request = json.loads(line)
        peer = json.dumps(request["peer"])
        try:
            if peer not in clients:
                clients[peer] = await connect(request["peer"])
            async for item in perform(clients[peer], request["call"], request["params"]):
                print(json.dumps({"item": item}), flush=True)
            print(json.dumps({"end": True}), flush=True)
        except Exception as error:
            traceback.print_exc()
            print(json.dumps({"error": f"{type(error).__name__}: {error}"}), flush=True)
