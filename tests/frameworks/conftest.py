"""`compare` plays a scenario directly and through two nodes, and fails unless the two agree.

A test that takes `server`, and perhaps `client`, runs for each one. Such a cell is named `server`
or `client-to-server`. Marks choose cells by a list of shell patterns:

- `allow(cells, allowance)` names a difference of allowed.py, which must be there in each cell.
- `cannot(cells, reason, sign)` says that the frameworks cannot play the scenario. It must fail both
  ways, with a message that holds `sign`.
- `needs_a_node(cells, reason, sign)` says that only the direct call fails so. Through the nodes the
  scenario must succeed, unless the cell also has a `cannot`.
"""

import json
import os
import re
from contextlib import closing
from dataclasses import dataclass, field
from fnmatch import fnmatch

import httpx
import pytest

import allowed
from harness.processes import Processes
from rig import CALL_SECONDS
from rig.clients import Conversation, Driver
from rig.compare import anonymous, difference, needless
from rig.mesh import Mesh
from rig.model import Model
from rig.servers import start_servers, version
from rig.wire import Wire


@pytest.fixture(scope="session")
def processes(tmp_path_factory):
    with closing(Processes(tmp_path_factory.mktemp("frameworks"))) as processes:
        yield processes


@pytest.fixture
def own_processes(tmp_path):
    with closing(Processes(tmp_path)) as processes:
        yield processes


@pytest.fixture(scope="session")
def model():
    with Model() as model:
        # For ADK's orchestrator as well as the servers.
        os.environ["OPENAI_BASE_URL"] = model.url
        yield model
        model.shutdown()


@pytest.fixture(scope="session")
def servers(processes, model):
    return start_servers(processes)


@pytest.fixture(scope="session")
def mesh(processes, servers):
    return Mesh(processes, servers)


@pytest.fixture(scope="session")
def drivers(processes, model):
    return {it: Driver(processes, it) for it in ("adk", "strands", "microsoft", "mastra")}


@dataclass
class Route:
    """One of the two ways to the servers."""

    direct: bool
    address: object
    model: Model
    http: httpx.Client
    scripts: list = field(default_factory=list)

    def will(self, *replies):
        self.scripts.append(self.model.will(*replies))
        return self.scripts[-1]

    def wire(self, server):
        return Wire(self.http, self.address(server), version(server))

    def conversation(self, drivers, client, *servers):
        framework, mode = client.split("_")
        agents = [*map(self.address, servers)]
        return Conversation(drivers[framework], mode, version(servers[0]), agents)

    def play(self, scenario):
        """What the caller and the model saw."""
        try:
            seen = scenario(self)
        finally:
            for script in self.scripts:
                script.release.set()
        for script in self.scripts:
            assert len(script.requests) == len(script.replies), "calls of the model"
        return anonymous(seen | {"model": [it for s in self.scripts for it in s.requests]})


def marks_of(item, name):
    """The arguments of the marks that choose this cell, top to bottom, without the patterns."""
    cell = item.callspec.id if hasattr(item, "callspec") else ""
    for mark in reversed(list(item.iter_markers(name))):
        patterns, *arguments = mark.args
        if any(fnmatch(cell, pattern) for pattern in patterns.split()):
            yield arguments


@pytest.fixture
def compare(request, model, servers, mesh, tmp_path):
    def compare(scenario):
        with httpx.Client(timeout=CALL_SECONDS) as http:
            direct = Route(True, servers.get, model, http)
            through = Route(False, mesh.address, model, http)
            cannot = sign_of(request.node, "cannot")
            fails_directly = sign_of(request.node, "needs_a_node") or cannot
            seen = play(direct, scenario, fails_directly), play(through, scenario, cannot)
        (tmp_path / "seen.json").write_text(json.dumps(seen, indent=1))
        if not fails_directly:
            judge(*seen, [it for [it] in marks_of(request.node, "allow")], tmp_path)

    return compare


def sign_of(item, name):
    return next((sign for _reason, sign in marks_of(item, name)), None)


def play(route, scenario, sign):
    if not sign:
        return route.play(scenario)
    with pytest.raises(Exception, match=re.escape(sign)):
        route.play(scenario)
    return None


def judge(direct, mesh, allowances, folder):
    allowed.bare_statuses(direct, mesh)
    if diff := difference(direct, mesh, allowances):
        pytest.fail(f"the results differ; both are in {folder}/seen.json\n{diff}", pytrace=False)
    if stale := [it for it in needless(direct, mesh, allowances) if it not in allowed.OPTIONAL]:
        pytest.fail(f"allowed, but not there: {[it.__name__ for it in stale]}", pytrace=False)
