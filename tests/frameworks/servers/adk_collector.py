"""An OTLP receiver, which gives back its spans as JSON. The argument is the port."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

spans: list[dict[str, str | int]] = []


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        for group in ExportTraceServiceRequest.FromString(body).resource_spans:
            resource = {it.key: it.value.string_value for it in group.resource.attributes}
            spans.extend(
                {
                    "service": resource["service.name"],
                    "instance": resource.get("service.instance.id", ""),
                    "name": span.name,
                    "trace": span.trace_id.hex(),
                    "id": span.span_id.hex(),
                    "parent": span.parent_span_id.hex(),
                }
                for scope in group.scope_spans
                for span in scope.spans
            )
        self.answer(b"")

    def do_GET(self) -> None:
        self.answer(json.dumps(spans).encode())

    def answer(self, body: bytes) -> None:
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(body)


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Receiver).serve_forever()
