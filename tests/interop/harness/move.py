"""A user of openclaw-a2a-gateway: their files, and the node that `import` makes of them."""

import json
import os
import shutil
import subprocess

from . import DEADLINE_SECONDS, ROOT, setting
from .nodes import Node, token
from .openclaw import OpenClaw

SAMPLES = ROOT / "samples"
OLD_TASK = json.loads((SAMPLES / "plugin-task-file.json").read_text())
OLD_TOKENS = ["old-token", "older-token"]

# JSON5, as users keep it.
OPENCLAW_JSON = """
// Written by hand.
{
  gateway: { port: %(gateway)d, auth: { mode: 'token', token: "${GATEWAY_TOKEN}" } },
  plugins: { entries: { "a2a-gateway": { enabled: true, config: {
    agentCard: {
      name: "Home assistant",
      skills: [{ id: "chat", name: "chat", description: "General chat" }, "recipes"],
    },
    server: { host: "127.0.0.1", port: %(port)d }, /* gRPC is on the next port */
    security: {
      inboundAuth: "bearer",
      token: "old-token",
      tokens: ["older-token"],
      fileUriAllowlist: ["127.0.0.1"], // For webhooks too.
    },
    storage: { taskTtlHours: 876000 }, // The sample task must not expire.
    peers: [
      { name: "AntiBot", agentCardUrl: "%(peer)s/.well-known/agent-card.json",
        auth: { type: "bearer", token: "%(peer_token)s" } },
    ],
    routing: { rules: [{ name: "echo", match: { tags: ["echo"] }, target: { peer: "AntiBot" } }] },
  } } } },
}
"""


class Move:
    def __init__(self, openclaw: OpenClaw) -> None:
        processes, hub = openclaw.processes, openclaw.hub
        self.home = processes.folder / "moved"
        self.source = self.home / ".openclaw"
        self.env = {"PATH": os.defpath, "HOME": str(self.home), "GATEWAY_TOKEN": token("gateway")}
        self.port = port = processes.ports(3)
        self.node = Node(
            url=f"http://127.0.0.1:{port}",
            admin=f"http://127.0.0.1:{port + 2}",
            address="",
            config=self.home / "a2a-mesh.toml",
            data=self.home / "data",
        )
        self.write_files(openclaw.port, f"{hub.node.url}/agents/remote")
        self.files_before = self.files()
        self.imports = [self.run_import() for _ in range(2)]
        hub.run(self.node, self.env)
        hub.wait_for_agents(self.node, ["main", "antibot"])

    def write_files(self, gateway: int, peer: str) -> None:
        tasks = self.source / "a2a-tasks"
        tasks.mkdir(parents=True)
        shutil.copy(SAMPLES / "plugin-task-file.json", tasks / f"{OLD_TASK['id']}.json")
        shutil.copy(SAMPLES / "plugin-task-file-corrupt.txt", tasks / "corrupt.json")
        values = {"gateway": gateway, "port": self.port, "peer": peer, "peer_token": token("sdk")}
        (self.source / "openclaw.json").write_text(OPENCLAW_JSON % values)
        aliases = {"Home": {"url": self.node.url, "token": OLD_TOKENS[0]}, "Bare": peer}
        (self.source / "a2a-peers.json").write_text(json.dumps(aliases))

    def files(self) -> dict[str, bytes]:
        return {str(it): it.read_bytes() for it in self.source.rglob("*") if it.is_file()}

    def run_import(self) -> tuple[str, str]:
        """What it printed, and the config that it wrote."""
        done = self.run("import", "--from", ".openclaw/openclaw.json", "--out", "a2a-mesh.toml")
        return done.stdout + done.stderr, self.node.config.read_text()

    def run(self, *args: str, **env: str) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            [setting("A2A_MESH_BIN"), *args],
            cwd=self.home,
            env=self.env | env,
            capture_output=True,
            text=True,
            timeout=6 * DEADLINE_SECONDS,
        )
        assert done.returncode == 0, done.stderr
        return done
