"""Google ADK's client: one remote agent, or an orchestrator that has two."""

import asyncio
import json
import re

import httpx
from a2a.client import ClientConfig, ClientFactory
from google.adk.agents import Agent, BaseAgent
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.events import Event
from google.adk.models.lite_llm import LiteLlm
from google.adk.runners import InMemoryRunner
from google.genai.types import Content, FunctionCall, FunctionResponse, Part

from serve import Json, headers, serve

DATA_PART = re.compile(rb"<a2a_datapart_json>(.*)</a2a_datapart_json>", re.DOTALL)


def remote(name: str, card_url: str, headers: dict[str, str], use_legacy: bool) -> RemoteA2aAgent:
    http = httpx.AsyncClient(headers=headers, timeout=600)
    return RemoteA2aAgent(name, card_url, httpx_client=http, use_legacy=use_legacy)


def orchestrator(specialists: list[BaseAgent]) -> Agent:
    return Agent(name="orchestrator", model=LiteLlm("openai/mock"), sub_agents=specialists)


def specialist(name: str, agent: Json, mode: str) -> BaseAgent:
    if mode != "blocking":
        return remote(name, agent["card_url"], headers(agent), use_legacy=mode == "legacy")
    http = httpx.AsyncClient(headers=headers(agent), timeout=600)
    factory = ClientFactory(ClientConfig(httpx_client=http, streaming=False))
    return RemoteA2aAgent(name, agent["card_url"], a2a_client_factory=factory)


def root_agent(setup: Json) -> BaseAgent:
    agents = [
        specialist(f"specialist_{number}", agent, setup["mode"])
        for number, agent in enumerate(setup["agents"], 1)
    ]
    return agents[0] if len(agents) == 1 else orchestrator(agents)


class Session:
    def __init__(self, setup: Json) -> None:
        self.runner = InMemoryRunner(root_agent(setup))
        self.runner.auto_create_session = True
        self.question: FunctionCall | None = None

    async def say(self, text: str, png: bytes | None) -> Json:
        parts = [answer_to(self.question, text) if self.question else Part(text=text)]
        if png:
            parts.append(Part.from_bytes(data=png, mime_type="image/png"))
        message = Content(role="user", parts=parts)
        run = self.runner.run_async(user_id="user", session_id="session", new_message=message)
        events = [event async for event in run]
        questions = [
            call
            for event in events
            for call in event.get_function_calls()
            if call.id in (event.long_running_tool_ids or ())
        ]
        self.question = questions[-1] if questions else None
        said = "".join(map(text_of, events))
        waiting = bool(questions) or input_is_required(events[-1])
        return {"text": said, "waiting": waiting, "shown": [*map(shown, events)]}


def input_is_required(event: Event) -> bool:
    """ADK makes no call of a status that has no message. It sends the next text to that task."""
    response = (event.custom_metadata or {}).get("a2a:response", {})
    return bool(response.get("status", {}).get("state") == "TASK_STATE_INPUT_REQUIRED")


def answer_to(question: FunctionCall, text: str) -> Part:
    confirms = question.name == "adk_request_confirmation"
    response: Json = {"confirmed": text == "yes"} if confirms else {"result": text}
    answer = FunctionResponse(id=question.id, name=question.name, response=response)
    return Part(function_response=answer)


def text_of(event: Event) -> str:
    parts = (event.content and event.content.parts) or []
    return event.error_message or "".join(it.text or "" for it in parts if not it.thought)


def shown(event: Event) -> Json:
    # These two are copies of the traffic, which the tests on the wire compare.
    traffic = {"custom_metadata": {"a2a:request", "a2a:response"}}
    dump = event.model_dump(mode="json", exclude_defaults=True, exclude=traffic)
    # ADK keeps a data part as bytes of JSON, with the keys in no fixed order.
    for number, part in enumerate((event.content and event.content.parts) or []):
        if part.inline_data and (wrapped := DATA_PART.fullmatch(part.inline_data.data or b"")):
            dump["content"]["parts"][number]["inline_data"]["data"] = json.loads(wrapped[1])
    return dump


asyncio.run(serve(Session))
