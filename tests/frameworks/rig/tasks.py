"""Puts tasks and events of either version of A2A into one form, and reads them."""

from typing import Any

from harness import Json

EVENTS = {"task": "task", "status-update": "statusUpdate", "artifact-update": "artifactUpdate"}
# What an agent or a caller has put in these is left as it is.
OPAQUE = {"data", "metadata"}
UNDER_WAY = {"submitted", "working"}


def event(answer: Json) -> Json:
    """`{"task": ...}`, `{"statusUpdate": ...}`, `{"artifactUpdate": ...}` or `{"error": ...}`."""
    return dict(uniform({EVENTS[answer["kind"]]: answer} if "kind" in answer else answer))


def uniform(value: Any) -> Any:
    """With the names of 0.3 for states and roles, and no field that only holds its default."""
    if isinstance(value, list):
        return [*map(uniform, value)]
    if not isinstance(value, dict):
        return value
    fields = {}
    for key, it in value.items():
        # `kind` and `final` repeat what the shape and the state say, and 1.0 has neither.
        if key in ("kind", "final") or (key != "data" and (it is False or it in ([], {}))):
            continue
        if key in ("state", "role"):
            it = it.removeprefix("TASK_STATE_").removeprefix("ROLE_").lower().replace("_", "-")
        fields[key] = it if key in OPAQUE else uniform(it)
    return fields


def state(answer: Json) -> str:
    """Of a task or an event. One that has no state is described instead."""
    status = (answer.get("task") or answer.get("statusUpdate") or answer).get("status")
    return str(status["state"]) if status else f"no state in {answer}"


def text(*holders: Json) -> str:
    """Of messages or artifacts."""
    return "".join(part.get("text", "") for it in holders for part in it.get("parts", []))


def answer(task: Json) -> str:
    return text(*task.get("artifacts", [])).strip()


def streamed_answer(events: list[Json]) -> str:
    """The text of the artifacts that `events` build."""
    artifacts: dict[str, str] = {}
    for update in (it["artifactUpdate"] for it in events if "artifactUpdate" in it):
        key = update["artifact"]["artifactId"]
        before = artifacts.get(key, "") if update.get("append") else ""
        artifacts[key] = before + text(update["artifact"])
    return "".join(artifacts.values()).strip()


def ids(first: Json) -> dict[str, str]:
    """Of the task that a stream's `first` event gives, as a message names them."""
    assert "task" in first, first
    return {"taskId": first["task"]["id"], "contextId": first["task"]["contextId"]}


def holders(value: Any, key: str) -> list[Json]:
    """Every object in `value` that has `key`, outermost first."""
    if isinstance(value, dict):
        return ([value] if key in value else []) + holders(list(value.values()), key)
    return [found for it in value for found in holders(it, key)] if isinstance(value, list) else []
