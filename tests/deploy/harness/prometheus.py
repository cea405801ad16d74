"""A real Prometheus, with the shipped config and rules."""

import json
import re
import time
from typing import Any

import yaml

from . import DEPLOY
from .lab import Host

RULES = [
    rule
    for group in yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]
    for rule in group["rules"]
]

SECONDS = {"s": 1, "m": 60, "h": 3600}


def hurry(rules: str) -> str:
    """Cuts each `for`, window and offset to a tenth. The thresholds stay."""

    def tenth(match: re.Match[str]) -> str:
        return f"{match[1]}{int(match[2]) * SECONDS[match[3]] // 10}s"

    return re.sub(r"(for: |\[|offset )(\d+)([smh])\b", tenth, rules)


class Prometheus:
    def __init__(self, host: Host, token: str, hurried: bool = False, jobs: str = "") -> None:
        """`jobs` are added to the shipped one."""
        self.host, self.started = host, time.time()
        config = (DEPLOY / "prometheus/prometheus.yml").read_text() + jobs
        rules = (DEPLOY / "prometheus/alerts.yml").read_text()
        if hurried:
            config, rules = re.sub(r"_interval: \w+", "_interval: 3s", config), hurry(rules)
        host.write("/etc/prometheus/prometheus.yml", config)
        host.write("/etc/prometheus/alerts.yml", rules)
        host.write("/etc/prometheus/metrics.token", token)
        host.start(
            "prometheus",
            "--config.file=/etc/prometheus/prometheus.yml",
            "--storage.tsdb.path=/var/lib/prometheus",
        )

    def api(self, path: str, parameters: dict[str, object] | None = None) -> Any:
        fields = [f"{name}={value}" for name, value in (parameters or {}).items()]
        options = [word for field in fields for word in ("--data-urlencode", field)]
        answer = self.host.curl(f"http://127.0.0.1:9090/api/v1/{path}", "--get", *options)
        return json.loads(answer)["data"]

    def now(self, query: str) -> Any:
        return self.api("query", {"query": query})["result"]

    def history(self, query: str) -> Any:
        span = {"start": self.started, "end": time.time(), "step": 5}
        return self.api("query_range", {"query": query, **span})["result"]

    def by(self, label: str, query: str) -> dict[str, float]:
        return {series["metric"][label]: float(series["value"][1]) for series in self.now(query)}

    def alerts(self, name: str, state: str) -> list[Any]:
        alerts = self.api("alerts")["alerts"]
        return [it for it in alerts if (it["labels"]["alertname"], it["state"]) == (name, state)]
