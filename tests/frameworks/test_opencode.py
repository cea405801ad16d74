"""A real coding agent, on a mock model, as an `acp` agent behind two nodes."""

import base64
import json

import httpx
import pytest

from harness import setting
from rig import CALL_SECONDS, tasks
from rig.mesh import Mesh
from rig.model import Call, Say
from rig.wire import File, Wire

NOTES = File("notes.txt", "text/plain", b"old\n")
EDIT = Call("edit", {"filePath": "notes.txt", "oldString": "old", "newString": "new"})


@pytest.fixture
def mesh(own_processes, model):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": model.url},
        "models": {"mock": {}},
    }
    config = {
        "provider": {"mock": provider},
        "model": "mock/mock",
        "permission": "ask",
        # Naming a session would take a reply of the script's.
        "agent": {"title": {"disable": True}},
    }
    # `run` lets no package run its install script, which would choose among these.
    opencode = min(setting("FRAMEWORKS_PEERS").glob("node_modules/opencode-linux-*/bin/opencode"))
    entry = f"""
        [[agents]]
        name = "coder"
        kind = "acp"
        command = ["{opencode}", "acp"]
        env.OPENCODE_CONFIG_CONTENT = '{json.dumps(config)}'
    """
    return Mesh(own_processes, {}, {"coder": entry})


def test_it_edits_only_with_permission_and_keeps_its_session_through_a_crash(mesh, model):
    with httpx.Client(timeout=CALL_SECONDS) as http:
        wire = Wire(http, mesh.address("coder"), "1.0")
        script = model.will(EDIT, EDIT, Say(("It is ", "done.")), Say(("Still ", "here.")))
        asking = wire.send(f"{script.mark} mend my notes", NOTES)
        assert tasks.state(asking) == "input-required", asking
        assert "+new" in tasks.text(asking["status"]["message"])
        [notes] = mesh.worker.data.glob("sessions/*/work/notes.txt")
        context = {"contextId": asking["contextId"]}

        refused = wire.send("no", taskId=asking["id"], **context)
        assert (tasks.state(refused), notes.read_text()) == ("completed", "old\n"), refused
        assert "artifacts" not in refused

        asking = wire.send("try again", **context)
        assert (tasks.state(asking), notes.read_text()) == ("input-required", "old\n"), asking
        done = wire.send("yes", taskId=asking["id"], **context)
        assert (tasks.answer(done), notes.read_text()) == ("It is done.", "new\n"), done
        [file] = done["artifacts"][1]["parts"]
        assert (file["filename"], base64.b64decode(file["raw"])) == ("notes.txt", b"new\n")

        mesh.kill(mesh.worker)
        mesh.restart_worker()
        assert tasks.answer(wire.send("are you there", **context)) == "Still here."
        assert "mend my notes" in json.dumps(script.requests[-1])

        script = model.will(Say(("Let me ", "think"), held=True))
        held = wire.send(script.mark, wait=False)
        assert script.holding.wait(CALL_SECONDS)
        wire.cancel(held["id"])
        assert script.hung_up.wait(CALL_SECONDS)
        assert tasks.state(wire.poll(held["id"])) == "canceled"
