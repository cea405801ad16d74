"""`kill -9` of the worker node in the middle of a turn."""

import re

import pytest

import allowed
from harness import eventually
from rig import CALL_SECONDS, tasks
from rig.halting import HALTING, until_held
from rig.servers import VERSIONS

allow = pytest.mark.allow


@pytest.mark.parametrize("server", [it for it in VERSIONS if not it.startswith("mastra")])
@allow("adk", allowed.echoed_chain)
@allow("strands microsoft", allowed.joined_text)
@allow("langgraph", allowed.answer_is_taken_from_the_history)
@allow("langgraph", allowed.status_has_no_made_up_message)
def test_a_turn_outlasts_its_worker(compare, processes, mesh, server):
    """The direct turn is not disturbed. `compare` checks that the model is not asked again."""

    def calls():
        """LangGraph logs only the requests that a call makes inside it."""
        return len(re.findall(r"POST / |GET http://api/threads/", processes.log(server)))

    def scenario(route):
        wire, script = route.wire(server), route.will(*HALTING)
        stream = wire.stream(script.mark)
        events = until_held(stream, script, server)
        if not route.direct:
            mesh.kill(mesh.worker)
            before = calls()
            mesh.restart_worker()
            # The server may yet log the call that broke, so it takes two to show a poll.
            eventually("the worker to poll the halted turn", lambda: calls() >= before + 2)
        script.release.set()
        events += stream
        task = wire.get(events[0]["task"]["id"])
        assert tasks.state(events[-1]) == tasks.state(task) == "completed"
        assert tasks.streamed_answer(events) == "It is sunny"
        for seen in (events, task["history"]):
            said = [it["messageId"] for it in tasks.holders(seen, "messageId")]
            assert len(said) == len(set(said)), "a message is there twice"
        return {"get": task}

    compare(scenario)


@allow("*", allowed.echoed_chain)
@allow("*", allowed.history_keeps_statuses)
def test_mastra_cancels_a_turn_whose_stream_breaks(compare, mesh):
    """So the direct turn that is like a worker's crash is one whose caller hangs up."""

    def scenario(route):
        wire, script = route.wire("mastra"), route.will(*HALTING)
        stream = wire.stream(script.mark)
        events = until_held(stream, script, "mastra")
        if not route.direct:
            mesh.kill(mesh.worker)
            mesh.restart_worker()
        stream.close()
        assert script.hung_up.wait(CALL_SECONDS)
        task = wire.poll(events[0]["task"]["id"])
        assert tasks.state(task) == "canceled"
        assert "the request was aborted" in tasks.text(task["status"]["message"])
        return {"get": task}

    compare(scenario)


@allow("*", allowed.echoed_chain)
@allow("*", allowed.history_keeps_statuses)
def test_a_mastra_turn_that_is_polled_outlasts_its_worker(compare, mesh):
    def scenario(route):
        wire, script = route.wire("mastra_polled"), route.will(*HALTING)
        sent = wire.send(script.mark, wait=False)
        assert script.holding.wait(CALL_SECONDS)
        if not route.direct:
            eventually("Mastra to name its task", lambda: has_answered(wire.get(sent["id"])))
            mesh.kill(mesh.worker)
            mesh.restart_worker()
        script.release.set()
        task = wire.poll(sent["id"])
        assert (tasks.state(task), tasks.answer(task)) == ("completed", "It is sunny")
        return {"get": task}

    compare(scenario)


def has_answered(task):
    """A node's own `working` has no message, and the agent's has."""
    return "message" in task["status"]
