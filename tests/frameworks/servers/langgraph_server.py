"""A LangGraph agent, which `langgraph dev` serves as langgraph.json says."""

from langchain.agents import create_agent
from langgraph.types import interrupt

import tools


def pay(amount: int) -> str:
    """Pays a bill, once a person agrees."""
    while not interrupt(f"Pay {amount}?").startswith("yes"):
        pass
    return tools.pay(amount)


graph = create_agent("openai:mock", tools=[tools.weather, pay])
