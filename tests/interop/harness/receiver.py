"""A webhook receiver."""

import json
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from . import Json


@dataclass
class Delivery:
    path: str
    headers: Message
    body: Json


class Receiver:
    def __init__(self) -> None:
        deliveries: list[Delivery] = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                body = json.loads(self.rfile.read(int(self.headers["content-length"])))
                deliveries.append(Delivery(self.path, self.headers, body))
                self.send_response_only(204)
                self.end_headers()

        self.deliveries = deliveries
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def received(self, url: str) -> list[Delivery]:
        return [it for it in self.deliveries if self.url + it.path == url]

    def close(self) -> None:
        self.server.shutdown()
        self.server.server_close()
