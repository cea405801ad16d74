"""Strands' client. It keeps no conversation, and cannot answer a question."""

import asyncio

import httpx
from a2a.client import ClientConfig
from strands.agent.a2a_agent import A2AAgent
from strands.types.content import ContentBlock

from serve import Json, headers, serve


def remote(url: str, headers: dict[str, str]) -> A2AAgent:
    http = httpx.AsyncClient(headers=headers, timeout=600)
    return A2AAgent(url, client_config=ClientConfig(httpx_client=http))


class Session:
    def __init__(self, setup: Json) -> None:
        [agent] = setup["agents"]
        self.agent = remote(agent["url"], headers(agent))

    async def say(self, text: str, png: bytes | None) -> Json:
        prompt: list[ContentBlock] = [{"text": text}]
        if png:
            prompt.append({"image": {"format": "png", "source": {"bytes": png}}})
        result = await self.agent.invoke_async(prompt)
        return {
            "text": "".join(it["text"] for it in result.message["content"]),
            "waiting": result.stop_reason == "interrupt",
            "shown": {"message": result.message, "stop": result.stop_reason, "state": result.state},
        }


asyncio.run(serve(Session))
