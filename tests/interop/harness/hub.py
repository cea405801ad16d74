"""A node with one agent to delegate to, `remote`, which other nodes join."""

from . import Json
from .nodes import Node, Nodes, caller_entry
from .processes import Processes


class Hub(Nodes):
    def __init__(self, processes: Processes) -> None:
        super().__init__(processes)
        # A delegation picks its own messageId, so the text has to name the script.
        agent = self.start_agent("remote", "py1", "--by-text")
        processes.wait_for("remote", agent, self.card_url("remote"))
        entry = f"[[agents]]\nname = 'remote'\nkind = 'a2a'\ncard_url = '{self.card_url('remote')}'"
        self.node = self.start_node("hub", [], caller_entry("sdk") + entry)

    def join(self, name: str, entries: str) -> Node:
        """The new node only dials out."""
        node = self.start_node(name, [self.node.address], entries, listens=False)
        self.wait_for_agents(node, ["remote"])
        return node

    def tasks_at_remote(self, mark: str) -> dict[str, Json]:
        """The agent's own tasks that were begun with a text that has `mark`, by that text."""
        query = {"pageSize": 100, "historyLength": 100}
        listed = self.call(self.agents["remote"], "ListTasks", query, {"A2A-Version": "1.0"})
        assert not listed.get("nextPageToken")
        begun = [(it["history"][0]["parts"][0].get("text", ""), it) for it in listed["tasks"]]
        marked = [(text, task) for text, task in begun if mark in text]
        assert len(dict(marked)) == len(marked), f"a message ran twice: {marked}"
        return dict(marked)
