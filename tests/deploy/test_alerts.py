"""The alert rules: on paper, and against real faults."""

import re
from pathlib import Path

import pytest

from harness import DEPLOY, REPOSITORY, run, until
from harness.prometheus import RULES

CASES = Path(__file__).with_name("alerts_test.yml")


def test_promtool_accepts_the_config_and_the_rules():
    run("promtool", "check", "config", "--syntax-only", DEPLOY / "prometheus/prometheus.yml")
    run("promtool", "check", "rules", "--lint-fatal", DEPLOY / "prometheus/alerts.yml")
    run("promtool", "test", "rules", CASES)


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["alert"])
def test_an_alert_has_a_case_and_advice_that_uses_only_its_labels(rule):
    case = re.search(rf'{{alertname="{rule["alert"]}"(.*?)}}', CASES.read_text())
    assert case
    text = rule["annotations"]["summary"] + rule["annotations"]["description"]
    assert set(re.findall(r"\$labels\.(\w+)", text)) <= set(re.findall(r"(\w+)=", case[1]))


def test_the_manual_lists_each_alert():
    manual = (REPOSITORY / "docs/metrics.md").read_text()
    assert re.findall(r"^\| `(A2AMesh\w+)` \| (\w+) \|", manual, re.M) == [
        (rule["alert"], rule["labels"]["severity"]) for rule in RULES
    ]


def test_runbook_links_lead_to_headings():
    headings = re.findall(r"^## (.*)", (REPOSITORY / "docs/runbooks.md").read_text(), re.M)
    anchors = {f"docs/runbooks.md#{it.lower().replace(' ', '-')}" for it in headings}
    links = {rule["annotations"].get("runbook") for rule in RULES} - {None}
    assert links and links <= anchors


def firing(watched, name, job):
    """The summaries of the job's alerts, of which there is at least one."""

    def summaries():
        alerts = watched.prometheus.alerts(name, "firing")
        return [it["annotations"]["summary"] for it in alerts if it["labels"]["job"] == job]

    return until(f"{name} to fire in {job}", summaries, 180)


ALL, CORES = "a2a-mesh", "a2a-mesh-cores-only"


@pytest.mark.last
@pytest.mark.parametrize(
    ("name", "job", "start"),
    [
        ("AgentHung", ALL, "Agent hung on edge-1 has been silent"),
        ("ReplicaSlow", ALL, r"Agent uneven takes [\d.]+s a turn on edge-1,"),
        ("CallerFlooding", ALL, "Caller noisy is flooding"),
        ("BadTokens", ALL, "Each second"),
        ("CoreNodeDown", ALL, "Core node dc-1 is down"),
        ("InvitedNodeDown", ALL, "Invited node edge-2 has been down"),
        ("InvitedNodeDown", CORES, "Invited node edge-2 has been down"),
        ("CertificateExpiring", ALL, "The TLS certificate of dc-3 expires in 23h"),
    ],
)
def test_an_alert_names_the_culprit_and_no_other(watched, name, job, start):
    [summary] = firing(watched, f"A2AMesh{name}", job)
    assert re.match(start, summary)


@pytest.mark.last
@pytest.mark.parametrize("job", [ALL, CORES])
def test_stuck_tasks_fire_with_their_agent_and_reason(watched, job):
    pattern = r"Tasks of agent hung have been stuck for up to \d+m \d+s \(agent-silent\)"
    until(pattern, lambda: re.search(pattern, str(firing(watched, "A2AMeshTasksStuck", job))))


@pytest.mark.last
def test_a_failing_agent_fires_the_breaker_alert(watched):
    def replicas():
        alerts = watched.prometheus.alerts("A2AMeshBreakerOpen", "firing")
        return {(alert["labels"]["agent"], alert["labels"]["node"]) for alert in alerts}

    until("the breaker alert", lambda: ("broken", "edge-1") in replicas(), 240)
    assert replicas() <= {("broken", "edge-1"), ("flaky", "dc-2")}


@pytest.mark.first
def test_a_takeover_is_counted(shared):
    until("the takeover", lambda: "\na2a_mesh_takeovers_total 1\n" in shared.metrics())


@pytest.mark.last
def test_removed_nodes_that_shared_a_store_raise_no_alert_and_leave_none(shared):
    prometheus = shared.prometheus
    until("their targets to go", lambda: prometheus.by("instance", "up") == {"dc-1": 1}, 180)
    firing = 'ALERTS{alertstate="firing"}'
    until("no alert to be left", lambda: not prometheus.now(firing), 45)
    fired = prometheus.history(firing)
    assert {series["metric"]["alertname"] for series in fired} <= {"A2AMeshReloadFailed"}


# test_fleet.py has the nodes for these.
OF_THE_FLEET = {"A2AMeshNodeStillStopped", "A2AMeshNodeLeftOut"}


@pytest.mark.last
@pytest.mark.parametrize(
    "rule", [it for it in RULES if it["alert"] not in OF_THE_FLEET], ids=lambda rule: rule["alert"]
)
def test_an_alert_selects_series_that_exist(watched, shared, rule):
    selectors = re.findall(r"\b(?:a2a_mesh_\w+|up\b)(?:{.*?})?", rule["expr"])
    assert selectors
    # No node of these meshes is away for another reason.
    for selector in set(selectors) - {'a2a_mesh_node_away_seconds{reason!="dead"}'}:
        assert any(mesh.prometheus.history(selector) for mesh in [watched, shared]), selector


@pytest.mark.last
@pytest.mark.parametrize("mesh", ["watched", "shared"])
def test_every_rule_evaluates(request, mesh):
    groups = request.getfixturevalue(mesh).prometheus.api("rules")["groups"]
    health = {rule["name"]: rule["health"] for group in groups for rule in group["rules"]}
    assert health == {rule["alert"]: "ok" for rule in RULES}
