"""A program that sends through a balancer in every way, and never repeats a send.

It prints a line of JSON for each call, and ends at SIGTERM once every call is answered.
Its agents must answer in capitals. Usage: senders.py HOST TOKEN ADMIN_TOKEN AGENT...
"""

import http.client
import itertools
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import grpc  # type: ignore[import-untyped]

HOST, TOKEN, ADMIN_TOKEN, *AGENTS = sys.argv[1:]
SENDERS_OF_EACH_KIND = 4
TIMEOUT_SECONDS = 60

stopping = threading.Event()
numbers = itertools.count()
own = threading.local()
trusted = grpc.ssl_channel_credentials(Path(os.environ["SSL_CERT_FILE"]).read_bytes())
channel = grpc.secure_channel(f"{HOST}:443", trusted, [("grpc.enable_retries", 0)])


def request(port: int, path: str, headers: dict[str, str], body: Any = None) -> str:
    if not hasattr(own, "connection"):
        own.connection = http.client.HTTPSConnection(HOST, port, timeout=TIMEOUT_SECONDS)
    try:
        own.connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        response = own.connection.getresponse()
        text: str = response.read().decode()
    except (OSError, http.client.HTTPException):
        own.connection.close()
        raise
    assert response.status == 200, f"{response.status} {text}"
    return text


def by_http(agent: str, text: str, streamed: bool = False, keyed: bool = False) -> None:
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    headers |= {"Idempotency-Key": text} if keyed else {}
    message = {"messageId": text, "role": "ROLE_USER", "parts": [{"text": text}]}
    method = "SendStreamingMessage" if streamed else "SendMessage"
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}}
    answer = request(443, f"/agents/{agent}/", headers, body)
    assert text.upper() in answer and "TASK_STATE_COMPLETED" in answer, answer


def field(number: int, value: bytes) -> bytes:
    """In protobuf, for a value of under 128 bytes."""
    return bytes([number << 3 | 2, len(value)]) + value


def by_grpc(agent: str, text: str) -> None:
    """A streamed send of A2A 0.3, whose messages are in proto/schema/a2a_v03.proto."""
    from_user = bytes([4 << 3, 1])
    message = field(1, text.encode()) + from_user + field(5, field(1, text.encode()))
    call = channel.unary_stream("/a2a.v1.A2AService/SendStreamingMessage")
    metadata = [("authorization", f"Bearer {TOKEN}"), ("a2a-mesh-target", agent)]
    events = list(call(field(1, message), metadata=metadata, timeout=TIMEOUT_SECONDS))
    completed = bytes([1 << 3, 3])
    assert text.upper().encode() in b"".join(events) and completed in events[-1], events


def report(kind: str, text: str, call: Callable[[], object]) -> None:
    start = time.monotonic()
    try:
        call()
        problem = None
    except Exception as error:
        problem = repr(error)
    seconds = round(time.monotonic() - start, 2)
    line = json.dumps({"kind": kind, "text": text, "seconds": seconds, "problem": problem})
    os.write(sys.stdout.fileno(), f"{line}\n".encode())


def keep_sending(kind: str, send: Callable[[str, str], None]) -> None:
    for agent in itertools.takewhile(lambda _: not stopping.is_set(), itertools.cycle(AGENTS)):
        text = f"{kind}-{agent}-{next(numbers)}"
        report(kind, text, partial(send, agent, text))


def keep_watching() -> None:
    """As an open console does."""
    headers = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
    while not stopping.wait(0.1):
        report("admin", "", partial(request, 8443, "/api/nodes", headers))


KINDS: dict[str, Callable[[str, str], None]] = {
    "plain": by_http,
    "keyed": partial(by_http, keyed=True),
    "streamed": partial(by_http, streamed=True),
    "grpc": by_grpc,
}

signal.signal(signal.SIGTERM, lambda *_: stopping.set())
threads = [threading.Thread(target=keep_watching)]
for pair in list(KINDS.items()) * SENDERS_OF_EACH_KIND:
    threads.append(threading.Thread(target=keep_sending, args=pair))
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
