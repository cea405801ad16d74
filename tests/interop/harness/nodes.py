"""The nodes of one mesh, and scripted agents to put behind them."""

import secrets
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from . import DEADLINE_SECONDS, ROOT, START_SECONDS, Json, eventually, python, setting
from .processes import Processes


def token(caller: str) -> str:
    return f"token-of-{caller}"


def bearer(caller: str) -> dict[str, str]:
    return {"authorization": f"Bearer {token(caller)}"}


def caller_entry(name: str) -> str:
    return f"[[callers]]\nname = '{name}'\ntoken = '{token(name)}'\n"


@dataclass
class Node:
    url: str
    admin: str
    address: str
    config: Path
    data: Path


class Nodes:
    def __init__(self, processes: Processes) -> None:
        self.processes = processes
        self.http = httpx.Client(timeout=DEADLINE_SECONDS)
        self.secret = secrets.token_hex(32)
        self.agents: dict[str, str] = {}
        self.running: dict[Path, subprocess.Popen[str]] = {}

    def start_agent(self, name: str, sdk: str, *flags: str) -> subprocess.Popen[str]:
        port = self.processes.ports(2)
        self.agents[name] = f"http://127.0.0.1:{port}"
        script = ROOT / "agent/scripted_agent.py"
        return self.processes.start(name, [python(sdk), script, f"--port={port}", *flags])

    def card_url(self, agent: str) -> str:
        return f"{self.agents[agent]}/.well-known/agent-card.json"

    def start_node(self, name: str, seeds: list[str], entries: str, listens: bool = True) -> Node:
        port = self.processes.ports(3)
        node = Node(
            url=f"http://127.0.0.1:{port}",
            admin=f"http://127.0.0.1:{port + 1}",
            address=f"/ip4/127.0.0.1/tcp/{port + 2}",
            config=self.processes.folder / f"{name}.toml",
            data=self.processes.folder / f"{name}-data",
        )
        node.config.write_text(f"""
            node.name = '{name}'
            node.data_dir = '{node.data.name}'
            server.listen = '127.0.0.1:{port}'
            server.heartbeat = '50ms'
            admin.listen = '127.0.0.1:{port + 1}'
            mesh.secret = '{self.secret}'
            mesh.listen = {[node.address] if listens else []}
            mesh.bootstrap = {seeds}
            mesh.mdns = false
            outbound.webhooks = ['127.0.0.1']
            outbound.files = ['example.com']
            {entries}
        """)
        self.run(node)
        return node

    def run(self, node: Node, env: Mapping[str, str] | None = None) -> None:
        name = node.config.stem
        command = [str(setting("A2A_MESH_BIN")), "run", "--stop-with-stdin"]
        child = self.processes.start(name, [*command, f"--config={node.config}"], env)
        self.running[node.config] = child
        self.processes.wait_for(name, child, f"{node.admin}/readyz")

    def kill(self, node: Node) -> None:
        child = self.running.pop(node.config)
        child.kill()
        child.wait()

    def wait_for_agents(self, node: Node, names: Iterable[str]) -> None:
        wanted = set(names)

        def sees_them() -> bool:
            listed = self.http.get(f"{node.admin}/api/agents").json()
            return {it["name"] for it in listed if it["available"]} >= wanted

        eventually(f"node {node.config.stem} to see {sorted(wanted)}", sees_them, START_SECONDS)

    def call(self, url: str, method: str, params: Json, headers: dict[str, str]) -> Any:
        """A JSON-RPC call by no SDK."""
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        answer = self.http.post(url, json=request, headers=headers).json()
        assert "result" in answer, answer
        return answer["result"]
