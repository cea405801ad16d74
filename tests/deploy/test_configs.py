"""The example configs."""

import json
import re

import pytest

from harness import DEPLOY
from harness.nodes import certify, configure


@pytest.mark.parametrize("path", sorted((DEPLOY / "config").glob("*.toml")), ids=lambda it: it.stem)
def test_an_example_is_valid_as_it_is_and_with_every_option(lab, path):
    host, text = lab.host("node"), path.read_text()
    certify(host, "node")
    for name in ["alice.token", "previous.secret"]:
        host.write(f"/etc/a2a-mesh/{name}", host.run("a2a-mesh", "secret"))
    for config in [text, re.sub(r"^#(?=\S)", "", text, flags=re.M)]:
        configure(host, config)
        assert json.loads(host.run("a2a-mesh", "check", "--json"))["valid"]
