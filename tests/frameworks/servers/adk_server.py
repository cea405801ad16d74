"""A Google ADK agent. The argument is the port."""

import sys

import uvicorn
from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import Agent
from google.adk.models.lite_llm import LiteLlm
from google.adk.tools.function_tool import FunctionTool

from tools import pay, weather

port = int(sys.argv[1])
agent = Agent(
    name="assistant",
    description="Tells the weather and pays bills.",
    model=LiteLlm("openai/mock"),
    tools=[weather, FunctionTool(pay, require_confirmation=True)],
)
app = to_a2a(agent, host="127.0.0.1", port=port)
uvicorn.run(app, host="127.0.0.1", port=port)
