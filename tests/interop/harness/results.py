"""Reads tasks and streams."""

from . import Json


def state(task_or_update: Json) -> str:
    return str(task_or_update["status"]["state"]).removeprefix("TASK_STATE_").lower()


def parts(task: Json) -> list[Json]:
    return [part for artifact in task.get("artifacts") or [] for part in artifact["parts"]]


def text(task: Json) -> str:
    return "".join(part["text"] for part in parts(task))


def chunks(events: list[Json]) -> list[Json]:
    return [it["artifactUpdate"] for it in events if "artifactUpdate" in it]


def streamed_text(events: list[Json]) -> str:
    """The text of the chunks in order, whether or not they say that they append."""
    return text({"artifacts": [it["artifact"] for it in chunks(events)]})


def replay(events: list[Json]) -> Json:
    """The task that a stream describes. It must start with the task and name no other."""
    task = dict(events[0]["task"])
    artifacts = {it["artifactId"]: it["parts"] for it in task.get("artifacts") or []}
    for event in events[1:]:
        [(kind, update)] = event.items()
        assert kind in ("statusUpdate", "artifactUpdate"), event
        assert (update["taskId"], update["contextId"]) == (task["id"], task["contextId"])
        if kind == "statusUpdate":
            task["status"] = update["status"]
        else:
            name = update["artifact"]["artifactId"]
            earlier = artifacts[name] if update.get("append") else []
            artifacts[name] = earlier + update["artifact"]["parts"]
    return task | {"artifacts": [{"parts": it} for it in artifacts.values()]}
