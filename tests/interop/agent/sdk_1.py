"""The part of the scripted agent that is particular to a2a-sdk 1.x."""

from typing import Any

import grpc
from a2a import types as t
from a2a.server import routes
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import a2a_pb2_grpc
from starlette.applications import Starlette

from scripts import Part

AGENT = t.Role.ROLE_AGENT


def make_part(spec: Part) -> t.Part:
    part = t.Part(**{key: value for key, value in spec.items() if key != "data"})
    if "data" in spec:
        part.data.struct_value.update(spec["data"])
    return part


def read_file(part: t.Part) -> tuple[bytes, str, str]:
    return part.raw, part.filename, part.media_type


def make_state(name: str) -> Any:
    return t.TaskState.Value("TASK_STATE_" + name.upper())


async def update_status(out: TaskUpdater, state: str, note: t.Message | None) -> None:
    await out.update_status(make_state(state), message=note)


def build(
    agent: AgentExecutor, about: dict[str, Any], urls: dict[str, str], rpc_server: grpc.aio.Server
) -> Starlette:
    interfaces = [
        t.AgentInterface(url=url, protocol_binding=binding, protocol_version="1.0")
        for binding, url in urls.items()
    ]
    card = t.AgentCard(**about, supported_interfaces=interfaces)
    handler = DefaultRequestHandler(
        agent_executor=agent, task_store=InMemoryTaskStore(), agent_card=card
    )
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), rpc_server)
    return Starlette(
        routes=[
            *routes.create_agent_card_routes(card, cache_control="max-age=60"),
            *routes.create_jsonrpc_routes(handler, "/"),
            *routes.create_rest_routes(handler),
        ]
    )
