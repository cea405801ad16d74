"""A mock of OpenAI's chat completions, which gives the replies that a test has lined up."""

import json
import re
import select
import threading
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import Json

MARK = re.compile(r"script-[0-9a-f]{32}")
USAGE = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
REFUSAL = "the model is out of order"
# One black pixel, for a model to look at.
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="


@dataclass
class Say:
    """Says `words`, a chunk each. If it is `held`, the last one waits for `Script.release`."""

    words: tuple[str, ...]
    held: bool = False


@dataclass
class Call:
    tool: str
    arguments: Json


class Refuse:
    pass


Reply = Say | Call | Refuse


@dataclass
class Script:
    """The replies, in order, to the requests that hold `mark`, and what the model saw of them."""

    replies: tuple[Reply, ...]
    mark: str = field(default_factory=lambda: f"script-{uuid.uuid4().hex}")
    requests: list[Json] = field(default_factory=list)
    holding: threading.Event = field(default_factory=threading.Event)
    release: threading.Event = field(default_factory=threading.Event)
    hung_up: threading.Event = field(default_factory=threading.Event)

    def tool_said(self, result: str) -> bool:
        messages = [it for request in self.requests for it in request["messages"]]
        return any(it["role"] == "tool" and result in json.dumps(it) for it in messages)


class Model(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Completion)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.scripts: dict[str, Script] = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def will(self, *replies: Reply) -> Script:
        script = Script(replies)
        self.scripts[script.mark] = script
        return script


class Completion(BaseHTTPRequestHandler):
    server: Model

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        marks = set(MARK.findall(body))
        if len(marks) > 1:
            self.refuse(f"the request belongs to {len(marks)} scripts")
            return
        # LangGraph keeps only a message's last text part, and so may lose the mark.
        mark = marks.pop() if marks else list(self.server.scripts)[-1]
        script, request = self.server.scripts[mark], json.loads(body)
        script.requests.append(request)
        if len(script.requests) > len(script.replies):
            self.refuse("the script has no more replies")
        elif isinstance(reply := script.replies[len(script.requests) - 1], Refuse):
            self.refuse(REFUSAL)
        elif request.get("stream"):
            self.stream(script, reply)
        else:
            self.answer(script, reply)

    def deltas(self, script: Script, reply: Say | Call) -> Iterator[Json]:
        if isinstance(reply, Call):
            function = {"name": reply.tool, "arguments": json.dumps(reply.arguments)}
            call = {"id": f"call_{len(script.requests)}", "type": "function", "function": function}
            yield {"tool_calls": [{"index": 0, **call}]}
            return
        for word in reply.words[:-1]:
            yield {"content": word}
        if reply.held:
            script.holding.set()
            while not script.release.is_set():
                # The request has been read, so only its end makes the socket readable.
                if select.select([self.connection], [], [], 0.02)[0]:
                    script.hung_up.set()
                    return
        yield {"content": reply.words[-1]}

    def stream(self, script: Script, reply: Say | Call) -> None:
        self.begin(200, "text/event-stream")
        for delta in self.deltas(script, reply):
            self.chunk({"delta": {"role": "assistant", **delta}, "finish_reason": None})
        if not script.hung_up.is_set():
            self.chunk({"delta": {}, "finish_reason": finish_reason(reply)}, usage=USAGE)
            self.wfile.write(b"data: [DONE]\n\n")

    def chunk(self, choice: Json, **more: Json) -> None:
        chunk = completion("chat.completion.chunk", choice) | more
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def answer(self, script: Script, reply: Say | Call) -> None:
        deltas = list(self.deltas(script, reply))
        if script.hung_up.is_set():
            return
        message = {"content": "".join(reply.words)} if isinstance(reply, Say) else deltas[0]
        choice = {"message": {"role": "assistant", **message}}
        whole = completion("chat.completion", choice | {"finish_reason": finish_reason(reply)})
        self.begin(200, "application/json")
        self.wfile.write(json.dumps(whole | {"usage": USAGE}).encode())

    def refuse(self, reason: str) -> None:
        # No client tries again after a 400.
        self.begin(400, "application/json")
        self.wfile.write(json.dumps({"error": {"message": reason}}).encode())

    def begin(self, status: int, media_type: str) -> None:
        self.send_response_only(status)
        self.send_header("content-type", media_type)
        self.end_headers()


def finish_reason(reply: Say | Call) -> str:
    return "stop" if isinstance(reply, Say) else "tool_calls"


def completion(kind: str, choice: Json) -> Json:
    head = {"id": "completion", "object": kind, "created": 1, "model": "mock"}
    return head | {"choices": [{"index": 0, **choice}]}
