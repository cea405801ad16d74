"""A client that uses no SDK: JSON-RPC in A2A 1.0 or 0.3."""

import base64
import json
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass

import httpx

from harness import Json, eventually

from . import CALL_SECONDS, tasks
from .servers import Address

OLD_METHODS = {
    "SendMessage": "message/send",
    "SendStreamingMessage": "message/stream",
    "GetTask": "tasks/get",
    "CancelTask": "tasks/cancel",
}


@dataclass
class File:
    name: str
    media_type: str
    content: bytes


# A text part, a data part or a file part.
Part = str | Json | File


@dataclass
class Wire:
    """An answer is a task, an event or `{"error": ...}`, in the form of `tasks.uniform`."""

    http: httpx.Client
    agent: Address
    version: str
    sent: int = 0

    def send(self, *parts: Part, wait: bool = True, **ids: str) -> Json:
        settings = {"blocking": wait} if self.version == "0.3" else {"returnImmediately": not wait}
        answer = self.call("SendMessage", message=self.message(parts, ids), configuration=settings)
        return dict(answer.get("task", answer))

    def stream(self, *parts: Part, **ids: str) -> Iterator[Json]:
        params = {"message": self.message(parts, ids)}
        for answer in self.answers("SendStreamingMessage", params):
            # LangGraph mixes the versions. A node, which is what needs a token, must not.
            if self.agent.token and "error" not in answer:
                assert ("kind" in answer) == (self.version == "0.3"), answer
            yield tasks.event(answer)

    def get(self, task_id: str) -> Json:
        return self.call("GetTask", id=task_id)

    def poll(self, task_id: str) -> Json:
        """Returns the task once its turn is over."""

        def over() -> Json | None:
            task = self.get(task_id)
            return None if tasks.state(task) in tasks.UNDER_WAY else task

        return eventually("the turn to end", over, CALL_SECONDS)

    def cancel(self, task_id: str) -> Json:
        return self.call("CancelTask", id=task_id)

    def call(self, method: str, **params: object) -> Json:
        [answer] = self.answers(method, params)
        return dict(tasks.uniform(answer))

    def answers(self, method: str, params: Json) -> Iterator[Json]:
        name = OLD_METHODS[method] if self.version == "0.3" else method
        request = {"jsonrpc": "2.0", "id": 1, "method": name, "params": params}
        accept = "text/event-stream" if method == "SendStreamingMessage" else "application/json"
        headers = {"a2a-version": self.version, "accept": accept}
        if self.agent.token:
            headers["authorization"] = f"Bearer {self.agent.token}"
        deadline = time.monotonic() + CALL_SECONDS
        with self.http.stream("POST", self.agent.url, json=request, headers=headers) as response:
            if not response.headers["content-type"].startswith("text/event-stream"):
                yield opened(response.read())
                return
            for line in response.iter_lines():
                # A node's heartbeats keep a stalled stream from timing out.
                assert time.monotonic() < deadline, f"the stream took over {CALL_SECONDS} s"
                if line.startswith("data:"):
                    yield opened(line.removeprefix("data:"))

    def message(self, parts: tuple[Part, ...], ids: dict[str, str]) -> Json:
        # The number stays when ids are taken out, so a message that lost its id shows.
        self.sent += 1
        message: Json = {"messageId": f"sent{self.sent}-{uuid.uuid4()}", **ids}
        if self.version == "0.3":
            return message | {"kind": "message", "role": "user", "parts": [*map(old_part, parts)]}
        return message | {"role": "ROLE_USER", "parts": [*map(new_part, parts)]}


def opened(envelope: str | bytes) -> Json:
    answer = json.loads(envelope)
    return dict(answer["result"]) if "result" in answer else {"error": answer["error"]}


def new_part(part: Part) -> Json:
    if isinstance(part, File):
        raw = base64.b64encode(part.content).decode()
        return {"raw": raw, "filename": part.name, "mediaType": part.media_type}
    return {"text": part} if isinstance(part, str) else part


def old_part(part: Part) -> Json:
    if isinstance(part, File):
        raw = base64.b64encode(part.content).decode()
        file = {"bytes": raw, "name": part.name, "mimeType": part.media_type}
        return {"kind": "file", "file": file}
    return {"kind": "text", "text": part} if isinstance(part, str) else {"kind": "data", **part}
