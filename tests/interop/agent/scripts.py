"""What the scripted agent does, by the start of the incoming messageId or text."""

import os
from typing import Any

Part = dict[str, Any]
Step = tuple[Any, ...]

WAIT = float(os.environ.get("TCK_STREAMING_TIMEOUT", "2"))
FILE = {"filename": "output.txt", "media_type": "text/plain"}
INLINE = {"raw": b"scripted file body", **FILE}
LINKED = {"url": "https://example.com/output.txt", **FILE}  # only ever a string
BINARY = {"raw": bytes(range(256)) * 3, "filename": "made.png", "media_type": "image/png"}
WORK, DONE = ("state", "working"), ("state", "completed")
CHUNKS = ("chunks", ["chunk-1 ", "chunk-2"])


def produces(part: Part) -> list[Step]:
    return [WORK, ("artifact", part), DONE]


# messageId prefix -> steps. The longest matching prefix wins.
SCRIPTS: dict[str, list[Step]] = {
    # The conformance kit's.
    "tck-complete-task": [("state", "completed", "Hello from TCK")],
    "tck-input-required": [("state", "input_required")],
    "tck-reject-task": [("state", "rejected", "rejected")],
    "tck-message-response": [("reply", "Direct message response")],
    "tck-artifact-text": produces({"text": "Generated text content"}),
    "tck-artifact-file": produces(INLINE),
    "tck-artifact-file-url": produces(LINKED),
    "tck-artifact-data": produces({"data": {"key": "value", "count": 42}}),
    "tck-stream-001": produces({"text": "Stream hello from TCK"}),
    "tck-stream-002": [DONE],
    "tck-stream-003": produces({"text": "Stream task lifecycle"}),
    "tck-stream-ordering-001": produces({"text": "Ordered output"}),
    "tck-stream-artifact-text": produces({"text": "Streamed text content"}),
    "tck-stream-artifact-file": produces(INLINE),
    "tck-stream-artifact-chunked": [WORK, CHUNKS, DONE],
    # Outlives twice the kit's timeout, and keeps talking so that a late subscriber hears it.
    "test-resubscribe-message-id": [WORK, ("sleep", WAIT / 4)] * 9 + [DONE],
    "tck-": [DONE],
    # The interop suite's.
    "x-echo": [("echo",), DONE],
    "x-chunks": [WORK, CHUNKS, DONE],
    "x-pause": [WORK, ("sleep", 0.3), CHUNKS, DONE],
    "x-late": [WORK, ("sleep", 0.3), ("echo",), DONE],
    # The message's text names a file, and the second chunk waits for it to exist.
    "x-gated": [WORK, ("gated_chunks", CHUNKS[1]), DONE],
    "x-hang": [WORK, ("task_id",), ("sleep", 3600), DONE],
    "x-slow": [("state", "working", "Reading page 1"), ("sleep", 6), CHUNKS, DONE],
    "x-approval": [("ask", {"data": {"approve": "payment-7"}})],
    "x-describe": [WORK, ("describe",), DONE],
    "x-binary": produces(BINARY),
    "": [WORK, ("echo",), ("state", "input_required", "anything else?")],
}


def steps_for(message_id: str) -> list[Step]:
    return SCRIPTS[max((it for it in SCRIPTS if message_id.startswith(it)), key=len)]
