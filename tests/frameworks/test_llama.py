"""A real llama.cpp server behind an invited node."""

import os
import subprocess

import httpx

from harness import setting
from harness.nodes import Node
from rig import CALL_SECONDS, program
from rig.clients import Conversation
from rig.mesh import Mesh
from rig.wire import Wire


def invited(mesh, entries):
    binary, folder = setting("A2A_MESH_BIN"), mesh.processes.folder
    invite = [binary, f"--config={mesh.home.config}", "invite", "--name=box", "--agents=model"]
    token = subprocess.run(invite, check=True, capture_output=True, text=True).stdout.strip()
    port = mesh.processes.ports(2)
    box = Node("", f"http://127.0.0.1:{port + 1}", "", folder / "box.toml", folder / "box-data")
    box.config.write_text(f"""
        node.data_dir = '{box.data.name}'
        server.listen = '127.0.0.1:{port}'
        admin.listen = '127.0.0.1:{port + 1}'
        mesh.listen = []
        {entries}
    """)
    mesh.run(box, os.environ | {"A2A_MESH_JOIN": token})
    return box


def test_it_streams_and_is_sent_the_conversation_after_its_node_is_killed(own_processes, drivers):
    port = own_processes.ports(1)
    flags = [own_processes.folder / "tiny.gguf", "--port", port, "--threads", 1, "-v"]
    starter = [program("llama", "python"), setting("FRAMEWORKS_SCRIPTS") / "servers/llama_model.py"]
    command = [*starter, program("conda", "llama-server"), *flags]
    server = own_processes.start_logged("llama", [str(it) for it in command], os.environ)
    own_processes.wait_for("llama", server, f"http://127.0.0.1:{port}/health")
    mesh = Mesh(own_processes, {})
    box = invited(
        mesh,
        f"""[[agents]]
        name = 'model'
        kind = 'openai'
        url = 'http://127.0.0.1:{port}/v1'
        model = 'tiny.gguf'
        parameters.grammar = 'root ::= [a-z]{{40}}'""",
    )
    mesh.wait_for_agents(mesh.home, ["model"])
    chat = Conversation(drivers["microsoft"], "streamed", "1.0", [mesh.address("model")])

    first = chat.say("my name is ada")
    assert len(first["text"]) == 40, first
    mesh.kill(box)
    mesh.run(box)
    logged = len(own_processes.log("llama"))
    assert len(chat.say("who am i")["text"]) == 40
    heard = own_processes.log("llama")[logged:]
    assert all(it in heard for it in ("my name is ada", first["text"], "who am i"))

    with httpx.Client(timeout=CALL_SECONDS) as http:
        events = list(Wire(http, mesh.address("model"), "1.0").stream("hello"))
    assert len([it for it in events if "artifactUpdate" in it]) > 1
    assert events[-1]["statusUpdate"]["metadata"]["a2a-mesh/usage"]["outputTokens"] >= 40
