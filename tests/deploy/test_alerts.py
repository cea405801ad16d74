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


def only(watched, name, state):
    [alert] = until(f"{name} to be {state}", lambda: watched.prometheus.alerts(name, state), 240)
    return alert["annotations"]["summary"]


@pytest.mark.last
def test_a_killed_core_node_fires(watched):
    assert only(watched, "A2AMeshCoreNodeDown", "firing").startswith("Core node dc-1 is down")


@pytest.mark.last
def test_a_killed_node_behind_nat_is_pending(watched):
    assert "edge-2" in only(watched, "A2AMeshInvitedNodeDown", "pending")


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
    assert [series["metric"]["alertname"] for series in fired] == ["A2AMeshReloadFailed"]


@pytest.mark.last
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["alert"])
def test_an_alert_selects_series_that_exist(watched, shared, rule):
    selectors = re.findall(r"\b(?:a2a_mesh_\w+|up\b)(?:{.*?})?", rule["expr"])
    assert selectors
    for selector in selectors:
        assert any(mesh.prometheus.history(selector) for mesh in [watched, shared]), selector


@pytest.mark.last
@pytest.mark.parametrize("mesh", ["watched", "shared"])
def test_every_rule_evaluates(request, mesh):
    groups = request.getfixturevalue(mesh).prometheus.api("rules")["groups"]
    health = {rule["name"]: rule["health"] for group in groups for rule in group["rules"]}
    assert health == {rule["alert"]: "ok" for rule in RULES}
