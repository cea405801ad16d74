"""A fleet behind NAT is run from one core node, while Prometheus watches.

A box is switched on with the fleet's image, and no test keeps a way to run a command on it.
"""

import json
import secrets
import shutil

import pytest

from harness import until
from harness.lab import open_lab
from harness.nodes import SECRETS, await_members, await_ready, configure, example
from harness.prometheus import Prometheus
from harness.watched import CORE, CORES_ONLY, agent

BOXES = [f"{number:02}" for number in range(1, 21)]
STORES = [f"store-{name}" for name in BOXES]
# Their NAT lets no hole be punched, and on two cores the attempts would starve the nodes.
IMAGE = example("edge").replace("[mesh]", "[mesh]\nhole_punching = false")
IMAGE += agent("camera", "hostname")
# No balancer needs the time.
SERVER = example("core").replace("[node]", '[node]\nshutdown_delay = "0s"')
SECRET = 'secret = { file = "mesh.secret" }'
JOBS = {"a2a-mesh", "a2a-mesh-cores-only"}


class Fleet:
    def __init__(self, lab):
        self.lab, self.processes = lab, {}
        self.cores = {name: lab.host(name, "a2a-mesh-core") for name in CORE}
        self.seat = self.cores["dc-1"]
        for name in CORE:
            self.start_core(name, SECRET)
        await_members(self.seat, set(CORE))
        self.prometheus = Prometheus(
            lab.host("prometheus"), SECRETS["metrics.token"], hurried=True, jobs=CORES_ONLY
        )

    def start_core(self, name, secret_settings):
        host = self.cores[name]
        configure(host, SERVER.replace(SECRET, secret_settings))
        self.processes[name] = host.start("a2a-mesh", "run")
        await_ready(host)

    def restart_cores(self, secret_settings):
        for name in CORE:
            self.stop(name)
            self.start_core(name, secret_settings)

    def stop(self, name):
        self.processes[name].terminate()
        assert self.processes[name].wait(60) == 0

    def invite(self, *options):
        """From the node that will be destroyed, so that no box can go on leaning on its inviter."""
        return self.cores["dc-3"].run("a2a-mesh", "invite", "--agents=shout", *options)

    def switch_on(self, name, token):
        host = self.lab.host_behind_nat(name)
        configure(host, IMAGE)
        host.environment["A2A_MESH_JOIN"] = token
        self.processes[name] = host.start("a2a-mesh", "run")

    def ask(self, *command):
        return json.loads(self.seat.run("a2a-mesh", *command, "--json"))

    def send(self, target):
        return self.seat.run("a2a-mesh", "send", target, "hello")

    def series(self, names):
        """How many each node exports, once all of `names` are scraped and know each other."""
        peers = dict.fromkeys(names, len(names) - 1)
        density = 'a2a_mesh_peer_density{job="a2a-mesh"}'
        until("a scrape of all", lambda: self.prometheus.by("instance", density) == peers)
        return self.prometheus.by("instance", 'scrape_samples_scraped{job="a2a-mesh"}')

    def await_alert(self, name, node, state="pending|firing"):
        query = f'ALERTS{{alertname="{name}", node="{node}", alertstate=~"{state}"}}'
        until(query, lambda: self.prometheus.by("job", query).keys() == JOBS)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """The tests are the steps of one story."""
    with open_lab(tmp_path_factory.mktemp("fleet")) as lab:
        yield Fleet(lab)


def test_twenty_boxes_enrol_from_one_token_and_series_grow_only_in_step(fleet):
    token = fleet.invite("--name=store", "--uses=20")
    for name in BOXES[:4]:
        fleet.switch_on(name, token)
    few = fleet.series(CORE + STORES[:4])
    for name in BOXES[4:]:
        fleet.switch_on(name, token)
    many = fleet.series(CORE + STORES)
    assert [grant["name"] for grant in fleet.ask("grants")] == STORES
    assert fleet.ask("invites") == []

    # A core node lists each of the 16 new members. A few series appear at first use.
    growth = {name: many[name] - few[name] for name in few}
    assert all(count < (32 if name in CORE else 8) for name, count in growth.items()), growth


def test_one_box_is_granted_a_new_agent(fleet):
    assert "camera" not in fleet.seat.run("a2a-mesh", "agents")
    fleet.seat.run("a2a-mesh", "grant", "store-07", "--agents=shout,camera")
    assert until("an answer", lambda: fleet.send("camera")) == "07"


def test_the_secret_changes_and_only_a_box_that_was_off_is_left_out(fleet):
    fleet.switch_on("asleep", fleet.invite("--name=asleep"))
    for core in fleet.cores.values():
        await_members(core, {*CORE, *STORES, "asleep"})
    fleet.stop("asleep")
    fleet.await_alert("A2AMeshNodeStillStopped", "asleep")

    new = f'secret = "{secrets.token_hex(32)}"'
    fleet.restart_cores(f"{new}\nprevious_{SECRET}")

    def with_old_secret():
        return [node["name"] for node in fleet.ask("nodes") if node["oldSecret"]]

    until("the boxes to renew", lambda: with_old_secret() == ["asleep"])
    # Core nodes that have restarted still know that it was stopped, and did not die.
    fleet.await_alert("A2AMeshNodeStillStopped", "asleep")
    fleet.restart_cores(new)
    await_members(fleet.seat, {*CORE, *STORES})
    fleet.await_alert("A2AMeshNodeLeftOut", "asleep")
    fleet.seat.run("a2a-mesh", "forget", "asleep")
    assert fleet.send("camera") == "07"


def test_those_six_restarts_paged_nobody(fleet):
    assert fleet.prometheus.history('ALERTS{alertstate="firing", severity="critical"}') == []


def test_a_core_node_is_destroyed_and_forgotten_and_no_alert_is_left(fleet):
    lost = fleet.cores["dc-3"]
    lost.sh("ip link set eth0 down")
    fleet.processes["dc-3"].kill()
    fleet.processes["dc-3"].wait()
    shutil.rmtree(lost.path("/var/lib/a2a-mesh"))
    fleet.await_alert("A2AMeshCoreNodeDown", "dc-3", "firing")

    fleet.seat.run("a2a-mesh", "forget", "dc-3")
    left = ["dc-1", "dc-2", *STORES]
    fleet.series(left)
    # One that is pending would fire later, so none may be.
    until("no alert to be left", lambda: fleet.prometheus.now("ALERTS") == [])
    assert fleet.prometheus.by("job", 'up{instance="dc-3"}') == {"a2a-mesh-cores-only": 0}
    nodes = fleet.ask("nodes")
    assert [(it["name"], it["oldSecret"]) for it in nodes] == [(name, False) for name in left]
    assert (fleet.send("camera"), fleet.send("shout")) == ("07", "HELLO")
