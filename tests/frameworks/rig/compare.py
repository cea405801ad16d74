"""Decides whether what a caller saw through the nodes is what it saw directly."""

import copy
import difflib
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from harness import Json

# Edits what was seen directly and what was seen through the nodes, to take out one difference.
Allowance = Callable[[Json, Json], None]

UUID = r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"
ID_FORMS = [
    r"[0-9a-f]{48}(-\d+-\w+)?",  # A node's, of a task or of a message that it made.
    rf"lc_(run--)?{UUID}(-0)?",  # LangChain's, of a message.
    UUID,
    r"(?<=error_id: )[0-9a-f]{12}",  # ADK's, of an error.
]
ID = re.compile("|".join(ID_FORMS))
# Tests check by themselves that a task's and a context's id stay the same.
ID_FIELDS = {"taskId", "contextId", "artifactId", "a2a:task_id", "a2a:context_id", "response_id"}
TIME_FIELDS = {"timestamp", "updatedAt"}
# Microsoft's client prints a data part, and Mastra's question has a time in one.
PRINTED_TIME = re.compile(r'(?<="updatedAt": )[0-9.]+')


def anonymous(value: Any) -> Any:
    """A copy without ids and times, in which 5.0 is 5."""
    if isinstance(value, dict):
        dropped = ID_FIELDS | TIME_FIELDS | ({"id"} if "contextId" in value else set())
        return {anonymous(key): anonymous(it) for key, it in value.items() if key not in dropped}
    if isinstance(value, list):
        return [*map(anonymous, value)]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return PRINTED_TIME.sub("<time>", ID.sub("<id>", value)) if isinstance(value, str) else value


def difference(direct: Json, mesh: Json, allowances: Sequence[Allowance]) -> str:
    """A unified diff, which is empty if they agree."""
    direct, mesh = copy.deepcopy(direct), copy.deepcopy(mesh)
    for allowance in allowances:
        allowance(direct, mesh)
    left, right = (json.dumps(it, indent=1, sort_keys=True).splitlines() for it in (direct, mesh))
    return "\n".join(difflib.unified_diff(left, right, "direct", "mesh", lineterm="", n=6))


def needless(direct: Json, mesh: Json, allowances: Sequence[Allowance]) -> list[Allowance]:
    """Those without which the two still agree."""
    return [
        it
        for it in allowances
        if not difference(direct, mesh, [other for other in allowances if other is not it])
    ]
