"""The Compose file and the Dockerfile, as far as they go without a container engine."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import pytest

from harness import DEPLOY, REPOSITORY, run, until
from harness.nodes import await_members, await_ready, example
from harness.postgres import Postgres

COMPOSE = ["docker-compose", "--file", DEPLOY / "compose/compose.yaml"]
DOCKERFILE = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")


def instruction(name):
    return json.loads(re.search(rf"^{name} .*?(\[.*\])$", DOCKERFILE, re.M)[1])


@pytest.fixture(scope="module", params=[[], ["postgres"]], ids=["sqlite", "postgres"])
def profiles(request):
    return request.param


@pytest.fixture(scope="module")
def services(tmp_path_factory, profiles):
    folder = tmp_path_factory.mktemp("compose")
    run(shutil.copy(DEPLOY / "compose/make-env", folder), *profiles)
    rendered = run(*COMPOSE, "--env-file", folder / ".env", "config", "--format", "json")
    return json.loads(rendered)["services"]


def test_secrets_are_required_private_and_never_replaced(tmp_path):
    assert "run ./make-env first" in run(*COMPOSE, "--env-file", "/dev/null", "config", fails=True)
    run(shutil.copy(DEPLOY / "compose/make-env", tmp_path))
    first = (tmp_path / ".env").read_text()
    run(tmp_path / "make-env", fails=True)
    assert (tmp_path / ".env").read_text() == first
    assert (tmp_path / ".env").stat().st_mode & 0o777 == 0o600


def test_an_unknown_profile_is_refused(tmp_path):
    assert "usage" in run(shutil.copy(DEPLOY / "compose/make-env", tmp_path), "mysql", fails=True)
    assert not (tmp_path / ".env").exists()


def test_mounted_files_exist_and_ports_stay_on_loopback(services):
    for service in services.values():
        for volume in service["volumes"]:
            assert volume["type"] == "volume" or Path(volume["source"]).exists()
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))


def test_the_core_nodes_can_be_given_the_previous_secret(lab, profiles, tmp_path):
    run(shutil.copy(DEPLOY / "compose/make-env", tmp_path), *profiles)
    host, variables = lab.host("dc-1"), tmp_path / ".env"
    changed = re.sub("^MESH_SECRET=", "PREVIOUS_MESH_SECRET=", variables.read_text(), flags=re.M)
    variables.write_text(f"{changed}MESH_SECRET={host.run('a2a-mesh', 'secret')}\n")
    rendered = run(*COMPOSE, "--env-file", variables, "config", "--format", "json")
    service = json.loads(rendered)["services"]["dc-1"]
    [config] = [it for it in service["volumes"] if it["type"] == "bind"]
    text = Path(config["source"]).read_text()
    assert "#previous_secret" in text
    host.write(config["target"], text.replace("#previous_secret", "previous_secret"))
    host.environment |= service["environment"]
    host.run("a2a-mesh", "check")


def test_the_image_is_built_from_this_tree_and_is_not_root():
    workspace = tomllib.loads((REPOSITORY / "Cargo.toml").read_text())["workspace"]
    assert f"FROM rust:{workspace['package']['rust-version']}-" in DOCKERFILE
    for source in re.findall(r"^COPY ([^-]\S*)", DOCKERFILE, re.M):
        assert (REPOSITORY / source).exists()
    assert re.findall(r"^USER (.*)", DOCKERFILE, re.M) == ["10001:10001"]


def test_the_services_commands_and_configs_make_a_mesh(lab, services, profiles):
    hosts = {}
    assert ("postgres" in services) == bool(profiles)
    if profiles:
        variables = services["postgres"]["environment"]
        assert variables["POSTGRES_USER"] == "mesh"
        Postgres(lab, "postgres", variables["POSTGRES_PASSWORD"])

    def prepare(name, host):
        service = services[name]
        host.environment |= service.get("environment", {})
        host.write("/etc/a2a-mesh/a2a-mesh.toml", example("alone"))
        for volume in service["volumes"]:
            if volume["type"] == "bind":
                host.write(volume["target"], Path(volume["source"]).read_text())
        words = service.get("entrypoint") or instruction("ENTRYPOINT")
        words = words + (service.get("command") or instruction("CMD"))
        # Without tini, which a kill would part from its child.
        return [word.replace("$$", "$") for word in words if word not in ("tini", "--")]

    for name in ["dc-1", "dc-2", "dc-3", "edge-1"]:
        hosts[name] = lab.host(services[name]["hostname"])
    for name in ["dc-1", "dc-2", "dc-3"]:
        hosts[name].start(*prepare(name, hosts[name]))
    until("dc-1 to be healthy", lambda: hosts["dc-1"].run(*instruction("HEALTHCHECK")))

    # They share a volume. The second round is a second `docker compose up`.
    edge, plain = hosts["edge-1"], hosts["edge-1"].environment
    for _ in range(2):
        edge.environment = dict(plain)
        edge.run(*prepare("invite", edge))
        edge.environment = dict(plain)
        node = edge.start(*prepare("edge-1", edge))
        await_ready(edge)
        await_members(hosts["dc-3"], set(hosts))
        assert hosts["dc-3"].run("a2a-mesh", "send", "shout", "hello") == "HELLO"
        node.terminate()
        assert node.wait(60) == 0
    for name in ["dc-1", "dc-2", "dc-3"]:
        assert any(hosts[name].path("/var/lib/a2a-mesh").glob("*.db")) != bool(profiles)
