"""The part of the scripted agent that is particular to a2a-sdk 0.3."""

import base64
from typing import Any

import grpc
from a2a import types as t
from a2a.grpc import a2a_pb2_grpc
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2ARESTFastAPIApplication, A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette

from scripts import Part

AGENT = t.Role.agent


def make_part(spec: Part) -> t.Part:
    if "text" in spec:
        return t.Part(root=t.TextPart(text=spec["text"]))
    if "data" in spec:
        return t.Part(root=t.DataPart(data=spec["data"]))
    about = {"name": spec["filename"], "mime_type": spec["media_type"]}
    if "url" in spec:
        return t.Part(root=t.FilePart(file=t.FileWithUri(uri=spec["url"], **about)))
    content = base64.b64encode(spec["raw"]).decode()
    return t.Part(root=t.FilePart(file=t.FileWithBytes(bytes=content, **about)))


def read_file(part: t.Part) -> tuple[bytes, str, str]:
    assert isinstance(part.root, t.FilePart)
    file = part.root.file
    assert isinstance(file, t.FileWithBytes)
    return base64.b64decode(file.bytes, validate=True), file.name or "", file.mime_type or ""


def make_state(name: str) -> t.TaskState:
    return t.TaskState[name]


async def update_status(out: TaskUpdater, state: str, note: t.Message | None) -> None:
    await out.update_status(make_state(state), message=note, final=state != "working")


def build(
    agent: AgentExecutor, about: dict[str, Any], urls: dict[str, str], rpc_server: grpc.aio.Server
) -> Starlette:
    interfaces = [t.AgentInterface(transport=binding, url=url) for binding, url in urls.items()]
    card = t.AgentCard(
        **about,
        url=interfaces[0].url,
        preferred_transport=interfaces[0].transport,
        additional_interfaces=interfaces,
    )
    handler = DefaultRequestHandler(agent_executor=agent, task_store=InMemoryTaskStore())
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(card, handler), rpc_server)
    app = A2AStarletteApplication(card, handler).build()
    app.mount("", A2ARESTFastAPIApplication(card, handler).build())
    return app
