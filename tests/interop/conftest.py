"""A test that takes `sdk`, `binding` or `agent`, or a `client` made of them, runs for each one."""

import os
import uuid
from contextlib import closing

import pytest

from harness import BINDINGS, SDKS
from harness.client import Client, Driver
from harness.hub import Hub
from harness.mesh import AGENTS, Mesh
from harness.model import Model
from harness.nodes import bearer
from harness.openclaw import OpenClaw
from harness.processes import Processes
from harness.receiver import Receiver

# Loopback traffic must not go to a proxy, from here or from any child.
os.environ["no_proxy"] = os.environ["NO_PROXY"] = "127.0.0.1"


def pytest_collection_modifyitems(items):
    for item in items:
        for bug in list(item.iter_markers("sdk_bug")):
            sdk, bindings, reason, raises = bug.args
            cell = item.callspec.params
            if cell["sdk"] == sdk and cell["binding"] in bindings:
                item.add_marker(pytest.mark.xfail(reason=reason, raises=raises, strict=True))


@pytest.fixture(scope="session")
def processes(tmp_path_factory):
    with closing(Processes(tmp_path_factory.mktemp("interop"))) as processes:
        yield processes


@pytest.fixture(scope="session")
def mesh(processes):
    return Mesh(processes)


@pytest.fixture(scope="session")
def hub(processes):
    return Hub(processes)


@pytest.fixture(scope="session")
def model():
    with closing(Model()) as model:
        yield model


@pytest.fixture(scope="session")
def openclaw(processes, hub, model):
    """Its node joins the hub, and starts first, as it may on a machine that boots."""
    with closing(OpenClaw(processes, hub, model)) as openclaw:
        openclaw.start()
        yield openclaw


@pytest.fixture(scope="session")
def drivers(processes):
    return {sdk: Driver(processes, sdk) for sdk in SDKS}


@pytest.fixture(scope="session")
def receiver():
    with closing(Receiver()) as receiver:
        yield receiver


@pytest.fixture(params=SDKS)
def sdk(request):
    return request.param


@pytest.fixture(params=BINDINGS)
def binding(request):
    return request.param


@pytest.fixture(params=AGENTS, ids="to-{}".format)
def agent(request):
    return request.param


@pytest.fixture
def client(drivers, mesh, sdk, binding, agent):
    url, headers = f"{mesh.url}/agents/{agent}/", bearer(sdk)
    if sdk.endswith("03") and binding == "grpc":  # It has no tenant to name the agent with.
        url, headers = f"{mesh.url}/", headers | {"a2a-mesh-target": agent}
    return Client(drivers[sdk], binding, f"{url}a2a/grpc/" if binding == "grpc" else url, headers)


@pytest.fixture
def hook(receiver):
    name = str(uuid.uuid4())
    return {
        "id": name,
        "url": f"{receiver.url}/{name}",
        "token": f"token-{name}",
        "authentication": {"scheme": "Bearer", "credentials": f"credentials-{name}"},
    }


@pytest.fixture
def mark():
    """Tells this test's messages and conversations from those of others."""
    return uuid.uuid4().hex
