"""A real OpenClaw gateway that has the plugin of `deploy/openclaw`, and the node beside it."""

import json
import os
import subprocess
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from websockets.sync.client import connect

from . import DEADLINE_SECONDS, ROOT, START_SECONDS, Json, setting
from .hub import Hub
from .model import Model
from .nodes import bearer, caller_entry, token
from .processes import Exited, Processes

PLUGIN = ROOT.parent.parent / "deploy/openclaw"
# A turn takes seconds, and the first one loads most of OpenClaw.
TURN_SECONDS = 120
# It gives a thread of its own 5 s to start, and otherwise exits with this.
TOO_BUSY = "state lease heartbeat did not become ready"
# Everything that would dial out, multicast or run by itself.
QUIET_CONFIG = {
    "update": {"checkOnStart": False},
    "telemetry": {"enabled": False},
    "discovery": {"mdns": {"mode": "off"}},
    "browser": {"enabled": False},
    "cron": {"enabled": False},
}
QUIET_ENV = {
    "DO_NOT_TRACK": "1",
    "OPENCLAW_DISABLE_BONJOUR": "1",
    "OPENCLAW_EXEC_SHELL_SNAPSHOT": "0",
    "OPENCLAW_NO_AUTO_UPDATE": "1",
    "OPENCLAW_NO_RESPAWN": "1",
}


class GatewayError(Exception):
    def __init__(self, response: Json) -> None:
        super().__init__(response["error"]["message"])
        self.payload = response.get("payload")


class OpenClaw:
    def __init__(self, processes: Processes, hub: Hub, model: Model) -> None:
        self.processes, self.hub, self.model = processes, hub, model
        self.port = processes.ports(1)
        self.home = processes.folder / "openclaw"
        self.node = hub.join("edge", caller_entry("openclaw") + self.node_entries())
        self.gateway: subprocess.Popen[str] | None = None

    def node_entries(self) -> str:
        """Its agent through the WebSocket, also with a short deadline, and through its channel."""
        return f"""
            [[agents]]
            name = 'claw'
            kind = 'openclaw'
            url = 'ws://127.0.0.1:{self.port}'
            token = '{token("gateway")}'

            [[agents]]
            name = 'hasty'
            kind = 'openclaw'
            url = 'ws://127.0.0.1:{self.port}'
            token = '{token("gateway")}'
            deadline = '20s'

            [[agents]]
            name = 'channel'
            kind = 'a2a'
            card_url = 'http://127.0.0.1:{self.port}'
            token = '{token("node")}'
        """

    def config(self) -> Json:
        model = {"id": "m", "name": "m", "input": ["text", "image"], "contextWindow": 200_000}
        provider = {"baseUrl": self.model.url, "apiKey": "none", "api": "openai-completions"}
        peer = {
            "token": token("node"),
            "url": f"{self.node.url}/agents/remote/a2a/jsonrpc",
            "outboundToken": token("openclaw"),
        }
        mcp = {
            "url": f"{self.node.url}/mcp",
            "transport": "streamable-http",
            "headers": bearer("openclaw"),
        }
        return QUIET_CONFIG | {
            "gateway": {
                "mode": "local",
                "port": self.port,
                "bind": "loopback",
                "auth": {"mode": "token", "token": token("gateway")},
                "controlUi": {"enabled": False},
            },
            "logging": {"file": str(self.home / "openclaw.log")},
            "models": {
                "catalogRefresh": {"enabled": False},
                "providers": {"mock": provider | {"models": [model]}},
            },
            "agents": {
                "defaults": {
                    "model": {"primary": "mock/m"},
                    "skipBootstrap": True,
                    "heartbeat": {"every": "0m"},
                },
                "ownership": "explicit",
                "entries": {"main": {}, "ops": {}},
            },
            "tools": {"toolSearch": False, "alsoAllow": ["a2a-mesh"]},
            "channels": {"a2a": {"enabled": True, "peers": {"mesh": peer}}},
            "bindings": [{"agentId": "main", "match": {"channel": "a2a"}}],
            "mcp": {"servers": {"mesh": mcp}},
            "plugins": {"allow": ["a2a"], "slots": {"memory": "none"}},
        }

    def plugin_config(self) -> Json:
        return {
            "url": self.node.url,
            "token": token("openclaw"),
            "adminUrl": self.node.admin,
            "adminToken": {"source": "env", "provider": "default", "id": "A2A_MESH_ADMIN_TOKEN"},
        }

    def start(self) -> None:
        for folder in (".openclaw", "tmp"):
            (self.home / folder).mkdir(parents=True)
        file = self.home / ".openclaw/openclaw.json"
        file.write_text(json.dumps(self.config(), indent=2))
        installed = setting("INTEROP_OPENCLAW")
        # Nothing else is inherited, so that it finds none of the user's keys.
        env = QUIET_ENV | {
            "PATH": f"{installed}/node/bin:{os.defpath}",
            "HOME": str(self.home),
            "TMPDIR": str(self.home / "tmp"),
            "A2A_MESH_ADMIN_TOKEN": (self.node.data / "admin.token").read_text().strip(),
        }
        program = installed / "node_modules/.bin/openclaw"

        install: list[str | Path] = [program, "plugins", "install", PLUGIN]
        child = self.processes.start_logged(
            "plugin", [*install, "--force", "--accept-capabilities"], env
        )
        assert child.wait(START_SECONDS) == 0, self.processes.log("plugin")
        # Not before: OpenClaw takes the settings of a missing plugin for a broken upgrade.
        config = json.loads(file.read_text())
        config["plugins"]["entries"]["a2a-mesh"]["config"] = self.plugin_config()
        file.write_text(json.dumps(config, indent=2))

        self.run_gateway([program, "gateway", "run"], env)
        self.chat("warm-up", self.model.will_say("Ready.").mark)
        self.hub.wait_for_agents(self.hub.node, ["claw", "hasty", "channel"])

    def run_gateway(self, command: list[str | Path], env: dict[str, str]) -> None:
        for name in ("openclaw", "openclaw-2", "openclaw-3"):
            self.gateway = self.processes.start_logged(name, command, env)
            try:
                self.processes.wait_for(name, self.gateway, f"http://127.0.0.1:{self.port}/readyz")
                return
            except Exited:
                if TOO_BUSY not in self.processes.log(name):
                    raise
        raise RuntimeError(f"this machine is too busy for OpenClaw: {TOO_BUSY}")

    def close(self) -> None:
        """Asks first, so that it ends the processes that it started."""
        if self.gateway:
            self.gateway.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.gateway.wait(DEADLINE_SECONDS)

    def call(self, method: str, params: Json, scope: str = "operator.write") -> Any:
        """Calls a gateway method, as an operator's script would."""
        hello = {
            "minProtocol": 4,
            "maxProtocol": 4,
            "client": {"id": "gateway-client", "mode": "backend", "version": "1", "platform": "ci"},
            "role": "operator",
            "scopes": [scope],
            "auth": {"token": token("gateway")},
        }
        with connect(f"ws://127.0.0.1:{self.port}", open_timeout=TURN_SECONDS) as socket:
            socket.recv(TURN_SECONDS)  # The challenge, which only a device has to sign.

            def ask(method: str, params: Json) -> Any:
                socket.send(
                    json.dumps({"type": "req", "id": method, "method": method, "params": params})
                )
                deadline = time.monotonic() + TURN_SECONDS
                while True:
                    frame = json.loads(socket.recv(deadline - time.monotonic()))
                    if frame["type"] != "res":
                        continue
                    if not frame["ok"]:
                        raise GatewayError(frame)
                    if frame["payload"].get("status") != "accepted":
                        return frame["payload"]

            ask("connect", hello)
            return ask(method, params)

    def is_running(self, session: str) -> bool:
        history = self.call("chat.history", {"sessionKey": session, "limit": 1})
        return bool(history["sessionInfo"]["status"] == "running")

    def subagents(self, session: str) -> list[tuple[str, str]]:
        """The status of each, and that of the delivery of its result."""
        tasks = self.call("tasks.list", {"sessionKey": session})["tasks"]
        return [(it["status"], it["deliveryStatus"]) for it in tasks if it["runtime"] == "subagent"]

    def stored(self, address: str) -> bytes:
        """The file that has this `media://` address."""
        return (self.home / ".openclaw/media" / address.removeprefix("media://")).read_bytes()

    def chat(self, conversation: str, text: str) -> None:
        """One turn with its user, in which no node takes part."""
        turn = {"sessionKey": f"agent:main:{conversation}", "message": text, "deliver": False}
        outcome = self.call("agent", turn | {"idempotencyKey": str(uuid.uuid4())})
        assert outcome["status"] == "ok", outcome
