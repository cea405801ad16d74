"""The Helm chart, as far as it goes without a cluster."""

import base64
import json
import tomllib

import pytest
import yaml
from cloudcoil.models.prometheus_operator import v1, v1alpha1

from harness import DEPLOY, run, until
from harness.chart import CHART, KUBERNETES, LEAST, helm, render
from harness.nodes import await_members, await_ready, configure, example

MOST = LEAST | {
    "imagePullSecrets": [{"name": "registry"}],
    "replicas": 4,
    "existingSecret": "mine",
    "meshSecret": {"key": "second", "previousKey": "mesh.secret"},
    "operators": ["alice", "bob"],
    "env": [{"name": "A2A_MESH_LOG", "value": "debug"}],
    "storage": {"className": "ssd"},
    "service": {"type": "LoadBalancer", "annotations": {"a": "b"}},
    "external": {"hosts": ["dc-1.example.com", "dc-2.example.com"], "annotations": {"a": "b"}},
    "monitoring": dict.fromkeys(["serviceMonitor", "scrapeConfig", "alerts", "dashboards"], True)
    | {"labels": {"release": "prometheus"}},
    "nodeSelector": {"disk": "ssd"},
    "tolerations": [{"operator": "Exists"}],
    "podAnnotations": {"a": "b"},
}
LEAST_SHARED = LEAST | {"database": {"url": "postgres://mesh@db/mesh"}}
MOST_SHARED = MOST | {
    "storage": {},
    "database": {"urlSecret": "app", "ca": "PEM"},
    "autoscaling": {"maxReplicas": 9},
}


@pytest.mark.parametrize(
    "values",
    [LEAST, MOST, LEAST_SHARED, MOST_SHARED],
    ids=["least", "most", "least shared", "most shared"],
)
def test_the_validators_accept_it(values, tmp_path):
    helm("lint", "--strict", values=values)
    built_in = [it for it in render(values).values() if "coreos.com" not in it["apiVersion"]]
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(built_in))
    report = run("kubernetes-validate", "--strict", "-k", KUBERNETES, tmp_path / "all.yaml")
    assert report.count("passed for resource") == len(built_in)


@pytest.mark.parametrize("model", [v1.ServiceMonitor, v1.PrometheusRule, v1alpha1.ScrapeConfig])
@pytest.mark.parametrize("values", [MOST, MOST_SHARED], ids=["own", "shared"])
def test_the_prometheus_operators_models_keep_every_field(model, values):
    """They drop a misspelt field without a word, so the object is read back."""
    rendered = render(values)[model.__name__, "a2a-mesh"]
    parsed = model.model_validate(rendered)
    assert parsed.model_dump(mode="json", by_alias=True, exclude_unset=True) == rendered


@pytest.mark.parametrize(
    ("values", "error"),
    [
        ({}, "set image"),
        (LEAST | {"config": "[node"}, "config is not TOML"),
        (MOST | {"replicas": 1}, "more names than there are replicas"),
        (LEAST | {"config": "node.shutdown_timeout = '5m'"}, "set drainSeconds"),
        (LEAST | {"config": "node.shutdown_delay = '1m'"}, "set leaveSeconds"),
        (MOST | {"config": "[[admin.operators]]\nname = 'eve'"}, "in config, not both"),
        (LEAST | {"meshSecret": {"previousKey": "mesh.secret"}}, "a new key"),
    ],
)
def test_bad_values_are_named(values, error):
    assert error in helm("template", values=values, fails=True)


def test_each_mistyped_value_is_named():
    mistyped = {
        "replicaCount": 3,
        "image": {"repository": "a2a-mesh"},
        "imagePullSecrets": ["registry"],
        "replicas": "three",
        "config": {"node": {}},
        "meshSecret": {"key": "admin.token"},
        "operators": ["Alice Smith"],
        "env": [{"name": "PORT", "value": 80}],
        "leaveSeconds": -1,
        "drainSeconds": "5m",
        "storage": {"size": "10GB"},
        "service": {"type": "Loadbalancer"},
        "external": {"hosts": ["dc-1.example.com:18803"]},
        "monitoring": {"alerts": "false"},
        "resources": {"limit": {"memory": "1Gi"}},
        "nodeSelector": {"gpu": True},
        "tolerations": [{"efect": "NoSchedule"}],
    }
    message = helm("template", values=mistyped, fails=True)
    assert [key for key in mistyped if f"'/{key}" not in message] == ["replicaCount"]
    assert "'replicaCount' not allowed" in message


def test_the_schema_has_every_value_and_closes_every_table():
    def compare(schema, values):
        assert schema["additionalProperties"] is False
        assert schema["properties"].keys() >= values.keys()
        for key, value in values.items():
            if isinstance(value, dict) and "$ref" not in schema["properties"][key]:
                compare(schema["properties"][key], value)

    schema = json.loads((CHART / "values.schema.json").read_text())
    compare(schema, yaml.safe_load((CHART / "values.yaml").read_text()))


@pytest.mark.parametrize(("kind", "values"), [("StatefulSet", LEAST), ("Deployment", LEAST_SHARED)])
def test_a_pod_waits_before_it_stops_and_its_grace_period_covers_that(kind, values):
    objects = render(values | {"leaveSeconds": 20, "drainSeconds": 100})
    pod = objects[kind, "a2a-mesh"]["spec"]["template"]["spec"]
    assert pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"] == ["sleep", "20"]
    assert pod["terminationGracePeriodSeconds"] >= 20 + 3 + 100 + 10


def test_values_that_lack_the_newer_tables_give_the_same_objects():
    """As after `helm upgrade --reuse-values`."""
    newer = ["database", "autoscaling", "meshSecret", "operators", "leaveSeconds"]
    older = {key: value for key, value in MOST.items() if key not in newer}
    assert render(older | dict.fromkeys(newer)) == render(older)


def test_own_settings_are_merged_with_their_types():
    own = """
        mesh = { relay = false, bootstrap = ["/dns4/far.example.com/tcp/18803"] }
        limits.max_active_tasks = 5000000
        log.format = "text"
    """
    files = render(LEAST | {"config": own})["ConfigMap", "a2a-mesh"]["data"]
    config = tomllib.loads(files["a2a-mesh-0.toml"])
    assert repr(config["limits"]["max_active_tasks"]) == "5000000"
    assert (config["mesh"]["relay"], config["log"]["format"]) == (False, "text")
    assert len(config["mesh"]["bootstrap"]) == 4 and "secret" in config["mesh"]


def test_it_carries_the_shipped_alerts_and_dashboards():
    objects = render(MOST)
    alerts = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())
    assert objects["PrometheusRule", "a2a-mesh"]["spec"] == alerts
    assert objects["ConfigMap", "a2a-mesh-dashboards"]["data"] == {
        f"a2a-mesh-{path.name}": path.read_text()
        for path in (DEPLOY / "grafana/dashboards").iterdir()
    }


def test_the_pods_configs_make_a_mesh_that_an_edge_node_can_join(lab):
    objects = render(LEAST | {"external": {"hosts": ["dc-1.example.com"]}, "operators": ["alice"]})
    spec = objects["StatefulSet", "a2a-mesh"]["spec"]
    [container] = spec["template"]["spec"]["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    pods = []
    for name in (f"a2a-mesh-{ordinal}" for ordinal in range(spec["replicas"])):
        public = [] if pods else ["dc-1.example.com"]
        pod = lab.host(name, f"{name}.{spec['serviceName']}.agents.svc.cluster.local", *public)
        for file, text in objects["ConfigMap", "a2a-mesh"]["data"].items():
            pod.write(f"{mounts['config']}/{file}", text)
        for file, text in objects["Secret", "a2a-mesh"]["data"].items():
            pod.write(f"{mounts['secrets']}/{file}", base64.b64decode(text).decode())
        for variable in container["env"]:
            pod.environment[variable["name"]] = variable.get("value", name).replace(
                "$(POD_NAME)", name
            )
        pod.run("a2a-mesh", "check")
        pods.append(pod)
    for pod in pods:
        pod.start("a2a-mesh", *container["args"])
    for probe in (
        container[f"{kind}Probe"]["httpGet"] for kind in ["startup", "readiness", "liveness"]
    ):
        url = f"http://a2a-mesh-0:{ports[probe['port']]}{probe['path']}"
        until(url, lambda url=url: pods[1].curl(url))

    edge = lab.host_behind_nat("edge-1")
    configure(edge, example("edge"))
    invite = pods[0].run("a2a-mesh", "invite", "--name", "edge-1", "--agents", "shout")
    edge.start("a2a-mesh", "run", "--join", invite)
    await_ready(edge)
    await_members(pods[2], {"edge-1", *(pod.name for pod in pods)})
    assert pods[2].run("a2a-mesh", "send", "shout", "hello") == "HELLO"
    alice = base64.b64decode(objects["Secret", "a2a-mesh"]["data"]["operator-alice.token"])
    assert "edge-1" in pods[1].curl("http://a2a-mesh-0:18802/api/nodes", token=alice.decode())
    for host in [pods[0], edge]:
        until(f"doctor to pass on {host.name}", lambda host=host: host.run("a2a-mesh", "doctor"))
