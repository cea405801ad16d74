"""A mock of OpenAI's chat completions, which does what a test tells it."""

import json
import re
import select
import threading
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from . import START_SECONDS, Json

MARK = re.compile(r"turn-[0-9a-f]{32}")


@dataclass
class Turn:
    """What the model does for the message that holds `mark`, and what it saw meanwhile.

    It makes each of `calls`, in a request of its own, and then says `words`, a chunk each.
    """

    words: list[str]
    calls: list[tuple[str, Json]]
    # If there is one, the last word waits for it.
    gate: threading.Event | None = None
    # Said before each call.
    aside: str = ""
    refused: bool = False
    is_subagent: bool = False
    mark: str = field(default_factory=lambda: f"turn-{uuid.uuid4().hex}")
    requests: list[Json] = field(default_factory=list)
    hung_up: bool = False

    def results(self) -> list[str]:
        """What the calls so far have given."""
        messages = self.requests[-1]["messages"]
        return [text_of(it) for it in messages if it.get("tool_call_id") in self.call_ids()]

    def call_ids(self) -> list[str]:
        # OpenClaw rewrites an id that is not short and alphanumeric.
        return [f"call{self.mark[-12:]}{i}" for i in range(len(self.calls))]

    def said_to_it(self) -> str:
        return "\n".join(text_of(it) for it in self.requests[-1]["messages"] if is_user(it))

    def session(self) -> str:
        """The key of OpenClaw's session, which it tells the model."""
        return str(re.findall(r"\bsession=(\S+)", self.said_to_it())[-1])

    def images(self) -> list[str]:
        contents = [it["content"] for it in self.requests[-1]["messages"] if is_user(it)]
        parts = [part for it in contents if isinstance(it, list) for part in it]
        return [it["image_url"]["url"] for it in parts if it["type"] == "image_url"]


def is_user(message: Json) -> bool:
    return bool(message["role"] == "user")


def text_of(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(it.get("text", "") for it in content)


class Model:
    def __init__(self) -> None:
        turns: dict[str, Turn] = {}

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                request = json.loads(self.rfile.read(int(self.headers["content-length"])))
                # The history holds the marks of earlier turns.
                marks = MARK.findall("\n".join(map(text_of, filter(is_user, request["messages"]))))
                if not marks:
                    self.send_error(400, "no test expects this request")
                    return
                # OpenClaw quotes a sub-agent's task to its parent.
                parents = [it for it in marks if not turns[it].is_subagent]
                turn = turns[(parents or marks)[-1]]
                turn.requests.append(request)
                if turn.refused:
                    assert turn.gate and turn.gate.wait(START_SECONDS)
                    self.send_error(400, "the model refuses")
                    return
                self.send_response_only(200)
                self.send_header("content-type", "text/event-stream")
                self.end_headers()
                for delta, finish in self.play(turn):
                    choice = {"index": 0, "delta": delta, "finish_reason": finish}
                    self.emit(json.dumps({"object": "chat.completion.chunk", "choices": [choice]}))
                if not turn.hung_up:
                    self.emit("[DONE]")

            def play(self, turn: Turn) -> Iterator[tuple[Json, str | None]]:
                yield {"role": "assistant"}, None
                if (done := len(turn.results())) < len(turn.calls):
                    name, arguments = turn.calls[done]
                    function = {"name": name, "arguments": json.dumps(arguments)}
                    call = {"id": turn.call_ids()[done], "type": "function", "function": function}
                    if turn.aside:
                        yield {"content": turn.aside}, None
                    yield {"tool_calls": [{"index": 0, **call}]}, None
                    yield {}, "tool_calls"
                    return
                for word in turn.words[:-1]:
                    yield {"content": word}, None
                while turn.gate and not turn.gate.is_set():
                    # The request has been read, so only its end makes the socket readable.
                    if select.select([self.connection], [], [], 0.02)[0]:
                        turn.hung_up = True
                        return
                yield {"content": turn.words[-1]}, None
                yield {}, "stop"

            def emit(self, data: str) -> None:
                self.wfile.write(f"data: {data}\n\n".encode())

        self.turns = turns
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}/v1"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def will_say(self, *words: str, gate: threading.Event | None = None) -> Turn:
        return self.expect(Turn(list(words), [], gate))

    def will_call(self, *calls: tuple[str, Json], aside: str = "") -> Turn:
        return self.expect(Turn(["Done."], list(calls), aside=aside))

    def will_spawn(self, *words: str, yields: bool = True) -> tuple[Turn, Turn]:
        """A parent that says `words`, and its sub-agent, which is held until its gate is set."""
        child = self.expect(Turn(["Counting: ", "42."], [], threading.Event(), is_subagent=True))
        calls: list[tuple[str, Json]] = [("sessions_spawn", {"task": child.mark})]
        calls += [("sessions_yield", {})] if yields else []
        return self.expect(Turn(list(words), calls, aside="One moment.")), child

    def will_refuse(self, gate: threading.Event) -> Turn:
        return self.expect(Turn([], [], gate, refused=True))

    def expect(self, turn: Turn) -> Turn:
        self.turns[turn.mark] = turn
        return turn

    def close(self) -> None:
        self.server.shutdown()
        self.server.server_close()
