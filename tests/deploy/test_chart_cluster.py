"""The chart against a real API server, under the newest Helm and the oldest that it allows."""

import base64
import tomllib

import pytest
import yaml

from harness import run
from harness.chart import CHART, LEAST
from harness.kubernetes import Kubernetes, Release
from harness.lab import open_lab

DATABASE = {"database": {"url": "postgres://mesh@db/mesh"}}
# All but the objects of the Prometheus Operator, whose definitions this cluster lacks.
COMMON = LEAST | {
    "external": {"hosts": ["dc-1.example.com"]},
    "monitoring": {"dashboards": True},
    "operators": ["alice"],
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with open_lab(tmp_path_factory.mktemp("cluster")) as lab:
        yield Kubernetes(lab)


@pytest.fixture(params=["helm", "oldest-helm"])
def release(cluster, request):
    return Release(cluster, request.param)


def test_the_oldest_helm_is_the_one_that_the_chart_names():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    least = chart["annotations"]["a2a-mesh/least-helm-version"]
    assert run("oldest-helm", "version", "--short").startswith(f"v{least}.")


@pytest.mark.parametrize(
    ("kind", "values"),
    [("statefulsets", COMMON), ("deployments", COMMON | DATABASE)],
    ids=["own", "shared"],
)
def test_the_secrets_outlast_an_upgrade_scaling_and_a_reinstall(release, kind, values):
    release.apply("install", values)
    own = {"data": {"ci.token": base64.b64encode(b"added by hand").decode()}}
    secrets = release.cluster.send("PATCH", f"{release.path('secrets')}/a2a-mesh", own)["data"]
    assert len(set(secrets.values())) == 6

    def applied(verb, values, *flags):
        release.apply(verb, values, *flags)
        assert release.get("secrets")["data"] == secrets
        return release.get(kind)["spec"]

    upgraded = applied("upgrade", values | {"image": "example.com/a2a-mesh:2"})
    assert upgraded["template"]["spec"]["containers"][0]["image"].endswith(":2")
    scaled = applied("upgrade", {"replicas": 5}, "--reuse-values")
    assert scaled == upgraded | {"replicas": 5}, "the pods that are there must stay"

    release.uninstall()
    assert release.get(kind) is None
    if kind == "deployments":
        values = values | {"autoscaling": {"maxReplicas": 9}}
    spec = applied("install", values)

    # What the controller would make. Only a pod is checked against the namespace's policy.
    pod = spec["template"]
    pod["metadata"]["name"] = "a2a-mesh-0"
    for claim in spec.get("volumeClaimTemplates", []):
        name = claim["metadata"]["name"]
        pod["spec"]["volumes"].append({"name": name, "persistentVolumeClaim": {"claimName": name}})
    release.cluster.send("POST", release.path("pods"), pod)


def test_the_mesh_secret_changes_in_two_upgrades_and_no_slip_loses_it(release):
    def mesh_secrets():
        data = release.get("secrets")["data"]
        mesh = tomllib.loads(release.get("configmaps")["data"]["a2a-mesh-0.toml"])["mesh"]
        files = [mesh[it]["file"] for it in ["secret", "previous_secret"] if it in mesh]
        return [data[file.removeprefix("/etc/a2a-mesh/secrets/")] for file in files]

    def upgrade(fails=False, **keys):
        return release.apply("upgrade", LEAST | {"meshSecret": keys}, fails=fails)

    release.apply("install", LEAST)
    [old] = mesh_secrets()
    assert "is under the key mesh.secret;" in upgrade(key="second", fails=True)
    assert "has no key first" in upgrade(previousKey="first", fails=True)

    upgrade(key="second", previousKey="mesh.secret")
    new, previous = mesh_secrets()
    assert previous == old != new
    assert "is under the key second;" in upgrade(fails=True)

    upgrade(key="second")
    assert mesh_secrets() == [new]
    assert old not in release.get("secrets")["data"].values()
