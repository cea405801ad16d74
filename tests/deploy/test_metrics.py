"""What the nodes export, and how Prometheus finds them."""

import re

import pytest

from harness import REPOSITORY, run, until
from harness.watched import CORE, EDGE, KILLED


@pytest.mark.first
def test_one_job_finds_every_member(watched):
    targets = watched.prometheus.api("targets")["activeTargets"]
    targets = [it for it in targets if it["labels"]["job"] == "a2a-mesh"]
    labels = {
        it["labels"]["instance"]: (it["labels"]["role"], it["labels"]["zone"]) for it in targets
    }
    assert labels == dict.fromkeys(CORE, ("core", "dc")) | dict.fromkeys(EDGE, ("invited", "edge"))
    urls = {it["labels"]["instance"]: it["scrapeUrl"] for it in targets}
    assert urls.pop("dc-3") == "http://dc-3:18802/metrics"
    assert all(
        url.startswith("http://a2a-mesh-core:18802/prometheus/nodes/") for url in urls.values()
    )


@pytest.mark.last
def test_the_scrape_outlives_the_node_that_answered_it(watched):
    expected = {name: float(name not in KILLED) for name in watched.hosts}
    until("only the killed to be down", lambda: watched.up() == expected)
    # Each is the named node's own, and not that of the node that passed it on.
    assert watched.prometheus.by("instance", 'a2a_mesh_agent_slots{agent="broken"}').keys() == {
        "edge-1"
    }


@pytest.mark.last
@pytest.mark.parametrize("node", ["dc-2", "edge-1"])
def test_promtool_finds_no_fault(watched, node):
    run("promtool", "check", "metrics", input=watched.metrics(node))


@pytest.mark.last
def test_promtool_finds_no_fault_with_a_shared_store(shared):
    run("promtool", "check", "metrics", input=shared.metrics())


def metrics_of_a_model_and_an_issuer(lab):
    host = lab.host("company")
    config = """node.data_dir = '/var/lib/a2a-mesh'
        agents = [{ name = 'm', kind = 'openai', url = 'http://127.0.0.1:1', model = 'm' }]
        issuers = [{ name = 'corp', url = 'http://127.0.0.1:1', audience = 'mesh' }]"""
    host.write(host.environment["A2A_MESH_CONFIG"], config)
    host.start("a2a-mesh", "run")
    url = "http://127.0.0.1:18802/metrics"
    names = ["key_fetches_total{", "model_tokens_total{"]
    until("a fetch of keys and a probe", lambda: all(it in host.curl(url) for it in names))
    return host.curl(url) + "\n"


@pytest.mark.last
def test_the_manual_has_each_metric_with_its_type_and_labels(watched, shared, lab):
    text = "".join(watched.metrics(node) for node in watched.hosts if node not in KILLED)
    text += shared.metrics()
    text += metrics_of_a_model_and_an_issuer(lab)
    exported = {}
    for name, kind in re.findall(r"^# TYPE a2a_mesh_(\w+) (\w+)", text, re.M):
        samples = re.findall(rf"^a2a_mesh_{name}(?:_count)?{{(.*)}}", text, re.M)
        exported[name] = kind, set(re.findall(r'(\w+)="', "".join(samples)))
    manual = (REPOSITORY / "docs/metrics.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| (counter|gauge|histogram) \|(.*?)\|", manual, re.M)
    assert {
        name: (kind, set(re.findall(r"\w+", labels))) for name, kind, labels in rows
    } == exported
