"""A stock SDK calls the hub, and a real OpenClaw answers from behind another node."""

import base64
import re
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
    return Client(driver, "jsonrpc", f"{hub.node.url}/agents/claw/", bearer("sdk"))


def request(words, **fields):
    return {"message": message("m", ({"text": words},)) | fields, "configuration": {}}


def ended(client, task_id, seconds=TURN_SECONDS):
    def probe():
        task = client.call("get", id=task_id)
        return task if state(task) not in ("submitted", "working") else None

    return eventually("the task to end", probe, seconds)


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
    other = Client(driver, "jsonrpc", f"{openclaw.node.url}/agents/claw/", bearer("openclaw"))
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


def test_pdf_and_other_files_reach_the_agent_as_files_that_it_can_open(claw, openclaw, model, mark):
    pdf = b"%PDF-1.4\n%\xe2\xe3\nBT (Invoice 4711) Tj ET\n%%EOF"
    contents = [pdf, bytes(range(256)) * 4000, b"a long line\n" * 30_000, pdf + b"\n"]
    labels = [
        ("in voice.pdf", "application/pdf"),
        ("data.zip", "application/zip"),
        ("log.txt", "text/plain"),
        ("not-an-image.png", "image/png"),
    ]
    turn = model.will_say("Got them.")
    words = f"{turn.mark} /think high /status"
    sent = request(words, contextId=mark)
    sent["message"]["parts"] += [
        file(it, *label) for it, label in zip(contents, labels, strict=True)
    ]
    task = claw.call("send", **sent)["task"]
    assert (state(task), text(task), len(turn.requests)) == ("completed", "Got them.", 1)
    assert words in turn.said_to_it()
    addresses = re.findall(r"\[media attached: (media://\S+)\]", turn.said_to_it())
    assert [openclaw.stored(it) for it in addresses] == contents

    reading = model.will_call(("read", {"path": addresses[0]}))
    claw.call("send", **request(reading.mark, contextId=mark))
    assert "Invoice 4711" in reading.results()[0]


def test_image_above_the_gateways_limit_is_a_note_to_the_model_and_to_the_caller(claw, model):
    turn = model.will_say("I see nothing.")
    image = file(red_png() + bytes(6 << 20), "huge.png", "image/png")
    task = claw.send("m", {"text": turn.mark}, image)
    note = "huge.png (image/png) did not reach the agent: it is larger than the 6291456 bytes"
    assert state(task) == "completed"
    assert text(task).startswith("I see nothing.")
    assert note in text(task)
    assert note in turn.said_to_it()


def waiting_for(client, parent, child):
    """Begins a task, and gives its id once its own run has ended and the sub-agent is at work."""
    task_id = client.send("m", {"text": parent.mark}, returnImmediately=True)["id"]

    def is_waiting():
        return "sub-agents" in str(client.call("get", id=task_id)["status"]) and child.requests

    eventually("the sub-agent", is_waiting, TURN_SECONDS)
    return task_id


@pytest.mark.parametrize("crash", ["never", "while-yielded", "until-answered"])
def test_run_that_yields_is_followed_to_its_answer(claw, hub, openclaw, model, crash):
    parent, child = model.will_spawn("It is ", "42.")
    task_id = waiting_for(claw, parent, child)
    if crash != "never":
        hub.kill(openclaw.node)
        try:
            if crash == "until-answered":
                child.gate.set()
                session = parent.session()
                eventually("the answer", lambda: not openclaw.is_running(session), TURN_SECONDS)
        finally:
            hub.run(openclaw.node)
            hub.wait_for_agents(hub.node, ["claw"])
    child.gate.set()
    task = ended(claw, task_id)
    assert (state(task), text(task)) == ("completed", "It is 42.")
    assert (len(parent.requests), len(child.requests)) == (3, 1)
    assert "Counting: 42." in parent.said_to_it()


def test_turn_that_ends_before_its_subagent_waits_for_the_rest(claw, model):
    parent, child = model.will_spawn("I have asked.", yields=False)
    task_id = waiting_for(claw, parent, child)
    parent.words = ["It is 42."]
    child.gate.set()
    task = ended(claw, task_id)
    assert (state(task), text(task)) == ("completed", "I have asked.\n\nIt is 42.")


@pytest.mark.parametrize("crashes", [False, True], ids=["at-once", "after-a-crash"])
def test_cancel_while_yielded_stops_the_subagent(claw, hub, openclaw, model, crashes):
    parent, child = model.will_spawn("Never said.")
    task_id = waiting_for(claw, parent, child)
    if crashes:
        hub.kill(openclaw.node)
        hub.run(openclaw.node)
        hub.wait_for_agents(hub.node, ["claw"])
    assert state(claw.call("cancel", id=task_id)) == "canceled"
    assert openclaw.subagents(parent.session()) == [("cancelled", "not_applicable")]
    eventually("the request to close", lambda: child.hung_up)
    assert not openclaw.is_running(parent.session())


def test_deadline_while_yielded_stops_the_subagent(driver, hub, openclaw, model):
    hasty = Client(driver, "jsonrpc", f"{hub.node.url}/agents/hasty/", bearer("sdk"))
    parent, child = model.will_spawn("Never said.")
    assert state(ended(hasty, waiting_for(hasty, parent, child))) == "failed"
    eventually("the request to close", lambda: child.hung_up)
    stopped = [("cancelled", "not_applicable")]
    eventually("the record", lambda: openclaw.subagents(parent.session()) == stopped)


def test_cancel_of_the_woken_run_outlasts_openclaws_tries_to_start_it_again(
    claw, hub, openclaw, model
):
    parent, child = model.will_spawn("It is ", "never said.")
    parent.gate = threading.Event()
    task_id = waiting_for(claw, parent, child)
    child.gate.set()
    eventually("the woken run", lambda: "It is" in text(claw.call("get", id=task_id)), TURN_SECONDS)
    session = parent.session()
    cancel = {"jsonrpc": "2.0", "id": 1, "method": "CancelTask", "params": {"id": task_id}}
    url = f"{hub.node.url}/agents/claw/a2a/jsonrpc"
    answer = hub.http.post(url, json=cancel, headers=bearer("sdk"), timeout=TURN_SECONDS).json()
    assert "not confirmed yet" in answer["error"]["message"]
    assert parent.hung_up
    # OpenClaw tries again after 30 s, and after 120 s more.
    assert state(ended(claw, task_id, 150 + TURN_SECONDS)) == "canceled"
    assert openclaw.subagents(session) == [("completed", "failed")]
    # The model never ends its answer, so only a stop can end the run.
    eventually("the run to stop", lambda: not openclaw.is_running(session))


def test_node_calls_openclaws_own_channel(driver, hub, openclaw, model):
    channel = Client(driver, "jsonrpc", f"{hub.node.url}/agents/channel/", bearer("sdk"))
    turn = model.will_say("From the channel.")
    task = channel.send("m", {"text": turn.mark})
    assert (state(task), text(task)) == ("completed", "From the channel.")


def test_openclaws_own_channel_calls_a_node(driver, hub, openclaw, mark):
    words = f"x-echo {mark}"
    outgoing = {"channel": "a2a", "to": "a2a:mesh", "message": words, "idempotencyKey": mark}
    task_id = openclaw.call("send", outgoing | {"agentId": "main"})["messageId"]
    remote = Client(driver, "jsonrpc", f"{openclaw.node.url}/agents/remote/", bearer("openclaw"))
    task = ended(remote, task_id)
    assert (state(task), text(task)) == ("completed", words)
    assert list(hub.tasks_at_remote(mark)) == [words]
