"""Two nodes: callers reach node A, and the scripted agents are behind node B."""

import secrets
import subprocess
from dataclasses import dataclass
from typing import Any

import httpx

from . import BINDINGS, ROOT, SDKS, Json, eventually, python, setting
from .processes import Processes

AGENTS = [f"{sdk}-{binding}" for sdk in ("py1", "py03") for binding in BINDINGS]
BARE_AGENTS = [f"{agent}-bare" for agent in AGENTS]
# Twelve interpreters start at once, perhaps on a busy machine.
START_SECONDS = 120


def bearer(sdk: str) -> dict[str, str]:
    return {"authorization": f"Bearer token-of-{sdk}"}


def file_bytes(sdk: str) -> str:
    return "file_bytes = 'base64'" if sdk == "py03" else ""


@dataclass
class Node:
    url: str
    admin: str
    address: str


class Mesh:
    def __init__(self, processes: Processes) -> None:
        self.processes = processes
        self.http = httpx.Client(timeout=20)
        self.secret = secrets.token_hex(32)
        self.agents: dict[str, str] = {}
        started = {name: self.start_agent(name) for name in AGENTS + BARE_AGENTS}
        for name, child in started.items():
            self.wait_for(name, child, f"{self.agents[name]}/.well-known/agent-card.json")

        b = self.start_node("b", [], "".join(map(self.agent_entry, self.agents)))
        callers = "".join(
            f"[[callers]]\nname = '{sdk}'\ntoken = 'token-of-{sdk}'\n{file_bytes(sdk)}\n"
            for sdk in SDKS
        )
        # It plays no script, so a call that loses its target fails its test.
        default = "[[agents]]\nname = 'default'\nkind = 'echo'\n"
        a = self.start_node("a", [b.address], callers + default)
        self.url = a.url

        def sees_every_agent() -> bool:
            listed = self.http.get(f"{a.admin}/api/agents").json()
            return {it["name"] for it in listed if it["available"]} >= self.agents.keys()

        eventually("node A to see every agent", sees_every_agent, START_SECONDS)

    def start_agent(self, name: str) -> subprocess.Popen[str]:
        sdk, binding, *bare = name.split("-")
        port = self.processes.ports(2)
        self.agents[name] = f"http://127.0.0.1:{port}"
        flags = [f"--port={port}", f"--only={BINDINGS[binding]}", *(["--bare"] if bare else [])]
        return self.processes.start(name, [python(sdk), ROOT / "agent/scripted_agent.py", *flags])

    def agent_entry(self, name: str) -> str:
        return f"""
            [[agents]]
            name = '{name}'
            kind = 'a2a'
            card_url = '{self.agents[name]}/.well-known/agent-card.json'
            {"poll_interval = '50ms'" if name in BARE_AGENTS else ""}
            {file_bytes(name.split("-")[0])}
        """

    def start_node(self, name: str, seeds: list[str], entries: str) -> Node:
        port = self.processes.ports(3)
        node = Node(
            url=f"http://127.0.0.1:{port}",
            admin=f"http://127.0.0.1:{port + 1}",
            address=f"/ip4/127.0.0.1/tcp/{port + 2}",
        )
        config = self.processes.folder / f"{name}.toml"
        config.write_text(f"""
            node.name = '{name}'
            node.data_dir = '{name}-data'
            server.listen = '127.0.0.1:{port}'
            server.heartbeat = '50ms'
            admin.listen = '127.0.0.1:{port + 1}'
            mesh.secret = '{self.secret}'
            mesh.listen = {[node.address]}
            mesh.bootstrap = {seeds}
            mesh.mdns = false
            outbound.webhooks = ['127.0.0.1']
            outbound.files = ['example.com']
            {entries}
        """)
        command = [str(setting("A2A_MESH_BIN")), "run", "--stop-with-stdin", f"--config={config}"]
        self.wait_for(name, self.processes.start(name, command), f"{node.admin}/healthz")
        return node

    def wait_for(self, name: str, child: subprocess.Popen[str], url: str) -> None:
        def answers() -> bool:
            assert child.poll() is None, f"{name} exited:\n{self.processes.log(name)}"
            try:
                return self.http.get(url).is_success
            except httpx.TransportError:
                return False

        eventually(f"{name} to start", answers, START_SECONDS)

    def call(self, url: str, method: str, params: Json, headers: dict[str, str]) -> Any:
        """A JSON-RPC call by no SDK."""
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        answer = self.http.post(url, json=request, headers=headers).json()
        assert "result" in answer, answer
        return answer["result"]

    def state_at_agent(self, agent: str, task_id: str) -> str:
        """Asks the agent itself, past the nodes. It serves JSON-RPC whatever its card lists."""
        method, version = ("GetTask", "1.0") if agent.startswith("py1") else ("tasks/get", "0.3")
        task = self.call(self.agents[agent], method, {"id": task_id}, {"A2A-Version": version})
        return str(task["status"]["state"]).removeprefix("TASK_STATE_").lower()
