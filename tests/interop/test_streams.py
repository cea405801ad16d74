"""Subscriptions, heartbeats, and agents that cannot stream."""

import pytest

import sdk_bugs
from harness import dialect, eventually
from harness.client import message
from harness.mesh import BARE_AGENTS
from harness.nodes import bearer
from harness.results import chunks, replay, state, streamed_text, text

one_agent = pytest.mark.parametrize("agent", ["py1-jsonrpc"])


@one_agent
def test_subscribe_gives_a_snapshot_and_then_updates(client, mesh, sdk, agent):
    task = {"id": client.send("x-hang", returnImmediately=True)["id"]}
    so_far = eventually("an artifact", lambda: text(client.call("get", **task)))
    events = client.items("subscribe", task)
    first = next(events)
    assert (state(first["task"]), text(first["task"])) == ("working", so_far)
    mesh.call(f"{mesh.url}/agents/{agent}/a2a/jsonrpc", "CancelTask", task, bearer(sdk))
    assert state(replay([first, *events])) == "canceled"


@pytest.mark.parametrize("agent", BARE_AGENTS, ids="to-{}".format)
def test_polled_agent_still_gives_a_stream(client):
    events = client.stream("x-late", {"text": "at last"})
    assert state(events[0]["task"]) in ("submitted", "working")
    task = replay(events)
    assert (state(task), text(task)) == ("completed", "at last")


@sdk_bugs.APPEND_IS_DROPPED
@pytest.mark.parametrize("agent", BARE_AGENTS, ids="to-{}".format)
def test_artifact_that_grows_between_polls_is_appended_to(client, tmp_path):
    gate = tmp_path / "gate"
    request = {"message": message("x-gated", ({"text": str(gate)},)), "configuration": {}}
    events = []
    for event in client.items("stream", request):
        events.append(event)
        if chunks(events):
            gate.touch()
    task = replay(events)
    assert (state(task), text(task)) == ("completed", "chunk-1 chunk-2")


@one_agent
@pytest.mark.parametrize("binding", ["jsonrpc", "rest"])
def test_client_tolerates_heartbeats(client):
    events = client.stream("x-pause")
    assert (state(replay(events)), streamed_text(events)) == ("completed", "chunk-1 chunk-2")


@pytest.mark.parametrize("version", ["1.0", "0.3"])
@pytest.mark.parametrize("binding", ["jsonrpc", "rest"])
def test_that_silence_is_filled_with_heartbeats(mesh, version, binding):
    """SDKs hide comments, so this shows that the test above has something to tolerate."""
    new = {"message": message("x-pause"), "configuration": {}}
    rpc = {"jsonrpc": "2.0", "id": 1}
    old_rest = {key.replace("parts", "content"): it for key, it in new["message"].items()}
    old_rpc = dialect.request_to_03("stream", new)
    path, body = {
        ("1.0", "jsonrpc"): ("", rpc | {"method": "SendStreamingMessage", "params": new}),
        ("0.3", "jsonrpc"): ("", rpc | {"method": "message/stream", "params": old_rpc}),
        ("1.0", "rest"): ("/message:stream", new),
        ("0.3", "rest"): ("/v1/message:stream", {"message": old_rest}),
    }[version, binding]
    url = f"{mesh.url}/agents/py1-jsonrpc/a2a/{binding}{path}"
    stream = mesh.http.post(url, json=body, headers=bearer("py1")).text
    assert "\n:" in stream[stream.index("data:") : stream.index("chunk-2")]
