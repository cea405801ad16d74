"""A model's server on Ollama's port. Its answer counts the messages that it has been told."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer


class Handler(BaseHTTPRequestHandler):
    def answer(self, body: str) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self) -> None:
        self.answer(json.dumps({"data": [{"id": "llama3.2:latest"}]}))

    def do_POST(self) -> None:
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        text = f"message {len(messages)} is [{messages[-1]['content']}]"
        choice = {"delta": {"content": text}, "finish_reason": "stop"}
        self.answer(f"data: {json.dumps({'choices': [choice]})}\n\n")


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", 11434), Handler).serve_forever()
