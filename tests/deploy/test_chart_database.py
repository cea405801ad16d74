"""The chart's Deployment, whose pods share a database."""

import base64
import json
import re
import tomllib

import pytest

from harness import until
from harness.chart import LEAST, helm, render
from harness.nodes import await_members, await_ready, configure, example
from harness.postgres import Postgres

URL = "postgres://mesh:hunter2@db/mesh"
VERIFIED = "?sslmode=verify-full&sslrootcert=/etc/a2a-mesh/database/ca.crt"
SHARED = LEAST | {"database": {"url": URL}}
OUTSIDE = {"external": {"hosts": ["mesh.example.com"]}}


def secret(**texts):
    return {"data": {key: base64.b64encode(text.encode()).decode() for key, text in texts.items()}}


def template(objects):
    return objects["Deployment", "a2a-mesh"]["spec"]["template"]


def mounted(objects):
    """The files that a kubelet would give the node."""

    def decoded(name):
        data = objects["Secret", name]["data"]
        return {key: base64.b64decode(text).decode() for key, text in data.items()}

    def content(volume):
        match volume:
            case {"emptyDir": _}:
                return {}
            case {"configMap": {"name": name}}:
                return objects["ConfigMap", name]["data"]
            case {"secret": {"secretName": name}}:
                return decoded(name)
        sources = [source["secret"] for source in volume["projected"]["sources"]]
        return {
            item["path"]: decoded(source["name"])[item["key"]]
            for source in sources
            for item in source["items"]
        }

    pod = template(objects)["spec"]
    volumes = {volume["name"]: content(volume) for volume in pod["volumes"]}
    return {
        f"{mount['mountPath']}/{file}": text
        for mount in pod["containers"][0]["volumeMounts"]
        for file, text in volumes[mount["name"]].items()
    }


def notes(values):
    return helm("install", "a2a-mesh", "--dry-run=client", values=values).split("NOTES:")[1]


def test_it_has_no_volume_and_nothing_for_a_particular_pod():
    objects = render(SHARED | OUTSIDE)
    assert objects.keys() == {
        *((kind, "a2a-mesh") for kind in ["ConfigMap", "Deployment", "PodDisruptionBudget"]),
        *(("Secret", f"a2a-mesh{suffix}") for suffix in ["", "-database"]),
        *(("Service", f"a2a-mesh{suffix}") for suffix in ["", "-admin", "-mesh"]),
    }
    config = tomllib.loads(mounted(objects)["/etc/a2a-mesh/config/a2a-mesh.toml"])
    assert "bootstrap" not in config["mesh"]
    assert {it.split("/")[2] for it in config["mesh"]["advertise"]} == {"mesh.example.com"}
    text = str(objects) + notes(SHARED | OUTSIDE)
    assert "hunter2" not in text and not re.search(r"a2a-mesh-0(?!\.1)", text)


def test_only_callers_lose_the_pods_while_the_database_is_down():
    services = {
        name: it for (kind, name), it in render(SHARED | OUTSIDE).items() if kind == "Service"
    }
    kept = {name for name, it in services.items() if it["spec"].get("publishNotReadyAddresses")}
    assert kept == {"a2a-mesh-admin", "a2a-mesh-mesh"}


@pytest.mark.parametrize("url", [{"url": URL + VERIFIED}, {"urlSecret": "app", "urlKey": "uri"}])
@pytest.mark.parametrize("ca", [{"ca": "PEM"}, {"caSecret": "authority", "caKey": "root"}])
def test_the_url_and_the_ca_come_from_values_or_from_secrets(url, ca):
    own = {
        ("Secret", "app"): secret(uri=URL + VERIFIED),
        ("Secret", "authority"): secret(root="PEM", key="private"),
    }
    files = mounted(render(LEAST | {"database": url | ca}) | own)
    assert {path: text for path, text in files.items() if "/database/" in path} == {
        "/etc/a2a-mesh/database/url": URL + VERIFIED,
        "/etc/a2a-mesh/database/ca.crt": "PEM",
    }


def test_a_new_url_replaces_the_pods_and_a_new_number_does_not():
    first = template(render(SHARED))
    assert template(render(SHARED | {"replicas": 5})) == first
    assert template(render(LEAST | {"database": {"url": URL + "2"}})) != first


def test_under_an_autoscaler_replicas_is_only_its_minimum():
    assert render(SHARED | {"replicas": 2})["Deployment", "a2a-mesh"]["spec"]["replicas"] == 2
    metrics = [{"type": "Pods"}]
    objects = render(
        SHARED | {"replicas": 2, "autoscaling": {"maxReplicas": 9, "metrics": metrics}}
    )
    spec = objects["HorizontalPodAutoscaler", "a2a-mesh"]["spec"]
    assert (spec["minReplicas"], spec["maxReplicas"], spec["metrics"]) == (2, 9, metrics)
    target = spec["scaleTargetRef"]
    assert "replicas" not in objects[target["kind"], target["name"]]["spec"]


@pytest.mark.parametrize("release", ["a2a-mesh", "a2a-mesh-" + "x" * 41])
def test_a_pod_is_scraped_once_and_no_other_member_is_left_out(release):
    monitoring = {"serviceMonitor": True, "scrapeConfig": True}
    scrape = render(SHARED | {"monitoring": monitoring}, release)["ScrapeConfig", release]
    [rule] = [it for it in scrape["spec"]["relabelings"] if it.get("action") == "drop"]

    def is_dropped(**labels):
        return re.fullmatch(rule["regex"], ";".join(labels[it] for it in rule["sourceLabels"]))

    assert is_dropped(role="core", instance=f"{release}-7d4b9c6f58-"[:58] + "x2k9p")
    assert not is_dropped(role="core", instance=f"{release}-west-7d4b9c6f58-x2k9p")
    assert not is_dropped(role="invited", instance=f"{release}-gateway")


@pytest.mark.parametrize(
    ("values", "error"),
    [
        ({"autoscaling": {"maxReplicas": 5}}, "autoscaling needs database.url"),
        ({"database": {"caSecret": "authority"}}, "CA needs database.url"),
        ({"database": {"url": URL, "urlSecret": "app"}}, "database.urlSecret, not both"),
        ({"database": {"urlSecret": "app", "ca": "a", "caSecret": "b"}}, "caSecret, not both"),
        ({"database": {"url": "password=hunter2"}}, "must be like postgres://"),
        ({"database": {"url": URL, "ca": "PEM"}}, "CA would not be used"),
        ({"database": {"url": URL + VERIFIED}}, "set database.ca or"),
        ({"database": {"uri": URL}}, "'uri' not allowed"),
        (SHARED | {"config": f"store.url = '{URL}'"}, "remove it from config"),
        (SHARED | {"storage": {"className": "ssd"}}, "remove storage.className"),
        (SHARED | {"autoscaling": {"maxReplicas": 2}}, "the autoscaler's minimum"),
        (SHARED | {"replicas": 0, "autoscaling": {"maxReplicas": 2}}, "the autoscaler's minimum"),
        (SHARED | {"autoscaling": {"metrics": [{}]}}, "needs autoscaling.maxReplicas"),
        (SHARED | {"autoscaling": {"enabled": True}}, "'enabled' not allowed"),
    ],
)
def test_contradictory_values_are_named_without_the_password(values, error):
    message = helm("template", values=LEAST | values, fails=True)
    assert error in message and "hunter2" not in message


def test_tasks_and_an_edge_node_outlast_every_pod_and_an_outage_of_the_database(lab):
    postgres = Postgres(lab, "db", tls=True)
    values = (
        LEAST | OUTSIDE | {"database": {"url": postgres.url + VERIFIED, "ca": postgres.authority}}
    )
    objects = render(values)
    files, [container] = mounted(objects), template(objects)["spec"]["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    balancer, pods = lab.host("balancer", "mesh.example.com"), {}

    def probe(pod, kind):
        request = container[f"{kind}Probe"]["httpGet"]
        url = f"http://{pod.name}:{ports[request['port']]}{request['path']}"
        return balancer.run("curl", "-sm5", "-o/dev/null", "-w%{http_code}", url)

    def add(name):
        pod = lab.host(name)
        for path, text in files.items():
            pod.write(path, text)
        pod.environment |= {it["name"]: it.get("value", name) for it in container["env"]}
        pods[pod] = pod.start("a2a-mesh", *container["args"])
        until(f"{name} to be ready", lambda: probe(pod, "readiness") == "200")
        balancer.balance(18803, list(pods))
        return pod

    def shouts_through_every_pod():
        for pod in pods:
            await_members(pod, {"edge-1", *(pod.name for pod in pods)})
            assert pod.run("a2a-mesh", "send", "shout", "hello") == "HELLO"

    old = [add(f"old-{number}") for number in range(3)]
    edge = lab.host_behind_nat("edge-1")
    edge.reach_only(balancer)
    configure(edge, example("edge"))
    invite = re.search(r"-- (a2a-mesh invite .*)", notes(values))[1]
    edge.start("a2a-mesh", "run", "--join", old[0].sh(invite))
    await_ready(edge)
    shouts_through_every_pod()
    task = json.loads(old[0].run("a2a-mesh", "send", "echo", "kept", "--json"))["id"]

    for number, pod in enumerate(old):
        new = add(f"new-{number}")
        process = pods.pop(pod)
        balancer.balance(18803, list(pods))
        process.terminate()
        assert process.wait(60) == 0
    shouts_through_every_pod()
    assert "kept" in new.run("a2a-mesh", "tasks", task)

    postgres.stop()
    until("no pod to be ready", lambda: all(probe(pod, "readiness") == "503" for pod in pods))
    until(
        "the lease to lapse",
        lambda: (
            "a2a_mesh_lease_valid 0"
            in new.curl(
                "http://127.0.0.1:18802/metrics", token=files["/etc/a2a-mesh/secrets/metrics.token"]
            )
        ),
    )
    assert {probe(pod, kind) for pod in pods for kind in ["startup", "liveness"]} == {"200"}
    postgres.start()
    until("every pod to be ready", lambda: all(probe(pod, "readiness") == "200" for pod in pods))
    shouts_through_every_pod()
    until("doctor to pass", lambda: new.run("a2a-mesh", "doctor"))
