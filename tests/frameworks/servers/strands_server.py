"""A Strands agent. The arguments are the port, and `compliant` or `legacy` for how it streams."""

import sys

from strands import Agent, ToolContext, tool
from strands.models.openai import OpenAIModel
from strands.multiagent.a2a import A2AServer

import tools


@tool(context=True)
def pay(amount: int, tool_context: ToolContext) -> str:
    """Pays a bill, once a person agrees."""
    answer = tool_context.interrupt("approval", reason=f"Pay {amount}?")
    return tools.pay(amount) if answer == "yes" else "Not paid"


def create_agent(context_id: str) -> Agent:
    return Agent(
        name="assistant",
        description="Tells the weather and pays bills.",
        model=OpenAIModel(model_id="mock"),
        tools=[tool(tools.weather), pay],
        callback_handler=None,
    )


port, compliant = int(sys.argv[1]), sys.argv[2] == "compliant"
server = A2AServer(agent_factory=create_agent, port=port, enable_a2a_compliant_streaming=compliant)
server.serve()
