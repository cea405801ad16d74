"""The official MCP SDK delegates through a node that has no agent and no mesh port."""

import json
import subprocess

import pytest

from harness import DEADLINE_SECONDS, eventually, setting
from harness.mcp_host import connect
from harness.nodes import bearer, caller_entry
from harness.results import state

TOOLS = [
    f"a2a_{it}" for it in ("agents", "delegate", "wait", "cancel", "send_file", "answer", "tasks")
]


@pytest.fixture(scope="module")
def desk(hub):
    private = "[[agents]]\nname = 'unlisted'\nkind = 'echo'\n"
    hub.wait_for_agents(hub.join("other", private), ["unlisted"])
    # The four hosts are one caller, and delegate faster than a model would.
    allow = "[delegation]\nallow = ['remote']\nmax_per_minute = 1000\n"
    node = hub.join("desk", allow + caller_entry("host") + caller_entry("stranger"))
    hub.wait_for_agents(node, ["unlisted"])
    return node


@pytest.fixture(scope="module", params=["http-auto", "http-legacy", "stdio-auto", "stdio-legacy"])
def host(request, desk):
    with connect(desk, "host", *request.param.split("-")) as host:
        yield host


def delegate(host, words, conversation, meta=None, **more):
    arguments = {"agent": "remote", "message": words, "conversation": conversation} | more
    return host.call("a2a_delegate", meta, **arguments)


def state_at_remote(hub, words):
    task = hub.tasks_at_remote(words).get(words)
    return task and state(task)


def test_tools_are_listed(host):
    tools = host.tools()
    assert [it.name for it in tools] == TOOLS
    assert all(it.description and it.input_schema["type"] == "object" for it in tools)


def test_agents_are_those_that_may_be_called(host):
    listed = host.call("a2a_agents")
    assert [(it["name"], it["available"]) for it in listed["agents"]] == [("remote", True)]
    assert "remote" in listed["shown"]
    assert "script" in listed["shown"]


@pytest.mark.parametrize("agent", ["remote", "skill.script"])
def test_delegation_gives_the_answer(host, mark, agent):
    words = f"x-echo {mark} Héllo,\n世界"
    result = delegate(host, words, mark, agent=agent)
    assert (result["ok"], result["state"], result["answer"]) == (True, "completed", words)
    assert words in result["shown"]


def test_each_conversation_has_its_own_context(hub, host, mark):
    sent = [f"x-echo {mark} {it}" for it in ("one", "two", "three", "four")]
    delegate(host, sent[0], f"first-{mark}")
    delegate(host, sent[1], f"first-{mark}")
    delegate(host, sent[2], f"second-{mark}")
    delegate(host, sent[3], f"second-{mark}", {"a2a-mesh/session": f"third-{mark}"})
    tasks = hub.tasks_at_remote(mark)
    one, two, three, four = (tasks[it]["contextId"] for it in sent)
    assert one == two
    assert len({two, three, four}) == 3
    assert f"first-{mark}" not in json.dumps(tasks), "the conversation's key was revealed"


def test_call_without_a_conversation_begins_one_and_names_it(hub, host, mark):
    sent = [f"x-echo {mark} {it}" for it in ("one", "two", "three")]
    first = host.call("a2a_delegate", agent="remote", message=sent[0])
    assert first["conversation"] in first["shown"]
    delegate(host, sent[1], first["conversation"])
    host.call("a2a_delegate", agent="remote", message=sent[2])
    tasks = hub.tasks_at_remote(mark)
    one, two, three = (tasks[it]["contextId"] for it in sent)
    assert one == two != three


def test_next_message_answers_the_task_that_waits_for_input(hub, host, mark):
    asked = delegate(host, f"a question {mark}", mark)
    assert asked["state"] == "input-required"
    assert "anything else?" in asked["shown"]
    answered = delegate(host, f"x-echo {mark} no", mark)
    assert (answered["task_id"], answered["state"]) == (asked["task_id"], "completed")
    assert list(hub.tasks_at_remote(mark)) == [f"a question {mark}"]


def test_slow_task_is_handed_back_and_waited_for(host, mark):
    begun = delegate(host, f"x-pause {mark}", mark, wait_seconds=0)
    assert begun["state"] in ("submitted", "working")
    assert begun["task_id"] in begun["shown"]
    ended = host.call("a2a_wait", task_id=begun["task_id"])
    assert (ended["state"], ended["answer"]) == ("completed", "chunk-1 chunk-2")


def test_wait_reports_what_the_agent_is_doing_again_and_again(host, mark):
    words = f"x-slow {mark}"
    waiting, messages = host.watch("a2a_delegate", agent="remote", message=words, conversation=mark)
    eventually("progress", lambda: messages.count("Reading page 1") >= 3)
    [task] = host.call("a2a_tasks", conversation=mark)["tasks"]
    assert (task["agent"], task["state"], task["request"]) == ("remote", "working", words)
    host.call("a2a_cancel", task_id=task["task_id"])
    assert waiting.result().structured_content["state"] == "canceled"


@pytest.mark.parametrize("transport", ["http", "stdio"])
def test_progress_keeps_the_typescript_client_from_giving_up(desk, mark, transport):
    server = {
        "http": {"url": f"{desk.url}/mcp", "headers": bearer("host")},
        "stdio": {
            "command": str(setting("A2A_MESH_BIN")),
            "args": ["mcp", f"--config={desk.config}", "--caller=host"],
        },
    }[transport]

    def outcome(heeds_progress):
        call = {"agent": "remote", "message": f"x-slow {mark} {heeds_progress}"}
        options = {"timeout": 2000, "resetTimeoutOnProgress": heeds_progress}
        script = setting("INTEROP_SCRIPTS") / "mcp_host.mjs"
        command = ["node", script, json.dumps(server | {"call": call, "options": options})]
        return json.loads(subprocess.check_output(command, timeout=2 * DEADLINE_SECONDS))

    assert "timed out" in outcome(False)["error"]
    patient = outcome(True)
    assert patient["structuredContent"]["answer"] == "chunk-1 chunk-2"
    assert "Reading page 1" in patient["messages"]


@pytest.mark.parametrize("by_id", [True, False], ids=["by-id", "by-conversation"])
def test_question_that_is_data_is_shown_and_answered_with_data(hub, host, mark, by_id):
    words, data = f"x-approval {mark}", {"approved": True, "note": "Zürich"}
    asked = delegate(host, words, mark)
    assert json.loads(asked["answer"]) == {"approve": "payment-7"}
    assert asked["answer"] in asked["shown"]
    assert all(it in asked["next"] for it in ("a2a_answer", "`data`", mark))
    if by_id:
        answered = host.call("a2a_answer", task_id=asked["task_id"], data=data)
    else:
        answered = host.call("a2a_delegate", agent="remote", conversation=mark, data=data)
    assert answered["task_id"] == asked["task_id"]
    heard = [it["parts"] for it in hub.tasks_at_remote(mark)[words]["history"]]
    assert [{"data": data}] in heard


def test_cancel_reaches_the_agent_and_ends_a_wait(hub, host, mark):
    words = f"x-hang {mark}"
    task_id = delegate(host, words, mark, wait_seconds=0)["task_id"]
    waiting = host.begin("a2a_wait", task_id=task_id, wait_seconds=2 * DEADLINE_SECONDS)
    eventually("the agent to start", lambda: state_at_remote(hub, words) == "working")
    assert host.call("a2a_cancel", task_id=task_id)["state"] == "canceled"
    assert waiting.result().structured_content["state"] == "canceled"
    assert state_at_remote(hub, words) == "canceled"


def test_rejected_task_is_an_error_with_its_reason(host, mark):
    arguments = {"agent": "remote", "message": "tck-reject-task", "conversation": mark}
    assert "rejected" in host.refusal("a2a_delegate", **arguments)


def test_file_is_sent_with_the_type_that_its_name_implies(hub, host, mark):
    words, uri = f"x-echo {mark}", "https://example.com/report.pdf"
    result = host.call("a2a_send_file", peer="remote", uri=uri, text=words)
    assert result["state"] == "completed"
    assert uri in result["answer"]
    _, file = hub.tasks_at_remote(mark)[words]["history"][0]["parts"]
    assert (file["url"], file["mediaType"]) == (uri, "application/pdf")


def test_file_on_a_host_that_is_not_allowed_is_refused(host, receiver, mark):
    uri = f"{receiver.url}/{mark}.pdf"
    assert "outbound.files" in host.refusal("a2a_send_file", peer="remote", uri=uri)


@pytest.mark.parametrize("agent", ["nobody", "unlisted"])
def test_agent_that_is_unknown_or_not_allowed_is_refused(host, agent):
    assert agent in host.refusal("a2a_delegate", agent=agent, message="hello")


def test_missing_argument_is_named(host):
    assert "message" in host.refusal("a2a_delegate", agent="remote")


def test_another_callers_task_looks_missing(desk, host, mark):
    task_id = delegate(host, f"x-echo {mark}", mark)["task_id"]
    with connect(desk, "stranger") as stranger:
        for tool in ("a2a_wait", "a2a_cancel"):
            assert "not found" in stranger.refusal(tool, task_id=task_id)
        assert "not found" in stranger.refusal("a2a_answer", task_id=task_id, message="yes")
        assert stranger.call("a2a_tasks")["tasks"] == []


def test_http_needs_a_token(hub, desk):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    accept = {"accept": "application/json, text/event-stream"}
    assert hub.http.post(f"{desk.url}/mcp", json=call, headers=accept).status_code == 401
