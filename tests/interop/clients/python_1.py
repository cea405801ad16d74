"""The client of a2a-sdk 1.x, for serve.py."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import grpc
import httpx
from a2a import types as t
from a2a.client import A2ACardResolver, Client, ClientCallContext, ClientConfig, ClientFactory
from a2a.utils.signing import create_signature_verifier
from google.protobuf.json_format import MessageToDict, ParseDict

from serve import Json, fetch_key, serve

HTTP = httpx.AsyncClient(timeout=30)
VERIFY = create_signature_verifier(fetch_key, ["EdDSA"])
UNARY: dict[str, tuple[str, Any]] = {
    "get": ("get_task", t.GetTaskRequest),
    "list": ("list_tasks", t.ListTasksRequest),
    "cancel": ("cancel_task", t.CancelTaskRequest),
    "create_push": ("create_task_push_notification_config", t.TaskPushNotificationConfig),
    "get_push": ("get_task_push_notification_config", t.GetTaskPushNotificationConfigRequest),
    "list_push": ("list_task_push_notification_configs", t.ListTaskPushNotificationConfigsRequest),
    "delete_push": (
        "delete_task_push_notification_config",
        t.DeleteTaskPushNotificationConfigRequest,
    ),
}


@dataclass
class Peer:
    card: t.AgentCard
    context: ClientCallContext
    plain: Client
    streaming: Client


async def connect(peer: Json) -> Peer:
    card = await A2ACardResolver(HTTP, peer["url"]).get_agent_card()

    def client(streaming: bool) -> Client:
        config = ClientConfig(
            streaming=streaming,
            httpx_client=HTTP,
            grpc_channel_factory=grpc.aio.insecure_channel,
            supported_protocol_bindings=[peer["binding"]],
        )
        return ClientFactory(config).create(card)

    context = ClientCallContext(service_parameters=peer["headers"])
    return Peer(card, context, client(False), client(True))


async def perform(peer: Peer, call: str, params: Json) -> AsyncIterator[Json]:
    context = peer.context
    if call in ("send", "stream"):
        client = peer.streaming if call == "stream" else peer.plain
        request = ParseDict(params, t.SendMessageRequest())
        async for event in client.send_message(request, context=context):
            yield MessageToDict(event)
    elif call == "subscribe":
        request = ParseDict(params, t.SubscribeToTaskRequest())
        async for event in peer.streaming.subscribe(request, context=context):
            yield MessageToDict(event)
    elif call == "verify_card":
        card = ParseDict(MessageToDict(peer.card) | params["changes"], t.AgentCard())
        VERIFY(card)
        yield MessageToDict(card)
    elif call == "extended_card":
        card = await peer.plain.get_extended_agent_card(
            t.GetExtendedAgentCardRequest(),
            context=context,
            signature_verifier=VERIFY if params["verify"] else None,
        )
        yield MessageToDict(card)
    else:
        method, kind = UNARY[call]
        result = await getattr(peer.plain, method)(ParseDict(params, kind()), context=context)
        yield {} if result is None else MessageToDict(result)


if __name__ == "__main__":
    asyncio.run(serve(connect, perform))
