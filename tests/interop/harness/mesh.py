"""Two nodes: callers reach node A, and the scripted agents are behind node B."""

from . import BINDINGS, SDKS
from .nodes import Nodes, caller_entry
from .processes import Processes

AGENTS = [f"{sdk}-{binding}" for sdk in ("py1", "py03") for binding in BINDINGS]
BARE_AGENTS = [f"{agent}-bare" for agent in AGENTS]


def file_bytes(sdk: str) -> str:
    return "file_bytes = 'base64'" if sdk == "py03" else ""


class Mesh(Nodes):
    def __init__(self, processes: Processes) -> None:
        super().__init__(processes)
        started = {}
        for name in AGENTS + BARE_AGENTS:
            sdk, binding, *bare = name.split("-")
            flags = [f"--only={BINDINGS[binding]}", *(["--bare"] if bare else [])]
            started[name] = self.start_agent(name, sdk, *flags)
        for name, child in started.items():
            processes.wait_for(name, child, self.card_url(name))

        b = self.start_node("b", [], "".join(map(self.agent_entry, self.agents)))
        callers = "".join(f"{caller_entry(sdk)}{file_bytes(sdk)}\n" for sdk in SDKS)
        # It plays no script, so a call that loses its target fails its test.
        default = "[[agents]]\nname = 'default'\nkind = 'echo'\n"
        a = self.start_node("a", [b.address], callers + default)
        self.url = a.url
        self.wait_for_agents(a, self.agents)

    def agent_entry(self, name: str) -> str:
        return f"""
            [[agents]]
            name = '{name}'
            kind = 'a2a'
            card_url = '{self.card_url(name)}'
            {"poll_interval = '50ms'" if name in BARE_AGENTS else ""}
            {file_bytes(name.split("-")[0])}
        """

    def state_at_agent(self, agent: str, task_id: str) -> str:
        """Asks the agent itself, past the nodes. It serves JSON-RPC whatever its card lists."""
        method, version = ("GetTask", "1.0") if agent.startswith("py1") else ("tasks/get", "0.3")
        task = self.call(self.agents[agent], method, {"id": task_id}, {"A2A-Version": version})
        return str(task["status"]["state"]).removeprefix("TASK_STATE_").lower()
