"""Renders the Helm chart."""

import json
from typing import Any

import yaml

from . import DEPLOY, run

CHART = DEPLOY / "helm/a2a-mesh"
KUBERNETES = "1.33"
LEAST = {"image": "example.com/a2a-mesh:1"}

Objects = dict[tuple[str, str], Any]


def helm(*command: str, values: object, **options: Any) -> str:
    common = ["--values", "-", "--namespace", "agents"]
    if command[0] != "install":
        common += ["--kube-version", KUBERNETES]
    return run("helm", *command, CHART, *common, input=json.dumps(values), **options)


def render(values: object, release: str = "a2a-mesh") -> Objects:
    documents = yaml.safe_load_all(helm("template", release, values=values))
    return {(it["kind"], it["metadata"]["name"]): it for it in documents if it}
