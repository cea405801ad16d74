"""Lets a test drive a framework's client, one line of JSON at a time.

A request is {"session", "setup", "text", "png"}. The first of a session makes a client from
`setup`, which is {"mode", "version", "agents": [{"url", "card_url", "token"}]}. `png` is null or
an image in base64.

An answer is {"text", "waiting", "shown"}: what the agent said, whether it waits for an answer, and
all that the client handed to its user. If the client raised an exception, it is {"raised"}.
"""

import asyncio
import base64
import json
import sys
import traceback
from collections.abc import Callable
from typing import Any, Protocol

Json = dict[str, Any]
# Ends a call that hangs, so that the process can serve the next test.
CALL_SECONDS = 60


class Session(Protocol):
    async def say(self, text: str, png: bytes | None) -> Json: ...


def headers(agent: Json) -> dict[str, str]:
    return {"Authorization": f"Bearer {agent['token']}"} if agent["token"] else {}


async def serve(begin: Callable[[Json], Session]) -> None:
    # Frameworks print to stdout, which carries the answers.
    answers, sys.stdout = sys.stdout, sys.stderr
    sessions: dict[str, Session] = {}
    while line := await asyncio.to_thread(sys.stdin.readline):
        request = json.loads(line)
        png = base64.b64decode(request["png"]) if request["png"] else None
        try:
            if request["session"] not in sessions:
                sessions[request["session"]] = begin(request["setup"])
            async with asyncio.timeout(CALL_SECONDS):
                answer = await sessions[request["session"]].say(request["text"], png)
        except Exception as error:
            traceback.print_exc()
            answer = {"raised": f"{type(error).__name__}: {error}"}
        print(json.dumps(answer), file=answers, flush=True)
