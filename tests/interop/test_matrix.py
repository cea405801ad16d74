"""Every client on every binding, through two nodes, to every agent on every binding."""

import base64
import hashlib

import pytest

import sdk_bugs
from harness import eventually
from harness.client import SdkError
from harness.results import chunks, parts, replay, state, streamed_text, text

GREETING = {"text": "héllo\n世界 🌍"}
CONTENT = bytes(range(255, -1, -1)) * 100 + b"\xff"
FILE = {
    "raw": base64.b64encode(CONTENT).decode(),
    "filename": "sent.pdf",
    "mediaType": "application/pdf",
}


def test_send(client):
    task = client.send("x-echo", GREETING)
    assert (state(task), parts(task)) == ("completed", [GREETING])


def test_lone_message(client):
    [event] = client.stream("tck-message-response")
    assert event["message"]["parts"] == [{"text": "Direct message response"}]


def test_stream(client, sdk):
    events = client.stream("x-chunks")
    assert (state(replay(events)), streamed_text(events)) == ("completed", "chunk-1 chunk-2")
    assert [bool(it.get("lastChunk")) for it in chunks(events)] == [False, True]
    if sdk.endswith("03"):
        finals = [bool(it["statusUpdate"].get("final")) for it in events if "statusUpdate" in it]
        assert finals[-1] and not any(finals[:-1])


@sdk_bugs.APPEND_IS_DROPPED
def test_streamed_chunks_append(client):
    assert text(replay(client.stream("x-chunks"))) == "chunk-1 chunk-2"


def test_get(client):
    sent = client.send("x-echo", GREETING)
    task = client.call("get", id=sent["id"])
    assert (task["id"], task["contextId"]) == (sent["id"], sent["contextId"])
    assert (state(task), parts(task)) == ("completed", [GREETING])


def test_cancel_stops_the_agents_own_task(client, mesh, agent):
    task_id = client.send("x-hang", returnImmediately=True)["id"]
    own_id = eventually("the agent's task id", lambda: text(client.call("get", id=task_id)))
    assert mesh.state_at_agent(agent, own_id) == "working"
    assert state(client.call("cancel", id=task_id)) == "canceled"
    eventually("the agent to stop", lambda: mesh.state_at_agent(agent, own_id) == "canceled")


def test_second_turn(client):
    first = client.send("ask", {"text": "one "})
    assert state(first) == "input_required"
    assert first["status"]["message"]["parts"] == [{"text": "anything else?"}]
    second = replay(client.stream("ask", {"text": "two "}, task=first))
    assert state(second) == "input_required"
    third = client.send("x-echo", {"text": "three"}, task=first)
    assert (third["id"], state(third), text(third)) == (first["id"], "completed", "one two three")


def test_file_reaches_the_agent(client):
    [seen] = parts(client.send("x-describe", FILE))
    assert seen["data"]["sha256"] == hashlib.sha256(CONTENT).hexdigest()
    assert seen["data"]["mediaType"] == "application/pdf"


def test_file_comes_from_the_agent(client):
    [file] = parts(client.send("x-binary"))
    assert base64.b64decode(file["raw"]) == bytes(range(256)) * 3
    assert file["mediaType"] == "image/png"


def test_file_by_url(client):
    link = {"url": "https://example.com/a.pdf", "mediaType": "application/pdf"}
    [file] = parts(client.send("x-echo", link))
    assert {key: file[key] for key in link} == link


@sdk_bugs.FILE_NAME_IS_DROPPED
def test_file_keeps_its_name(client):
    assert parts(client.send("x-echo", FILE)) == [FILE]


def test_data(client):
    data = {"data": {"city": "Zürich", "days": [1, 2.5], "deep": {"yes": True}}}
    assert parts(client.send("x-echo", data)) == [data]


@sdk_bugs.NULL_CANNOT_BE_SENT
def test_null_in_data(client):
    data = {"data": {"one": 1, "none": None}}
    assert parts(client.send("x-echo", data)) == [data]


def test_push_arrives_in_the_registrants_dialect(client, sdk, hook, receiver):
    task = client.send("x-echo", returnImmediately=True, taskPushNotificationConfig=hook)

    def tells_of_completion(body):
        if sdk.endswith("03"):
            assert (body["kind"], body["id"]) == ("task", task["id"])
            return body["status"]["state"] == "completed"
        [(kind, event)] = body.items()
        assert kind in ("task", "statusUpdate", "artifactUpdate")
        assert event["id" if kind == "task" else "taskId"] == task["id"]
        return event.get("status", {}).get("state") == "TASK_STATE_COMPLETED"

    eventually(
        "the last notification",
        lambda: any(tells_of_completion(it.body) for it in receiver.received(hook["url"])),
    )
    for delivery in receiver.received(hook["url"]):
        assert delivery.headers["x-a2a-notification-token"] == hook["token"]
        credentials = hook["authentication"]["credentials"]
        assert delivery.headers["authorization"] == f"Bearer {credentials}"


def test_unknown_task_is_not_found(client, sdk, binding):
    # Python 0.3 alone has no error type for it.
    untyped = {"jsonrpc": "code=-32001", "rest": "HTTP Error 404", "grpc": "StatusCode.NOT_FOUND"}
    with pytest.raises(SdkError, match=untyped[binding] if sdk == "py03" else "TaskNotFoundError"):
        client.call("get", id="no-such-task")
