"""Two nodes on default settings: callers reach the home, and the agents are behind the worker."""

from harness.nodes import Node, Nodes, caller_entry, token
from harness.processes import Processes

from .servers import CARD, TUNED, Address

AGENT_ENTRY = """
[[agents]]
name = "{name}"
kind = "a2a"
card_url = "{card_url}"
"""


class Mesh(Nodes):
    def __init__(
        self,
        processes: Processes,
        servers: dict[str, Address],
        others: dict[str, str] | None = None,
    ) -> None:
        """`others` has the entries of agents that are no A2A servers, by name."""
        super().__init__(processes)
        entries = [
            AGENT_ENTRY.format(name=agent_name(server), card_url=it.card_url)
            + TUNED.get(server, "")
            for server, it in servers.items()
        ]
        entries += (others or {}).values()
        self.names = [*map(agent_name, servers), *(others or {})]
        self.worker = self.start_default_node("worker", [], "".join(entries))
        self.home = self.start_default_node("home", [self.worker.address], caller_entry("tester"))
        self.wait_for_agents(self.home, self.names)

    def address(self, server: str) -> Address:
        url = f"{self.home.url}/agents/{agent_name(server)}/"
        return Address(url, url + CARD, token("tester"))

    def restart_worker(self) -> None:
        self.run(self.worker)
        self.wait_for_agents(self.worker, self.names)
        self.wait_for_agents(self.home, self.names)

    def start_default_node(self, name: str, seeds: list[str], entries: str) -> Node:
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
            admin.listen = '127.0.0.1:{port + 1}'
            mesh.secret = '{self.secret}'
            mesh.listen = ['{node.address}']
            mesh.bootstrap = {seeds}
            {entries}
        """)
        self.run(node)
        return node


def agent_name(server: str) -> str:
    return server.replace("_", "-")
