"""The shipped nginx file, in front of three core nodes that have an invited one."""

import itertools
import json
import sys
from collections import Counter
from pathlib import Path

import pytest

from harness import DEPLOY, until
from harness.lab import open_lab
from harness.nodes import SECRETS, await_members, await_ready, certify, configure, example
from harness.postgres import Postgres

NAME = "agents.example.com"
URL = f"https://{NAME}"
SENDERS = Path(__file__).parent / "harness/senders.py"
# One process, so that a kill leaves none behind.
NGINX = """
daemon off; master_process off; pid nginx.pid;
events {}
http {
    log_format tries '$server_port $upstream_addr';
    access_log tries.log tries;
    include /etc/a2a-mesh/nginx.conf;
}
"""
# It ends only once the test has seen its first line.
GATED = """
[[agents]]
name = "gated"
kind = "command"
command = ["sh", "-c", "echo one; until [ -e /var/lib/seen ]; do sleep 0.1; done; echo two"]
deadline = "2m"
"""


def counted(name):
    """An agent that notes each run. It is slow enough for a node that stops to have open calls."""
    return f"""
[[agents]]
name = "{name}"
kind = "command"
command = ["bash", "-c", 'read -r text; echo $text >>/var/lib/runs; sleep 0.1; echo ${{text^^}}']
max_concurrent = 32
confine = false
"""


class Balanced:
    def __init__(self, lab, store):
        self.store = store
        self.front = front = lab.host("nginx", NAME)
        self.cores = [lab.host(f"dc-{number}", f"dc-{number}.internal") for number in (1, 2, 3)]
        self.edge = lab.host_behind_nat("edge-1")
        config = example("core").replace(
            "#public_url", f'trusted_proxies = ["{front.address}"]\npublic_url'
        )
        config += GATED + counted("near")
        if store == "postgres":
            config += f'[store]\nurl = "{Postgres(lab, "postgres").url}"\n'
        for host in self.cores:
            configure(host, config)
        self.nodes = {host: host.start("a2a-mesh", "run") for host in self.cores}

        certify(front, NAME)
        shipped = (DEPLOY / "nginx/a2a-mesh.conf").read_text()
        front.write("/etc/a2a-mesh/nginx.conf", shipped.replace("10.0.0.0/8", front.address))
        front.write("/etc/nginx.conf", NGINX)
        front.path("/var/lib/nginx").mkdir()
        del front.environment["A2A_MESH_CONFIG"]
        front.environment |= {
            "A2A_MESH_NODE": URL,
            "A2A_MESH_TOKEN": SECRETS["app.token"],
            "A2A_MESH_ADMIN": f"{URL}:8443",
            "A2A_MESH_ADMIN_TOKEN": SECRETS["admin.token"],
        }
        for host in self.cores:
            await_ready(host)
        self.nginx = None
        self.renew_nginx()

        configure(self.edge, example("edge") + counted("far"))
        invite = front.run("a2a-mesh", "invite", "--name", "edge-1", "--agents", "far,shout")
        self.edge.start("a2a-mesh", "run", "--join", invite)
        for host in self.cores:
            await_members(host, {"dc-1", "dc-2", "dc-3", "edge-1"})

    def renew_nginx(self):
        """A new one has left no node out, and has an empty log."""
        if self.nginx:
            self.nginx.kill()
            self.nginx.wait()
        self.front.write("/var/lib/nginx/tries.log", "")
        self.nginx = self.front.start(
            "nginx", "-p", "/var/lib/nginx", "-e", "stderr", "-c", "/etc/nginx.conf"
        )
        until("nginx", lambda: self.front.curl(f"{URL}:8443/healthz"))

    def restart(self, host):
        """As docs/deploying.md says: the next may stop as soon as this one is ready."""
        self.nodes[host].terminate()
        assert self.nodes[host].wait(60) == 0
        self.nodes[host] = host.start("a2a-mesh", "run")
        await_ready(host)

    def tries(self, port):
        """For each request so far, the addresses that nginx tried."""
        lines = self.front.path("/var/lib/nginx/tries.log").read_text().splitlines()
        words = (line.replace(",", "").split() for line in lines)
        return [[it.split(":")[0] for it in rest] for at, *rest in words if at == str(port)]


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def balanced(request, tmp_path_factory):
    with open_lab(tmp_path_factory.mktemp("balanced")) as lab:
        yield Balanced(lab, request.param)


on_one_store = pytest.mark.parametrize("balanced", ["sqlite"], indirect=True)


@on_one_store
def test_it_passes_every_binding_and_holds_back_no_chunk(balanced):
    front = balanced.front
    checks = json.loads(front.run("a2a-mesh", "health", "echo", "--json"))["checks"]
    assert not [check for check in checks if check.get("problem")]
    assert all(NAME in check["url"] for check in checks)
    assert len(checks) == 7, "the card, and three bindings in two versions"

    client = front.start("sh", "-c", "exec a2a-mesh stream gated hi >answer")
    answer = front.path("/var/lib/a2a-mesh/answer")
    until("the first chunk", lambda: answer.exists() and answer.read_text() == "one\n")
    for host in balanced.cores:
        host.write("/var/lib/seen", "")
    assert client.wait(60) == 0
    assert answer.read_text() == "one\ntwo\n"


@on_one_store
def test_the_admin_port_needs_the_token_and_the_operators_network(balanced):
    def status(path, *options):
        curl = ["curl", "-sm30", "-o/dev/null", "-w%{http_code}", *options]
        return balanced.front.run(*curl, f"{URL}:8443{path}")

    token = ["--oauth2-bearer", SECRETS["admin.token"]]
    assert status("/") == status("/api/tasks", *token) == "200"
    assert status("/api/tasks") == "401"
    assert status("/api/tasks", *token, "--interface", "127.0.0.1") == "403"
    assert status("/metrics", *token) == "404"


@on_one_store
def test_a_dead_machine_delays_one_call_and_a_node_that_was_left_out_is_a_last_resort(balanced):
    def get_card():
        return balanced.front.curl(f"{URL}/.well-known/agent-card.json")

    def block(host, verdict):
        host.sh(f"""nft 'add table ip test
            add chain ip test in {{ type filter hook input priority 0; }}
            add rule ip test in tcp dport 18800 {verdict}'""")

    balanced.renew_nginx()
    dead, *others = balanced.cores
    try:
        block(dead, "drop")
        for _ in range(6):
            get_card()
        assert sum(dead.address in tried for tried in balanced.tries(443)) == 1

        for host in others:
            block(host, "reject with tcp reset")
        dead.sh("nft flush ruleset")
        assert get_card()
    finally:
        for host in balanced.cores:
            host.sh("nft flush ruleset")


def test_a_rolling_restart_fails_no_send_and_runs_none_twice(balanced):
    balanced.renew_nginx()
    front, tokens = balanced.front, [SECRETS["app.token"], SECRETS["admin.token"]]
    program = [sys.executable, "-I", SENDERS, NAME, *tokens, "near", "far"]
    senders = front.start("sh", "-c", 'exec "$@" >calls', "sh", *program)
    log = front.path("/var/lib/a2a-mesh/calls")

    def calls():
        whole_lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [json.loads(line) for line in whole_lines]

    def sends():
        return [call["text"] for call in calls() if call["kind"] != "admin"]

    # On PostgreSQL a debug build would need a second round for as many.
    enough = len(until("the first sends", sends)) + (1000 if balanced.store == "sqlite" else 200)
    # A slow machine goes round again, so that all of the sends meet a restart.
    for restarts, host in enumerate(itertools.cycle(balanced.cores), 1):
        balanced.restart(host)
        if restarts >= 3 and len(sends()) >= enough:
            break
        assert restarts < 30, f"only {len(sends())} sends were answered"
    senders.terminate()
    assert senders.wait(90) == 0

    kinds = Counter(call["kind"] for call in calls())
    print(f"{restarts} restarts: {kinds}")
    assert [call for call in calls() if call["problem"]] == []
    assert kinds.keys() == {"plain", "keyed", "streamed", "grpc", "admin"}
    runs = [host.path("/var/lib/runs").read_text() for host in [*balanced.cores, balanced.edge]]
    assert Counter("".join(runs).split()) == dict.fromkeys(sends(), 1)
    passed_over = {address for tried in balanced.tries(443) for address in tried[:-1]}
    assert passed_over >= {host.address for host in balanced.cores}
