"""A Pydantic AI agent. The argument is the port."""

import sys

import uvicorn
from fasta2a.pydantic_ai import agent_to_a2a
from pydantic_ai import Agent

from tools import weather

port = int(sys.argv[1])
agent = Agent("openai-chat:mock", name="assistant", tools=[weather])
app = agent_to_a2a(agent, url=f"http://127.0.0.1:{port}")
uvicorn.run(app, host="127.0.0.1", port=port)
