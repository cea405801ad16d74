"""An ADK orchestrator whose specialists are a LangGraph and a Strands agent."""

import json

import pytest

import allowed
from rig.clients import assert_said
from rig.model import Call, Say

allow, needs_a_node = pytest.mark.allow, pytest.mark.needs_a_node


def transfer_to(specialist):
    return Call("transfer_to_agent", {"agent_name": specialist})


@pytest.mark.parametrize("client", ["adk_legacy", "adk_new", "adk_blocking"])
@needs_a_node(
    "adk_legacy adk_new", "LangGraph's stream mixes 1.0 and 0.3", "no known payload field"
)
@allow("adk_blocking", allowed.model_is_streamed)
@allow("adk_blocking", allowed.joined_text_is_one_adk_part)
def test_two_specialists_and_an_approval(compare, drivers, client):
    def scenario(route):
        script = route.will(
            transfer_to("specialist_1"),
            Call("pay", {"amount": 5}),
            # LangGraph's question is no function call, so ADK gives the answer to the orchestrator.
            transfer_to("specialist_1"),
            Say(("Done",)),
            transfer_to("specialist_2"),
            Call("weather", {"city": "Oslo"}),
            Say(("It ", "is ", "sunny")),
        )
        conversation = route.conversation(drivers, client, "langgraph", "strands")
        question = conversation.say(f"Pay the bill. {script.mark}")
        assert question.get("waiting"), json.dumps(question)
        assert "Pay 5?" in json.dumps(question)
        assert not script.tool_said("Paid 5")
        approved = conversation.say("yes")
        assert_said(approved, "Done")
        assert script.tool_said("Paid 5"), "not paid"
        weather = conversation.say(f"How is Oslo? {script.mark}")
        assert_said(weather, "It is sunny")
        assert script.tool_said("Sunny in Oslo")
        return {"replies": [question, approved, weather]}

    compare(scenario)
