"""The test's end of an SDK's client. `clients/serve.py` describes what passes between them."""

import json
import queue
import threading
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import BINDINGS, DEADLINE_SECONDS, ROOT, Json, dialect, python, setting
from .processes import Processes


class SdkError(Exception):
    """What an SDK raised, as `Name: text`."""


class Driver:
    """One process for each SDK, which makes all of its calls."""

    def __init__(self, processes: Processes, sdk: str, seconds: float = DEADLINE_SECONDS) -> None:
        self.processes, self.sdk, self.seconds = processes, sdk, seconds
        self.start()

    def start(self) -> None:
        language, generation = self.sdk[:2], self.sdk[2:]
        command: list[str | Path] = ["node", setting("INTEROP_SCRIPTS") / f"js_{generation}.mjs"]
        if language == "py":
            command = [python(self.sdk), ROOT / f"clients/python_{generation}.py"]
        self.child = child = self.processes.start(f"client-{self.sdk}", command)
        self.busy = False
        lines: queue.Queue[str] = queue.Queue()
        self.lines = lines

        def read() -> None:
            for line in child.stdout or ():
                lines.put(line)
            lines.put("")

        threading.Thread(target=read, daemon=True).start()

    def ask(self, request: Json) -> Iterator[Any]:
        if self.busy:  # A failed test left its call unfinished.
            self.child.kill()
            self.start()
        self.busy = True
        print(json.dumps(request), file=self.child.stdin, flush=True)
        while True:
            line = self.lines.get(timeout=self.seconds)
            assert line, f"the client exited:\n{self.processes.log(f'client-{self.sdk}')[-2000:]}"
            answer = json.loads(line)
            if "item" not in answer:
                break
            yield answer["item"]
        self.busy = False
        if "error" in answer:
            raise SdkError(answer["error"])


@dataclass
class Client:
    """One SDK on one binding, to the agent whose card is under `url`."""

    driver: Driver
    binding: str
    url: str
    headers: dict[str, str]

    def items(self, call: str, params: Json) -> Iterator[Json]:
        old = self.driver.sdk.endswith("03")
        peer = {"url": self.url, "binding": BINDINGS[self.binding], "headers": self.headers}
        params = dialect.request_to_03(call, params) if old else params
        for item in self.driver.ask({"call": call, "params": params, "peer": peer}):
            yield dialect.result_from_03(call, item) if old else item

    def call(self, call: str, **params: Any) -> Json:
        [result] = self.items(call, params)
        return result

    def send(self, script: str, *parts: Json, task: Json | None = None, **settings: Any) -> Json:
        """Returns the task."""
        request = {"message": message(script, parts, task), "configuration": settings}
        return dict(self.call("send", **request)["task"])

    def stream(self, script: str, *parts: Json, task: Json | None = None) -> list[Json]:
        request = {"message": message(script, parts, task), "configuration": {}}
        return list(self.items("stream", request))


def message(script: str, parts: tuple[Json, ...] = (), task: Json | None = None) -> Json:
    ids = {"taskId": task["id"], "contextId": task["contextId"]} if task else {}
    return {
        "messageId": f"{script}-{uuid.uuid4()}",
        "role": "ROLE_USER",
        "parts": list(parts) or [{"text": "hello"}],
        **ids,
    }
