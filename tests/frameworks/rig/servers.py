"""Each framework's server, started once."""

import os
from dataclasses import dataclass
from pathlib import Path

import httpx

from harness import setting
from harness.processes import Processes

from . import CALL_SECONDS, program, script

# The version of A2A that each one speaks. `mastra` and `mastra_1` are one server that speaks both.
VERSIONS = {
    "adk": "1.0",
    "langgraph": "1.0",
    "strands": "0.3",
    "strands_legacy": "0.3",
    "microsoft": "1.0",
    "pydantic": "1.0",
    "mastra": "0.3",
    "mastra_1": "1.0",
}
# The server behind these names is one of the above. Its `[[agents]]` entry has one more line.
TUNED = {
    "langgraph_03": 'protocol = "0.3"',
    "mastra_polled": "streaming = false",
}
CARD = ".well-known/agent-card.json"


@dataclass
class Address:
    """Where an agent takes calls, where its card is, and the token that both need."""

    url: str
    card_url: str
    token: str | None = None


def start_servers(processes: Processes) -> dict[str, Address]:
    """Returns when all of them answer."""
    ports = {name: str(processes.ports(1)) for name in VERSIONS if name != "mastra_1"}
    children = {
        name: processes.start_logged(name, command(name, port), os.environ)
        for name, port in ports.items()
    }
    addresses = {}
    for name, child in children.items():
        origin = f"http://127.0.0.1:{ports[name]}"
        if name == "langgraph":
            processes.wait_for(name, child, f"{origin}/ok")
        addresses[name] = address(name, origin)
        processes.wait_for(name, child, addresses[name].card_url)
    return addresses | {it: addresses[it.split("_")[0]] for it in ["mastra_1", *TUNED]}


def version(server: str) -> str:
    """The one in which a caller speaks to it, and to the node in front of it."""
    return "0.3" if server in TUNED else VERSIONS[server]


def command(name: str, port: str) -> list[str | Path]:
    if name == "langgraph":
        inside = ["env", "-C", str(setting("FRAMEWORKS_SCRIPTS") / "servers")]
        return [*inside, program(name, name), "dev", "--no-browser", "--no-reload", "--port", port]
    if name.startswith("strands"):
        return [*script("servers", "strands"), port, "compliant" if name == "strands" else "legacy"]
    return [*script("servers", name), port]


def address(name: str, origin: str) -> Address:
    if name == "mastra":
        card_url = f"{origin}/api/.well-known/assistant/agent-card.json"
        return Address(f"{origin}/api/a2a/assistant", card_url)
    if name == "langgraph":
        found = httpx.post(f"{origin}/assistants/search", json={}, timeout=CALL_SECONDS)
        [assistant] = found.json()
        url = f"{origin}/a2a/{assistant['assistant_id']}"
        return Address(url, f"{url}/{CARD}")
    return Address(f"{origin}/", f"{origin}/{CARD}")
