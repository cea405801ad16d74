"""Every query of the dashboards, against a watched mesh. Grafana itself is not run."""

import json
import math
import re
from string import Template

import pytest

from harness import DEPLOY, until

DASHBOARDS = {
    path.stem: json.loads(path.read_text())
    for path in sorted((DEPLOY / "grafana/dashboards").glob("*.json"))
}
PANELS = [
    pytest.param(name, panel, id=f"{name}: {panel['title']}")
    for name, dashboard in DASHBOARDS.items()
    for panel in dashboard["panels"]
    if panel["type"] != "row"
]
CHOICES = {"job": "a2a-mesh", "agent": ".+", "instance": "dc-2"}


def expand(name, query, **choices):
    """As Grafana would. A variable that the dashboard lacks is an error."""
    declared = {variable["name"] for variable in DASHBOARDS[name]["templating"]["list"]}
    values = {key: value for key, value in (CHOICES | choices).items() if key in declared}
    return Template(query).substitute(values, __rate_interval="1m", __range="1h")


def has_number(series):
    return any(
        math.isfinite(float(value)) for _, value in series.get("values") or [series["value"]]
    )


@pytest.mark.parametrize("name", DASHBOARDS)
def test_panels_fill_the_grid_without_overlap(name):
    panels = DASHBOARDS[name]["panels"]
    assert len({panel["id"] for panel in panels}) == len(panels)
    cells = [
        (y, x)
        for box in (panel["gridPos"] for panel in panels)
        for y in range(box["y"], box["y"] + box["h"])
        for x in range(box["x"], box["x"] + box["w"])
    ]
    assert sorted(cells) == [(y, x) for y in range(len(cells) // 24) for x in range(24)]


def test_links_lead_to_dashboards():
    linked = set(re.findall(r"/d/([\w-]+)", json.dumps(DASHBOARDS)))
    assert linked and linked <= {dashboard["uid"] for dashboard in DASHBOARDS.values()}


@pytest.mark.last
@pytest.mark.parametrize("name", DASHBOARDS)
def test_variables_have_values(prometheus, name):
    for variable in DASHBOARDS[name]["templating"]["list"]:
        if variable["type"] == "query":
            query = expand(name, variable["query"])
            selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", query).groups()
            values = prometheus.api(f"label/{label}/values", {"match[]": selector})
            assert any(re.fullmatch(CHOICES[variable["name"]], value) for value in values)


@pytest.fixture
def prometheus(request, name):
    """Once this alert fires, there are stuck tasks and have been enough scrapes for a rate."""
    if name == "store":
        return request.getfixturevalue("shared").prometheus
    watched = request.getfixturevalue("watched")
    until("an alert", lambda: watched.prometheus.alerts("A2AMeshAgentHung", "firing"), 240)
    return watched.prometheus


@pytest.mark.last
@pytest.mark.parametrize(("name", "panel"), PANELS)
def test_a_panel_has_data_and_the_labels_that_it_shows(prometheus, name, panel):
    assert panel["targets"]
    for target in panel["targets"]:
        assert not re.search(r"\b(vector|absent)\b", target["expr"]), "this would hide a gap"
        ask = prometheus.now if target.get("instant") else prometheus.history
        for query in {expand(name, target["expr"], instance=node) for node in ["dc-2", "edge-1"]}:
            result = ask(query)
            assert any(map(has_number, result)), query
            shown = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
            assert all(shown <= series["metric"].keys() for series in result), query
