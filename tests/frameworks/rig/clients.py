"""The test's end of a framework's client. `clients/serve.py` describes what passes between them."""

import json
import select
import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from harness import START_SECONDS, Json
from harness.processes import Processes

from . import script
from .servers import Address

# A framework, and the way its client is used.
CLIENTS = [
    "adk_legacy",
    "adk_new",
    "strands_blocking",
    "microsoft_blocking",
    "microsoft_streamed",
    "mastra_blocking",
    "mastra_streamed",
]


class Driver:
    """One process for each framework, which makes all of its calls."""

    def __init__(self, processes: Processes, framework: str, launcher: Sequence[str] = ()) -> None:
        self.processes, self.name = processes, f"{framework}-client"
        self.child = processes.start(self.name, [*launcher, *script("clients", framework)])

    def ask(self, request: Json) -> Json:
        assert self.child.stdout
        print(json.dumps(request), file=self.child.stdin, flush=True)
        if not select.select([self.child.stdout], [], [], START_SECONDS)[0]:
            # Its late answer would be taken for the next test's.
            self.child.kill()
        line = self.child.stdout.readline()
        assert line, f"{self.name} gave no answer:\n{self.processes.log(self.name)[-2000:]}"
        return dict(json.loads(line))


@dataclass
class Conversation:
    """One client object and its session."""

    driver: Driver
    mode: str
    version: str
    agents: list[Address]
    session: str = field(default_factory=lambda: uuid.uuid4().hex)

    def say(self, text: str, png: str | None = None) -> Json:
        setup = {"mode": self.mode, "version": self.version, "agents": [*map(asdict, self.agents)]}
        return self.driver.ask({"session": self.session, "setup": setup, "text": text, "png": png})


def assert_said(reply: Json, words: str) -> None:
    assert "raised" not in reply, reply["raised"]
    assert words in " ".join(reply["text"].split()), f"said {reply['text']!r}"
    assert not reply["waiting"], "still waiting"
