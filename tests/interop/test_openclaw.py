"""A stock SDK calls the hub, and a real OpenClaw answers from behind another node."""

import base64
import struct
import threading
import zlib

import pytest

from harness import eventually
from harness.client import Client, Driver, message
from harness.nodes import bearer
from harness.openclaw import TURN_SECONDS
from harness.results import chunks, replay, state, text


@pytest.fixture(scope="module")
def driver(processes):
    return Driver(processes, "py1", TURN_SECONDS)


@pytest.fixture
def claw(driver, hub, openclaw):
    return Client(driver, "jsonrpc", f"{hub.node.url}/agents/claw", bearer("sdk"))


def request(words, **fields):
    return {"message": message("m", ({"text": words},)) | fields, "configuration": {}}


def ended(client, task_id):
    def probe():
        task = client.call("get", id=task_id)
        return task if state(task) not in ("submitted", "working") else None

    return eventually("the task to end", probe, TURN_SECONDS)


def file(content, name, media_type):
    return {"raw": base64.b64encode(content).decode(), "filename": name, "mediaType": media_type}


def red_png(side=16):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress((b"\0" + b"\xff\0\0" * side) * side)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(pixels) + chunk(b"IEND")


def test_answer_is_in_the_artifact_and_in_the_status(claw, model):
    turn = model.will_say("Héllo, ", "世界.")
    task = claw.send("m", {"text": turn.mark})
    assert (state(task), text(task)) == ("completed", "Héllo, 世界.")
    assert task["status"]["message"]["parts"] == [{"text": "Héllo, 世界."}]
    assert len(turn.requests) == 1


def test_text_arrives_while_the_model_is_still_writing(claw, model):
    turn = model.will_say("The first half, ", "and the second.", gate=threading.Event())
    events = []
    for event in claw.items("stream", request(turn.mark)):
        events.append(event)
        if chunks(events) and "The first half" in text(replay(events)):
            turn.gate.set()
    task = replay(events)
    assert (state(task), text(task)) == ("completed", "The first half, and the second.")


def test_cancel_closes_the_request_to_the_model(claw, model):
    turn = model.will_say("Thinking it over, ", "never said.", gate=threading.Event())
    task_id = claw.send("m", {"text": turn.mark}, returnImmediately=True)["id"]
    eventually("the first words", lambda: text(claw.call("get", id=task_id)), TURN_SECONDS)
    assert not turn.hung_up
    assert state(claw.call("cancel", id=task_id)) == "canceled"
    eventually("the request to close", lambda: turn.hung_up)
    assert len(turn.requests) == 1


def test_what_is_said_on_the_way_is_not_the_answer(claw, model):
    turn = model.will_call(("a2a_agents", {}), aside="Let me look that up.")
    events = list(claw.items("stream", request(turn.mark)))
    assert (state(replay(events)), text(replay(events))) == ("completed", "Done.")
    assert text(claw.call("get", id=events[0]["task"]["id"])) == "Done."


def test_turns_of_a_context_run_in_order_and_hold_up_no_other(claw, model, mark):
    def begin(turn):
        sent = request(turn.mark, contextId=mark) | {"configuration": {"returnImmediately": True}}
        return claw.call("send", **sent)["task"]["id"]

    turns = [model.will_refuse(threading.Event()), model.will_say("Two."), model.will_say("Three.")]
    ids = [begin(it) for it in turns]
    assert text(claw.send("m", {"text": model.will_say("Elsewhere.").mark})) == "Elsewhere."
    eventually("the first turn", lambda: turns[0].requests, TURN_SECONDS)
    assert not turns[1].requests
    turns[0].gate.set()
    tasks = [ended(claw, it) for it in ids]
    outcomes = [("failed", ""), ("completed", "Two."), ("completed", "Three.")]
    assert [(state(it), text(it)) for it in tasks] == outcomes
    assert turns[1].mark in turns[2].said_to_it()


# A session's history cuts a text at 8,000 characters by default, and omits one over 128 KiB.
@pytest.mark.parametrize("count", [5_000, 30_000], ids=["long", "huge"])
def test_answer_that_comes_while_the_node_is_dead_is_whole(claw, hub, openclaw, model, count):
    rest = " ".join(map(str, range(count)))
    turn = model.will_say("Counting: ", rest, gate=threading.Event())
    task_id = claw.send("m", {"text": turn.mark}, returnImmediately=True)["id"]
    eventually("the first words", lambda: text(claw.call("get", id=task_id)), TURN_SECONDS)
    hub.kill(openclaw.node)
    try:
        turn.gate.set()
        eventually("the run to end", lambda: not openclaw.is_running(turn.session()), TURN_SECONDS)
    finally:
        hub.run(openclaw.node)
    task = ended(claw, task_id)
    assert (state(task), text(task)) == ("completed", f"Counting: {rest}")
    assert len(turn.requests) == 1


@pytest.mark.parametrize("command", ["/reset", "\ufeff /NEW", "/status"])
def test_slash_command_stays_text(claw, model, mark, command):
    before, turn = model.will_say("Noted."), model.will_say("That is only text.")
    claw.call("send", **request(before.mark, contextId=mark))
    task = claw.call("send", **request(f"{command} {turn.mark}", contextId=mark))["task"]
    assert (state(task), text(task)) == ("completed", "That is only text.")
    assert f"{command.split()[-1]} {turn.mark}" in turn.said_to_it()
    assert before.mark in turn.said_to_it(), "the conversation was reset"


def test_two_callers_with_one_context_id_share_no_session(claw, driver, openclaw, model, mark):
    other = Client(driver, "jsonrpc", f"{openclaw.node.url}/agents/claw", bearer("openclaw"))
    first, second = model.will_say("One."), model.will_say("Two.")
    claw.call("send", **request(first.mark, contextId=mark))
    task = other.call("send", **request(second.mark, contextId=mark))["task"]
    assert text(task) == "Two."
    assert first.mark not in second.said_to_it()


def test_image_and_text_file_reach_the_model(claw, model):
    turn = model.will_say("A red square, and notes.")
    image, notes = file(red_png(), "red.png", "image/png"), "Zürich\n" + "line\n" * 2000 + "The end"
    task = claw.send("m", {"text": turn.mark}, image, file(notes.encode(), "a.txt", "text/plain"))
    assert (state(task), text(task)) == ("completed", "A red square, and notes.")
    assert notes in turn.said_to_it()
    assert turn.images() == [f"data:image/png;base64,{image['raw']}"]


def test_node_calls_openclaws_own_channel(driver, hub, openclaw, model):
    channel = Client(driver, "jsonrpc", f"{hub.node.url}/agents/channel", bearer("sdk"))
    turn = model.will_say("From the channel.")
    task = channel.send("m", {"text": turn.mark})
    assert (state(task), text(task)) == ("completed", "From the channel.")


def test_openclaws_own_channel_calls_a_node(driver, hub, openclaw, mark):
    words = f"x-echo {mark}"
    outgoing = {"channel": "a2a", "to": "a2a:mesh", "message": words, "idempotencyKey": mark}
    task_id = openclaw.call("send", outgoing | {"agentId": "main"})["messageId"]
    remote = Client(driver, "jsonrpc", f"{openclaw.node.url}/agents/remote", bearer("openclaw"))
    task = ended(remote, task_id)
    assert (state(task), text(task)) == ("completed", words)
    assert list(hub.tasks_at_remote(mark)) == [words]
