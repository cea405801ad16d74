"""The example configs, and nginx's."""

import json
import re

import pytest

from harness import DEPLOY, until
from harness.nodes import await_ready, certify, configure, example

NGINX = """
daemon off; master_process off; pid nginx.pid;
events {}
http { access_log off; include /etc/a2a-mesh/nginx.conf; }
"""
# It ends only once the test has seen its first line.
GATED = """
[[agents]]
name = "gated"
kind = "command"
command = ["sh", "-c", "echo one; until [ -e /var/lib/seen ]; do sleep 0.1; done; echo two"]
deadline = "2m"
"""


@pytest.mark.parametrize("path", sorted((DEPLOY / "config").glob("*.toml")), ids=lambda it: it.stem)
def test_an_example_is_valid_as_it_is_and_with_every_option(lab, path):
    host, text = lab.host("node"), path.read_text()
    certify(host, "node")
    for config in [text, re.sub(r"^#(?=\S)", "", text, flags=re.M)]:
        configure(host, config)
        assert json.loads(host.run("a2a-mesh", "check", "--json"))["valid"]


def test_nginx_passes_every_binding_and_holds_back_no_chunk(lab):
    host, url = lab.host("node", "agents.example.com"), "https://agents.example.com"
    certify(host, "agents.example.com")
    configure(host, example("core").replace("#public_url", "public_url") + GATED)
    host.write("/etc/a2a-mesh/nginx.conf", (DEPLOY / "nginx/a2a-mesh.conf").read_text())
    host.write("/etc/nginx.conf", NGINX)
    host.path("/var/lib/nginx").mkdir()
    host.start("a2a-mesh", "run")
    host.start("nginx", "-p", "/var/lib/nginx", "-e", "stderr", "-c", "/etc/nginx.conf")
    await_ready(host)

    health = ["a2a-mesh", "health", "echo", "--caller", "app", "--node", url, "--json"]
    checks = json.loads(until("nginx", lambda: host.run(*health)))["checks"]
    assert not [check for check in checks if check.get("problem")]
    assert all("agents.example.com" in check["url"] for check in checks)
    assert len(checks) == 7, "the card, and three bindings in two versions"

    client = host.start(
        "sh", "-c", f"exec a2a-mesh stream gated hi --caller app --node {url} >answer"
    )
    answer = host.path("/var/lib/a2a-mesh/answer")
    until("the first chunk", lambda: answer.exists() and answer.read_text() == "one\n")
    host.write("/var/lib/seen", "")
    assert client.wait(60) == 0
    assert answer.read_text() == "one\ntwo\n"
