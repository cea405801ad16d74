"""An A2A agent that plays the script which the incoming messageId names.

The installed official SDK decides which generation it speaks. It listens on 127.0.0.1, with the
card, JSON-RPC and REST on --port and gRPC on the next port. It has no authentication and no push
notifications, so every webhook that a test receives is a node's.
"""

import argparse
import asyncio
import hashlib
import os
import uuid
from importlib.metadata import version
from typing import Any

import grpc
import uvicorn
from a2a import types as t
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.tasks import TaskUpdater

from scripts import steps_for

OLD_SDK = version("a2a-sdk").startswith("0.")
if OLD_SDK:
    import sdk_03 as sdk
else:
    import sdk_1 as sdk

MODES = ["text/plain", "application/json"]


def updater(context: RequestContext, queue: EventQueue) -> TaskUpdater:
    assert context.task_id and context.context_id
    return TaskUpdater(queue, context.task_id, context.context_id)


def text(words: str) -> list[t.Part]:
    return [sdk.make_part({"text": words})]


def describe(part: t.Part) -> t.Part:
    """What arrived of a file. An echo would hide a wrong encoding that the way back undoes."""
    content, name, media_type = sdk.read_file(part)
    digest = hashlib.sha256(content).hexdigest()
    return sdk.make_part({"data": {"sha256": digest, "filename": name, "mediaType": media_type}})


async def until_it_exists(path: str) -> None:
    while not await asyncio.to_thread(os.path.exists, path):
        await asyncio.sleep(0.01)


class Scripted(AgentExecutor):
    def __init__(self, by_text: bool) -> None:
        self.by_text = by_text

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        incoming, out = context.message, updater(context, event_queue)
        assert incoming
        steps = steps_for(context.get_user_input() if self.by_text else incoming.message_id)
        if steps[0][0] == "reply":
            reply = t.Message(
                message_id=str(uuid.uuid4()),
                context_id=out.context_id,
                role=sdk.AGENT,
                parts=text(steps[0][1]),
            )
            await event_queue.enqueue_event(reply)
            return
        if not context.current_task:
            status = t.TaskStatus(state=sdk.make_state("submitted"))
            await event_queue.enqueue_event(
                t.Task(id=out.task_id, context_id=out.context_id, history=[incoming], status=status)
            )
        for step in steps:
            match step:
                case ("state", state, *said):
                    note = out.new_agent_message(text(said[0])) if said else None
                    await sdk.update_status(out, state, note)
                case ("ask", part):
                    question = out.new_agent_message([sdk.make_part(part)])
                    await sdk.update_status(out, "input_required", question)
                case ("artifact", part):
                    await out.add_artifact([sdk.make_part(part)])
                case ("echo",):
                    await out.add_artifact(list(incoming.parts))
                case ("describe",):
                    await out.add_artifact([describe(part) for part in incoming.parts])
                case ("task_id",):
                    await out.add_artifact(text(out.task_id))
                case ("chunks" | "gated_chunks" as kind, chunks):
                    name = str(uuid.uuid4())
                    for i, chunk in enumerate(chunks):
                        if i > 0 and kind == "gated_chunks":
                            await until_it_exists(context.get_user_input())
                        last = i == len(chunks) - 1
                        await out.add_artifact(text(chunk), name, append=i > 0, last_chunk=last)
                case ("sleep", seconds):
                    await asyncio.sleep(seconds)
                case _:
                    raise ValueError(f"unknown step {step}")

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await updater(context, event_queue).cancel()


async def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("--port", type=int, default=22100)
    cli.add_argument("--bare", action="store_true", help="declare no streaming")
    cli.add_argument("--only", choices=["JSONRPC", "HTTP+JSON", "GRPC"], help="list one binding")
    cli.add_argument("--by-text", action="store_true", help="let the text name the script")
    args = cli.parse_args()

    web, rpc = f"http://127.0.0.1:{args.port}", f"127.0.0.1:{args.port + 1}"
    served = {"JSONRPC": web, "HTTP+JSON": web, "GRPC": rpc}
    urls = {binding: url for binding, url in served.items() if args.only in (None, binding)}
    card: dict[str, Any] = {
        "name": "Scripted agent",
        "version": "1.0.0",
        "description": "Plays a fixed script chosen by the messageId prefix.",
        "capabilities": t.AgentCapabilities(streaming=not args.bare),
        "default_input_modes": MODES,
        "default_output_modes": MODES,
        "skills": [
            t.AgentSkill(id="script", name="Script", tags=["test"], description="Joue la scène. 🎭")
        ],
    }
    rpc_server = grpc.aio.server(options=[("grpc.so_reuseport", 0)])
    rpc_server.add_insecure_port(rpc)
    app = sdk.build(Scripted(args.by_text), card, urls, rpc_server)
    config = uvicorn.Config(
        app, host="127.0.0.1", port=args.port, log_level="warning", timeout_graceful_shutdown=1
    )
    await rpc_server.start()
    try:
        await uvicorn.Server(config).serve()
    finally:
        await rpc_server.stop(0)


if __name__ == "__main__":
    asyncio.run(main())
