"""Each server, called by a client that uses no SDK."""

import base64
import json

import httpx
import pytest

import allowed
from rig import CALL_SECONDS, tasks
from rig.halting import HALTING, until_held
from rig.model import PNG, REFUSAL, Call, Refuse, Say
from rig.servers import VERSIONS
from rig.wire import File

each_server = pytest.mark.parametrize("server", VERSIONS)
allow, cannot = pytest.mark.allow, pytest.mark.cannot

pytestmark = [
    allow("adk mastra*", allowed.echoed_chain),
    allow("mastra*", allowed.history_keeps_statuses),
]

WORDS = ("It ", "is ", "sunny")
ANSWER = "It is sunny"


def streamed_turn(wire, *parts, **ids):
    """A stream's events, and the task after it."""
    events = list(wire.stream(*parts, **ids))
    known = ids if "taskId" in ids else tasks.ids(events[0])
    task = wire.get(known["taskId"])
    for key, value in known.items():
        assert {it[key] for it in tasks.holders(events, key)} <= {value}
    assert (task["id"], task["contextId"]) == (known["taskId"], known["contextId"])
    return {"events": events, "get": task}


def assert_answered(turn, answer):
    assert tasks.state(turn["events"][-1]) == "completed", json.dumps(turn["events"][-1])
    assert tasks.streamed_answer(turn["events"]).endswith(answer)
    assert tasks.state(turn["get"]) == "completed"


@each_server
@allow("strands microsoft", allowed.joined_text)
@allow("langgraph mastra*", allowed.model_is_streamed)
@allow("langgraph*", allowed.get_keeps_artifacts)
@allow("langgraph*", allowed.status_has_no_made_up_message)
def test_a_blocking_send(compare, server):
    def scenario(route):
        wire = route.wire(server)
        task = wire.send(route.will(Say(WORDS)).mark)
        if route.direct and server == "pydantic":  # fasta2a never blocks.
            task = wire.poll(task["id"])
        assert (tasks.state(task), tasks.answer(task)) == ("completed", ANSWER)
        return {"send": task, "get": wire.get(task["id"])}

    compare(scenario)


def streamed_answer(test):
    """The differences in any turn that is streamed to its answer."""
    for mark in [
        allow("langgraph*", allowed.get_keeps_artifacts),
        allow("langgraph*", allowed.status_has_no_made_up_message),
        allow("mastra*", allowed.agent_speaks_after_the_snapshot),
        allow("pydantic", allowed.first_chunk_does_not_append),
    ]:
        test = mark(test)
    return test


@each_server
@streamed_answer
@allow("strands microsoft mastra*", allowed.joined_text)
def test_a_streamed_send(compare, server):
    def scenario(route):
        turn = streamed_turn(route.wire(server), route.will(Say(WORDS)).mark)
        assert_answered(turn, ANSWER)
        return turn

    compare(scenario)


@each_server
@allow("strands microsoft", allowed.joined_text)
@allow("langgraph mastra*", allowed.model_is_streamed)
@allow("langgraph*", allowed.get_keeps_artifacts)
@allow("langgraph*", allowed.status_has_no_made_up_message)
def test_a_polled_send(compare, server):
    def scenario(route):
        wire = route.wire(server)
        blocks = route.direct and server == "langgraph"  # It ignores `returnImmediately`.
        script = route.will(Say(WORDS, held=not blocks))
        sent = wire.send(script.mark, wait=False)
        assert blocks or tasks.state(sent) in tasks.UNDER_WAY
        script.release.set()
        task = wire.poll(sent["id"])
        assert (tasks.state(task), tasks.answer(sent if blocks else task)) == ("completed", ANSWER)
        # So that the answer which LangGraph's get lacks can be compared with a node's get.
        return {"send": sent if blocks else task, "get": task}

    compare(scenario)


@each_server
@streamed_answer
@allow("strands", allowed.joined_text)
def test_a_conversation(compare, server):
    # The Microsoft executor makes a new session for each task, and this Mastra agent has no memory.
    remembers = not server.startswith(("microsoft", "mastra"))

    def scenario(route):
        wire, replies = route.wire(server), ["Hello Ada", "You are Ada", "Goodbye Ada"]
        script = route.will(*(Say((it,)) for it in replies))
        turns = [streamed_turn(wire, f"I am Ada. {script.mark}")]
        context = turns[0]["get"]["contextId"]
        for question in ("Who am I?", "Goodbye."):
            turns.append(streamed_turn(wire, f"{question} {script.mark}", contextId=context))
        for turn, reply in zip(turns, replies, strict=True):
            assert_answered(turn, reply)
        assert {it["get"]["contextId"] for it in turns} == {context}
        assert len({it["get"]["id"] for it in turns}) == 3
        assert ("Hello Ada" in json.dumps(script.requests[-1])) == remembers
        return {"turns": turns}

    compare(scenario)


@each_server
@streamed_answer
@allow("strands microsoft mastra*", allowed.joined_text)
def test_a_tool_call(compare, server):
    def scenario(route):
        script = route.will(Call("weather", {"city": "Oslo"}), Say(WORDS))
        turn = streamed_turn(route.wire(server), script.mark)
        assert_answered(turn, ANSWER)
        assert script.tool_said("Sunny in Oslo")
        return turn

    compare(scenario)


def approval_of(question, server):
    if server == "adk":
        call = tasks.holders(question["get"]["status"], "args")[0]
        data = {"id": call["id"], "name": call["name"], "response": {"confirmed": True}}
        return {"data": data, "metadata": {"adk_type": "function_response"}}
    if server.startswith("strands"):
        [interrupt] = tasks.holders(question["get"]["status"], "interruptId")
        response = {"interruptId": interrupt["interruptId"], "response": "yes"}
        return {"data": {"interruptResponse": response}}
    return "yes"


def ask_for_approval(route, server):
    wire, script = route.wire(server), route.will(Call("pay", {"amount": 5}), Say(("Done",)))
    question = streamed_turn(wire, script.mark)
    assert tasks.state(question["events"][-1]) == "input-required", "no question"
    assert tasks.state(question["get"]) == "input-required"
    return wire, script, question


NEVER_ASKS = cannot("microsoft pydantic", "Their A2A servers never ask for input", "no question")


@each_server
@NEVER_ASKS
@streamed_answer
@allow("strands", allowed.joined_text)
@allow("langgraph", allowed.history_keeps_questions_and_answers)
@allow("mastra*", allowed.later_turn_replays_no_history)
@allow("adk strands*", allowed.later_turn_opens_with_the_task)
def test_an_approval(compare, server):
    def scenario(route):
        wire, script, question = ask_for_approval(route, server)
        right = approval_of(question, server)
        approved = streamed_turn(wire, right, **tasks.ids(question["events"][0]))
        assert_answered(approved, "Done")
        assert script.tool_said("Paid 5")
        return {"turns": [question, approved]}

    compare(scenario)


@each_server
@NEVER_ASKS
@cannot("adk", "ADK takes any other message for a new request, and ends the task", "not waiting")
@streamed_answer
@allow("strands", allowed.joined_text)
@allow("langgraph", allowed.history_keeps_questions_and_answers)
@allow("mastra*", allowed.later_turn_replays_no_history)
@allow("strands*", allowed.later_turn_opens_with_the_task)
@allow("strands*", allowed.refusal_is_in_the_status)
def test_an_approval_answered_wrongly_and_then_rightly(compare, server):
    def scenario(route):
        wire, script, question = ask_for_approval(route, server)
        ids = tasks.ids(question["events"][0])
        right = approval_of(question, server)
        refused = streamed_turn(wire, "maybe", **ids)
        assert tasks.state(refused["get"]) == "input-required", "not waiting"
        if server.startswith("strands"):
            assert "awaiting an interrupt response" in json.dumps(refused["events"][-1]["error"])
        else:
            assert tasks.state(refused["events"][-1]) == "input-required"
        assert len(script.requests) == 1
        approved = streamed_turn(wire, right, **ids)
        assert_answered(approved, "Done")
        assert script.tool_said("Paid 5")
        return {"turns": [question, refused, approved]}

    compare(scenario)


@pytest.mark.parametrize("server", [*VERSIONS, "langgraph_03"])
@cannot("langgraph", "It reads only the file parts of 0.3", "Unsupported part type")
@cannot("microsoft", "Its executor passes on only the text", "no image")
@streamed_answer
@allow("strands mastra*", allowed.joined_text)
def test_a_file(compare, server):
    def scenario(route):
        script, image = route.will(Say(WORDS)), File("dot.png", "image/png", base64.b64decode(PNG))
        turn = streamed_turn(route.wire(server), script.mark, image)
        assert_answered(turn, ANSWER)
        assert PNG in json.dumps(script.requests), "no image"
        return turn

    compare(scenario)


REASONS = {
    "adk": "Agent execution failed",
    "langgraph": "An internal error occurred",
    "strands": "Agent execution failed",
    "microsoft": REFUSAL,
    "pydantic": "",
    "mastra": REFUSAL,
}


@each_server
@allow("langgraph", allowed.get_keeps_the_reason)
@allow("mastra*", allowed.agent_speaks_after_the_snapshot)
def test_a_model_error(compare, server):
    def scenario(route):
        turn = streamed_turn(route.wire(server), route.will(Refuse()).mark)
        status = turn["events"][-1]["statusUpdate"]["status"]
        assert status["state"] == tasks.state(turn["get"]) == "failed"
        assert REASONS[server.split("_")[0]] in tasks.text(status.get("message", {}))
        return turn

    compare(scenario)


@each_server
@cannot("pydantic", "fasta2a takes no cancel while its worker is busy", "timed out")
@allow("strands microsoft", allowed.joined_text)
@allow("mastra*", allowed.agent_speaks_after_the_snapshot)
@allow("langgraph", allowed.canceled_is_not_completed)
@allow("strands*", allowed.canceled_once)
@allow("adk", allowed.canceled_repeats_no_metadata)
def test_cancel(compare, server):
    def scenario(route):
        wire, script = route.wire(server), route.will(*HALTING)
        stream = wire.stream(script.mark)
        events = until_held(stream, script, server)
        task_id = events[0]["task"]["id"]
        if server == "pydantic":  # The call never returns, so there is no point in waiting long.
            wire.http.timeout = httpx.Timeout(2)
        canceled = wire.cancel(task_id)
        assert tasks.state(canceled) == "canceled"
        assert script.hung_up.wait(CALL_SECONDS), "the agent did not stop"
        events += stream
        task = wire.get(task_id)
        assert tasks.state(task) == "canceled"
        return {"cancel": canceled, "events": events, "get": task}

    compare(scenario)
