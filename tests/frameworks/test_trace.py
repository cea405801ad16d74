"""An instrumented ADK orchestrator calls an instrumented specialist behind an invited node."""

import os
import subprocess
from contextlib import closing

import httpx

from harness import eventually, setting
from harness.nodes import Node, Nodes, caller_entry, token
from harness.processes import Processes
from rig import program, script
from rig.clients import Conversation, Driver, assert_said
from rig.mesh import AGENT_ENTRY
from rig.model import Call, Say
from rig.servers import CARD, Address


def instrumented(service, collector):
    """What goes before a command, as OpenTelemetry's manual has it."""
    return [
        *("env", f"OTEL_SERVICE_NAME={service}", f"OTEL_EXPORTER_OTLP_ENDPOINT={collector}"),
        *("OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf", "OTEL_BSP_SCHEDULE_DELAY=200"),
        *("OTEL_METRICS_EXPORTER=none", "OTEL_LOGS_EXPORTER=none"),
        program("adk", "opentelemetry-instrument"),
    ]


def start_server(processes, name, command, path):
    port = processes.ports(1)
    child = processes.start_logged(name, [*command, str(port)], os.environ)
    processes.wait_for(name, child, f"http://127.0.0.1:{port}/{path}")
    return f"http://127.0.0.1:{port}"


def start_box(nodes, core, entries):
    invite = [setting("A2A_MESH_BIN"), "invite", "--name=box", "--agents=*"]
    token = subprocess.check_output([*invite, f"--config={core.config}"], text=True).strip()
    port, folder = nodes.processes.ports(2), nodes.processes.folder
    hosts = [f"127.0.0.1:{port}", f"127.0.0.1:{port + 1}"]
    box = Node(f"http://{hosts[0]}", f"http://{hosts[1]}", "", folder / "box.toml", folder / "data")
    listeners = f"server.listen = '{hosts[0]}'\nadmin.listen = '{hosts[1]}'\nmesh.listen = []\n"
    box.config.write_text(listeners + entries)
    nodes.run(box, os.environ | {"A2A_MESH_JOIN": token})


def test_one_connected_trace_has_the_hop_and_the_queue(tmp_path, model):
    with closing(Processes(tmp_path)) as processes:
        receiver = setting("FRAMEWORKS_SCRIPTS") / "servers" / "adk_collector.py"
        collector = start_server(processes, "collector", [program("adk", "python"), receiver], "")
        driver = Driver(processes, "adk", instrumented("orchestrator", collector))
        command = [*instrumented("specialist", collector), *script("servers", "adk")]
        specialist = start_server(processes, "specialist", command, CARD)
        nodes = Nodes(processes)
        entries = f"[tracing]\notlp_endpoint = '{collector}'\n{caller_entry('tester')}"
        core = nodes.start_node("core", [], entries)
        start_box(nodes, core, AGENT_ENTRY.format(name="weather", card_url=specialist))
        nodes.wait_for_agents(core, ["weather"])

        url = f"{core.url}/agents/weather/"
        agents = 2 * [Address(url, url + CARD, token("tester"))]
        transfer = Call("transfer_to_agent", {"agent_name": "specialist_1"})
        replies = model.will(transfer, Call("weather", {"city": "Oslo"}), Say(("Sunny",)))
        assert_said(Conversation(driver, "new", "1.0", agents).say(replies.mark), "Sunny")

        def trace():
            """Once it has the specialist's tool call, and every span has its parent."""
            spans = httpx.get(collector).json()
            tools = [it["trace"] for it in spans if it["name"] == "execute_tool weather"]
            found = {it["id"]: it for it in spans if it["trace"] in tools}
            return all(it["parent"] in {*found, ""} for it in found.values()) and found

        spans = eventually("a connected trace", trace)

    def ancestors(span):
        return [*ancestors(spans[span["parent"]]), span] if span["parent"] else [span]

    [tool] = [it for it in spans.values() if it["name"] == "execute_tool weather"]
    line = ancestors(tool)
    assert list(dict.fromkeys(it["service"] for it in line)) == [
        "orchestrator",
        "a2a-mesh",
        "specialist",
    ]
    ours = [it for it in line if it["service"] == "a2a-mesh"]
    assert [(it["name"], it["instance"]) for it in ours] == [
        ("accept weather", "core"),
        ("hop weather", "core"),
        ("invoke_agent weather", "box"),
    ]
    [queue] = [it for it in spans.values() if it["name"] == "queue weather"]
    assert (queue["parent"], queue["instance"]) == (ours[1]["id"], "box")
    assert sum(not it["parent"] for it in spans.values()) == 1
