"""Tests are written in the JSON of 1.0. This turns it into what a 0.3 SDK takes, and back."""

from typing import Any

from . import Json

EVENTS = {
    "task": "task",
    "message": "message",
    "status-update": "statusUpdate",
    "artifact-update": "artifactUpdate",
}
FILE_FIELDS = {"raw": "bytes", "url": "uri", "filename": "name", "mediaType": "mimeType"}


def request_to_03(call: str, params: Json) -> Json:
    if call in ("send", "stream"):
        message, settings = params["message"], params["configuration"]
        parts = [part_to_03(part) for part in message["parts"]]
        old: Json = {"blocking": not settings.get("returnImmediately")}
        if hook := settings.get("taskPushNotificationConfig"):
            old["pushNotificationConfig"] = hook_to_03(hook)
        message = message | {"kind": "message", "role": "user", "parts": parts}
        return {"message": message, "configuration": old}
    if call == "create_push":
        return {"taskId": params["taskId"], "pushNotificationConfig": hook_to_03(params)}
    if call in ("get_push", "delete_push"):
        return {"id": params["taskId"], "pushNotificationConfigId": params["id"]}
    if call == "list_push":
        return {"id": params["taskId"]}
    return params


def part_to_03(part: Json) -> Json:
    for kind in ("text", "data"):
        if kind in part:
            return {"kind": kind, **part}
    return {"kind": "file", "file": {FILE_FIELDS[key]: value for key, value in part.items()}}


def hook_to_03(hook: Json) -> Json:
    old = {key: value for key, value in hook.items() if key != "taskId"}
    if given := hook.get("authentication"):
        old["authentication"] = {"schemes": [given["scheme"]], "credentials": given["credentials"]}
    return old


def result_from_03(call: str, result: Any) -> Any:
    if call in ("send", "stream", "subscribe"):
        return {EVENTS[result["kind"]]: from_03(result)}
    if call in ("get", "cancel"):
        return from_03(result)
    if call in ("create_push", "get_push"):
        return hook_from_03(result)
    if call == "list_push":
        return {"configs": [hook_from_03(it) for it in result]}
    return result


def hook_from_03(config: Json) -> Json:
    return {"taskId": config["taskId"], **config["pushNotificationConfig"]}


def from_03(value: Any) -> Any:
    if isinstance(value, list):
        return [from_03(item) for item in value]
    if not isinstance(value, dict):
        return value
    if (kind := value.get("kind")) in ("text", "data"):
        return {kind: value[kind]}
    if kind == "file":
        file = value["file"]
        return {new: file[old] for new, old in FILE_FIELDS.items() if file.get(old)}
    new = {key: from_03(item) for key, item in value.items() if key != "kind"}
    if "state" in new:
        new["state"] = "TASK_STATE_" + new["state"].upper().replace("-", "_")
    return new
