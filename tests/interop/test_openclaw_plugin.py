"""The plugin of `deploy/openclaw`, installed in a real OpenClaw."""

import json
import re

import pytest

from harness import eventually
from harness.client import message
from harness.nodes import bearer, token
from harness.openclaw import PLUGIN, TURN_SECONDS, GatewayError
from harness.results import state, text

TOOLS = json.loads((PLUGIN / "tools.json").read_text())


def delegate(words, agent="remote", **more):
    return "a2a_delegate", {"agent": agent, "message": words, **more}


def send(hub, node, caller, agent, words):
    """Returns the task at once."""
    sent = {
        "message": message("m", ({"text": words},)),
        "configuration": {"returnImmediately": True},
    }
    url = f"{node.url}/agents/{agent}/a2a/jsonrpc"
    return hub.call(url, "SendMessage", sent, bearer(caller))["task"]


def test_tools_are_the_nodes(hub):
    headers = bearer("sdk") | {"accept": "application/json, text/event-stream"}
    listed = hub.call(f"{hub.node.url}/mcp", "tools/list", {}, headers)["tools"]
    for tool in listed:
        tool["inputSchema"]["properties"].pop("conversation", None)
    assert [{key: it[key] for key in TOOLS[0]} for it in listed] == TOOLS
    manifest = json.loads((PLUGIN / "openclaw.plugin.json").read_text())
    assert sorted(manifest["contracts"]["tools"]) == sorted(it["name"] for it in TOOLS)
    assert manifest["toolMetadata"] == {it["name"]: {"optional": True} for it in TOOLS}


def test_model_gets_the_tools_and_the_skill_and_no_token(openclaw, model, mark):
    turn = model.will_call(("a2a_agents", {}))
    openclaw.chat(mark, turn.mark)
    assert "remote" in turn.results()[0]
    request = turn.requests[-1]
    assert {it["function"]["name"] for it in request["tools"]} >= {it["name"] for it in TOOLS}
    assert "skills/a2a-mesh/SKILL.md" in json.dumps(request["messages"][0])
    assert token("openclaw") not in json.dumps(request)


def test_each_conversation_has_its_own_context_at_the_remote_agent(hub, openclaw, model, mark):
    sent = [f"x-echo {mark} {it}" for it in ("one", "two", "three")]
    for conversation, words in zip(("first", "first", "second"), sent, strict=True):
        turn = model.will_call(delegate(words))
        openclaw.chat(f"{conversation}-{mark}", turn.mark)
        assert words in turn.results()[0]

    tasks = hub.tasks_at_remote(mark)
    assert {words: state(it) for words, it in tasks.items()} == dict.fromkeys(sent, "completed")
    one, two, three = (tasks[it]["contextId"] for it in sent)
    assert one == two != three
    assert f"first-{mark}" not in json.dumps(tasks), "the session key was revealed"


def test_chat_finds_its_own_task_again_and_answers_it_with_data(hub, openclaw, model, mark):
    def result(conversation, call):
        turn = model.will_call(call)
        openclaw.chat(conversation, turn.mark)
        return turn.results()[0]

    words, data = f"x-approval {mark}", {"approved": True}
    assert "payment-7" in result(mark, delegate(words))
    assert result(f"other-{mark}", ("a2a_tasks", {})) == "There is no such task."
    listed = result(mark, ("a2a_tasks", {}))
    [task_id] = re.findall(r"Task (\S+) of remote is input-required", listed)
    result(mark, ("a2a_answer", {"task_id": task_id, "data": data}))
    assert [{"data": data}] in [it["parts"] for it in hub.tasks_at_remote(mark)[words]["history"]]


def test_ring_of_delegations_is_refused(hub, openclaw, model):
    inner = model.will_say("Never asked.")
    outer = model.will_call(delegate(inner.mark, agent="claw"))
    send(hub, hub.node, "sdk", "claw", outer.mark)
    [result] = eventually(
        "the call's result", lambda: outer.requests and outer.results(), TURN_SECONDS
    )
    assert "comes from agent claw, and may not be delegated back" in result
    assert not inner.requests


def test_tools_work_over_mcp_too(hub, openclaw, model, mark):
    _, arguments = delegate(f"x-echo {mark}")
    turn = model.will_call(("mesh__a2a_delegate", arguments))
    openclaw.chat(mark, turn.mark)
    assert f"x-echo {mark}" in turn.results()[0]
    assert [state(it) for it in hub.tasks_at_remote(mark).values()] == ["completed"]


def test_refusal_reaches_the_model(openclaw, model, mark):
    turn = model.will_call(delegate("hello", agent="nobody"))
    openclaw.chat(mark, turn.mark)
    assert "nobody" in turn.results()[0]


def test_status(openclaw):
    status = openclaw.call("a2a.status", {}, "operator.read")
    assert status["url"] == openclaw.node.url
    assert {it["name"]: it["available"] for it in status["agents"]}["remote"]


def test_send_is_counted_and_audited(openclaw, mark):
    def completed():
        return openclaw.call("a2a.metrics", {}, "operator.read")["metrics"]["tasks"]["completed"]

    before = completed()
    sent = openclaw.call("a2a.send", {"peer": "remote", "message": {"text": f"x-echo {mark}"}})
    task = sent["response"]
    assert (sent["statusCode"], state(task), text(task)) == (200, "completed", f"x-echo {mark}")
    eventually("the count to rise", lambda: completed() > before)

    def audited():
        log = openclaw.call("a2a.audit", {"count": 2}, "operator.admin")
        assert log["count"] == len(log["entries"]) <= 2
        return task["id"] in json.dumps(log["entries"])

    eventually("the task to be audited", audited)


def test_send_to_an_unknown_peer_fails(openclaw):
    with pytest.raises(GatewayError, match="nobody") as failure:
        openclaw.call("a2a.send", {"peer": "nobody", "message": {"text": "hello"}})
    assert "nobody" in failure.value.payload["error"]


@pytest.mark.parametrize(
    ("method", "scope"), [("a2a.send", "operator.read"), ("a2a.audit", "operator.write")]
)
def test_method_needs_its_scope(openclaw, method, scope):
    with pytest.raises(GatewayError, match="missing scope"):
        openclaw.call(method, {}, scope)


def test_push_is_registered_and_unregistered(hub, openclaw, receiver, mark):
    kept, dropped = (send(hub, openclaw.node, "openclaw", "remote", "x-hang")["id"] for _ in "12")
    url = f"{receiver.url}/{mark}"
    for task_id in (kept, dropped):
        hook = {"taskId": task_id, "url": url, "token": mark}
        answer = openclaw.call("a2a.pushNotification.register", hook)
        assert answer == {"taskId": task_id, "registered": True}
    for removed in (True, False):
        answer = openclaw.call("a2a.pushNotification.unregister", {"taskId": dropped})
        assert answer == {"taskId": dropped, "removed": removed}

    for task_id in (dropped, kept):
        endpoint = f"{openclaw.node.url}/a2a/jsonrpc"
        hub.call(endpoint, "CancelTask", {"id": task_id}, bearer("openclaw"))
    [delivery] = eventually("a notification", lambda: receiver.received(url))
    assert (delivery.body["taskId"], delivery.body["state"]) == (kept, "canceled")
    assert delivery.headers["authorization"] == f"Bearer {mark}"
