"""Each framework's client, calling each server. What is compared is what it hands to its user."""

import json

import pytest

import allowed
from rig.clients import CLIENTS, assert_said
from rig.model import PNG, REFUSAL, Call, Refuse, Say
from rig.servers import VERSIONS

allow, cannot, needs_a_node = pytest.mark.allow, pytest.mark.cannot, pytest.mark.needs_a_node


pytestmark = [
    allow("microsoft_*-to-adk microsoft_*-to-mastra*", allowed.echoed_chain),
    allow("microsoft_*-to-langgraph microsoft_*-to-mastra*", allowed.model_is_streamed),
    allow("mastra_blocking-to-langgraph mastra_blocking-to-mastra*", allowed.model_is_streamed),
    # Pairs that do not understand each other directly.
    needs_a_node("adk_*-to-langgraph", "Its stream mixes 1.0 and 0.3", "no known payload field"),
    needs_a_node("mastra_streamed-to-langgraph", "Its stream mixes them", "empty stream payload"),
    needs_a_node(
        "adk_*-to-pydantic microsoft_*-to-pydantic",
        "fasta2a's timestamps have no time zone",
        "Failed to parse timestamp",
    ),
    needs_a_node(
        "strands_*-to-adk strands_*-to-pydantic",
        "The client reads only cards of 0.3",
        "Failed to validate agent card",
    ),
    needs_a_node(
        "strands_*-to-microsoft", "The card says 0.3, and the server speaks 1.0", "Invalid SSE"
    ),
    needs_a_node(
        "mastra_*-to-microsoft",
        "The card says 0.3, and the server speaks 1.0",
        "does not advertise a JSON-RPC interface",
    ),
    needs_a_node(
        "strands_*-to-mastra*", "Mastra's card is not below its URL", "Failed to fetch agent card"
    ),
    needs_a_node("microsoft_*-to-strands*", "The client speaks only 1.0", "Method not found"),
]


def pairs(clients, servers):
    cells = [pytest.param(c, s, id=f"{c}-to-{s}") for c in clients for s in servers]
    return pytest.mark.parametrize(("client", "server"), cells)


@pairs(CLIENTS, VERSIONS)
@allow("adk_*-to-mastra*", allowed.blank_event_for_the_snapshot)
@allow("microsoft_*-to-mastra*", allowed.streamed_artifact_id)
@allow("mastra_blocking-to-strands", allowed.joined_text_has_no_newlines)
@allow("microsoft_streamed-to-microsoft", allowed.joined_text_is_one_content)
def test_an_answer_after_a_tool_call(compare, drivers, client, server):
    def scenario(route):
        script = route.will(Call("weather", {"city": "Oslo"}), Say(("It ", "is ", "sunny")))
        reply = route.conversation(drivers, client, server).say(script.mark)
        assert_said(reply, "It is sunny")
        assert script.tool_said("Sunny in Oslo")
        return reply

    compare(scenario)


@pairs(CLIENTS, ["adk", "langgraph", "strands"])
@cannot("strands_* mastra_*", "These clients send no `contextId`", "forgotten")
def test_a_conversation(compare, drivers, client, server):
    def scenario(route):
        script = route.will(Say(("Hello Ada",)), Say(("You are Ada",)))
        conversation = route.conversation(drivers, client, server)
        first = conversation.say(f"I am Ada. {script.mark}")
        assert_said(first, "Hello Ada")
        second = conversation.say(f"Who am I? {script.mark}")
        assert_said(second, "You are Ada")
        assert "Hello Ada" in json.dumps(script.requests[-1]), "forgotten"
        return {"replies": [first, second]}

    compare(scenario)


@pairs(
    [it for it in CLIENTS if it != "strands_blocking"], ["adk", "langgraph", "strands", "mastra_1"]
)
@cannot("microsoft_*-to-adk mastra_*-to-adk", "Only ADK's client knows the form", "not paid")
@cannot("*-to-strands", "No client knows the form", "awaiting an interrupt response")
@allow("adk_*-to-adk adk_*-to-mastra*", allowed.blank_event_for_the_snapshot)
@allow("microsoft_*-to-mastra*", allowed.streamed_artifact_id)
def test_an_approval(compare, drivers, client, server):
    """Strands' client has no way to name the task that it answers."""

    def scenario(route):
        script = route.will(Call("pay", {"amount": 5}), Say(("Done",)))
        conversation = route.conversation(drivers, client, server)
        question = conversation.say(script.mark)
        assert question.get("waiting"), json.dumps(question)
        approved = conversation.say("yes")
        assert_said(approved, "Done")
        assert script.tool_said("Paid 5"), "not paid"
        return {"replies": [question, approved]}

    compare(scenario)


@pairs([it for it in CLIENTS if not it.startswith("mastra")], ["adk", "strands"])
def test_a_file(compare, drivers, client, server):
    """Mastra's client sends only a file's name."""

    def scenario(route):
        script = route.will(Say(("A dot",)))
        reply = route.conversation(drivers, client, server).say(script.mark, PNG)
        assert_said(reply, "A dot")
        assert PNG in json.dumps(script.requests), "no image"
        return reply

    compare(scenario)


@pairs(CLIENTS, ["adk", "strands"])
@cannot("microsoft_*-to-strands", "The client shows no failed task's status message", "no reason")
def test_a_model_error(compare, drivers, client, server):
    def scenario(route):
        reply = route.conversation(drivers, client, server).say(route.will(Refuse()).mark)
        # The agent goes on serving. Failures in a row would also open the node's breaker.
        after = route.conversation(drivers, client, server).say(route.will(Say(("Fine",))).mark)
        assert_said(after, "Fine")
        # ADK gives the model's words in a status, and then fails with words of its own.
        reasons = ["Agent execution failed", *([REFUSAL] if server == "adk" else [])]
        assert any(it in json.dumps(reply) for it in reasons), "no reason"
        return reply

    compare(scenario)
