"""The client of a2a-sdk 0.3, for serve.py."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

import grpc
import httpx
from a2a import types as t
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.utils.signing import create_signature_verifier
from pydantic import BaseModel

from serve import Json, fetch_key, serve

TLS = ssl.create_default_context()  # Shared, because making one is slow.
VERIFY = create_signature_verifier(fetch_key, ["EdDSA"])
UNARY: dict[str, tuple[str, type[BaseModel]]] = {
    "get": ("get_task", t.TaskQueryParams),
    "cancel": ("cancel_task", t.TaskIdParams),
    "create_push": ("set_task_callback", t.TaskPushNotificationConfig),
    "get_push": ("get_task_callback", t.GetTaskPushNotificationConfigParams),
}


@dataclass
class Peer:
    card: t.AgentCard
    # A client for each call, since one that has fetched the extended card never asks again.
    client: Callable[..., Client]


def channel_with(url: str, headers: dict[str, str]) -> grpc.aio.Channel:
    """The SDK's gRPC transport takes no metadata, so the channel adds it."""

    async def intercept(_: object, proceed: Any, details: Any, request: Any) -> Any:
        metadata = grpc.aio.Metadata(*(details.metadata or ()), *headers.items())
        return await proceed(details._replace(metadata=metadata), request)

    class Unary(grpc.aio.UnaryUnaryClientInterceptor):  # type: ignore[misc]
        intercept_unary_unary = intercept

    class Stream(grpc.aio.UnaryStreamClientInterceptor):  # type: ignore[misc]
        intercept_unary_stream = intercept

    return grpc.aio.insecure_channel(url, interceptors=[Unary(), Stream()])


async def connect(peer: Json) -> Peer:
    http = httpx.AsyncClient(headers=peer["headers"], timeout=30, verify=TLS)
    card = await A2ACardResolver(http, peer["url"]).get_agent_card()

    def client(**settings: Any) -> Client:
        config = ClientConfig(
            **settings,
            httpx_client=http,
            grpc_channel_factory=lambda url: channel_with(url, peer["headers"]),
            supported_transports=[peer["binding"]],
        )
        return ClientFactory(config).create(card)

    return Peer(card, client)


def dump(model: BaseModel) -> Json:
    return model.model_dump(mode="json", exclude_none=True)


async def perform(peer: Peer, call: str, params: Json) -> AsyncIterator[Json]:
    if call in ("send", "stream"):
        request = t.MessageSendParams.model_validate(params)
        settings = request.configuration or t.MessageSendConfiguration()
        hook = settings.push_notification_config
        client = peer.client(
            streaming=call == "stream",
            polling=settings.blocking is False,
            push_notification_configs=[hook] if hook else [],
        )
        async for event in client.send_message(request.message):
            yield dump(event if isinstance(event, t.Message) else event[1] or event[0])
    elif call == "subscribe":
        async for task, update in peer.client().resubscribe(t.TaskIdParams(**params)):
            yield dump(update or task)
    elif call == "verify_card":
        card = t.AgentCard.model_validate(dump(peer.card) | params["changes"])
        VERIFY(card)
        yield dump(card)
    elif call == "extended_card":
        verifier = VERIFY if params["verify"] else None
        yield dump(await peer.client().get_card(signature_verifier=verifier))
    else:
        method, kind = UNARY[call]
        yield dump(await getattr(peer.client(), method)(kind.model_validate(params)))


if __name__ == "__main__":
    asyncio.run(serve(connect, perform))
