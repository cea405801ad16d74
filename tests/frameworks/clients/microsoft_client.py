"""Microsoft Agent Framework's client, which calls its URL without reading a card."""

import asyncio

import httpx
from agent_framework import Content, Message
from agent_framework.a2a import A2AAgent

from serve import Json, headers, serve


def remote(url: str, headers: dict[str, str]) -> A2AAgent:
    http = httpx.AsyncClient(headers=headers, timeout=600)
    return A2AAgent(name="specialist", url=url, http_client=http)


class Session:
    def __init__(self, setup: Json) -> None:
        [agent] = setup["agents"]
        self.agent = remote(agent["url"], headers(agent))
        self.session = self.agent.create_session()
        self.streamed = setup["mode"] == "streamed"

    async def say(self, text: str, png: bytes | None) -> Json:
        contents = [Content.from_text(text)]
        if png:
            contents.append(Content.from_data(png, "image/png"))
        message = Message("user", contents)
        updates = []
        if self.streamed:
            stream = self.agent.run(message, session=self.session, stream=True)
            updates = [update.to_dict() async for update in stream]
            response = await stream.get_final_response()
        else:
            response = await self.agent.run(message, session=self.session)
        return {
            "text": response.text,
            "waiting": bool(response.user_input_requests),
            "shown": {"updates": updates, "response": response.to_dict()},
        }


asyncio.run(serve(Session))
