"""A Microsoft Agent Framework agent. The argument is the port."""

import sys

import uvicorn
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCapabilities, AgentCard, AgentInterface
from agent_framework import Agent
from agent_framework.a2a import A2AExecutor
from agent_framework.openai import OpenAIChatCompletionClient
from starlette.applications import Starlette

from tools import weather

port = int(sys.argv[1])
agent = Agent(OpenAIChatCompletionClient(model="mock"), name="assistant", tools=[weather])
card = AgentCard(
    name="assistant",
    description="Tells the weather.",
    version="1.0.0",
    default_input_modes=["text"],
    default_output_modes=["text"],
    capabilities=AgentCapabilities(streaming=True),
    supported_interfaces=[
        AgentInterface(url=f"http://127.0.0.1:{port}/", protocol_binding="JSONRPC"),
    ],
)
handler = DefaultRequestHandler(A2AExecutor(agent, stream=True), InMemoryTaskStore(), card)
app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])
uvicorn.run(app, host="127.0.0.1", port=port)
