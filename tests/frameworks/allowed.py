"""Every way in which a result through a node may differ from the direct one, with its reason.

Each function edits the two results, `direct` and `mesh`, to take out one difference and no more.
A difference belongs here only if a durable node cannot avoid it, or if the caller gains by it.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from harness import Json
from rig.tasks import UNDER_WAY, holders, text

CHAIN = "a2a-mesh/chain"
MASTRAS_PROGRESS = "Generating response..."
ECHOED_BY_ADK = re.compile(r'\{"a2a_metadata": \{"a2a-mesh/chain": \["adk@\w+"\]\}\}')


def both(direct: Json, mesh: Json, key: str) -> Iterator[tuple[Json, Json]]:
    """The objects that have `key`, each with its counterpart."""
    return zip(holders(direct, key), holders(mesh, key), strict=True)


def final_tasks(direct: Json, mesh: Json) -> Iterator[tuple[Json, Json]]:
    """The tasks that a send, a get or a cancel returned, each with its counterpart."""
    for call in ("send", "get", "cancel"):
        yield from ((left[call], right[call]) for left, right in both(direct, mesh, call))


# Any agent


def bare_statuses(direct: Json, mesh: Json) -> None:
    """A node says `submitted` and `working` by itself, in statuses that carry nothing else."""
    bare = [{"statusUpdate": {"status": {"state": it}}} for it in UNDER_WAY]
    for turn in holders([direct, mesh], "events"):
        turn["events"] = [it for it in turn["events"] if it not in bare]
        for snapshot in (it["task"] for it in turn["events"] if "task" in it):
            if snapshot["status"] == {"state": "working"}:
                snapshot["status"] = {"state": "submitted"}


def echoed_chain(direct: Json, mesh: Json) -> None:
    """A node sends the delegation chain to stop loops. ADK and Mastra echo a request's metadata."""
    for metadata in holders(mesh, CHAIN):
        del metadata[CHAIN]
    for metadata in holders(mesh, "adk_custom_metadata"):
        if ECHOED_BY_ADK.fullmatch(metadata["adk_custom_metadata"]):
            del metadata["adk_custom_metadata"]


def model_is_streamed(direct: Json, mesh: Json) -> None:
    """A node streams whatever the caller does, since any caller may subscribe to the task later."""
    for left, right in zip(direct["model"], mesh["model"], strict=True):
        if right.get("stream") and not left.get("stream"):
            left["stream"] = True


def joined_text(direct: Json, mesh: Json) -> None:
    """Streamed text is one part in a node's task. The SDKs keep a part for each chunk."""
    for task, _ in final_tasks(direct, mesh):
        for artifact in task.get("artifacts", []):
            if all(part.keys() == {"text"} for part in artifact["parts"]):
                artifact["parts"] = [{"text": text(artifact)}]


def later_turn_opens_with_the_task(direct: Json, mesh: Json) -> None:
    """A2A has a stream begin with the task. The Python SDK leaves that out after the first turn."""
    for left, (before, right) in zip(direct["turns"][1:], pairwise(mesh["turns"]), strict=True):
        snapshot = right["events"][0]["task"]
        sent = [it for it in snapshot["history"][-1:] if it["role"] == "user"]
        expected = {"status": {"state": "submitted"}, "history": sent}
        if "metadata" in before["get"]:
            expected["metadata"] = before["get"]["metadata"]
        if "task" not in left["events"][0] and snapshot == expected:
            del right["events"][0]


# ADK's server


def canceled_repeats_no_metadata(direct: Json, mesh: Json) -> None:
    """If the agent's stream is slow to say `canceled`, a node goes by the answer to its cancel.
    ADK's own event only repeats metadata that the caller has."""
    *earlier, canceled = (it["statusUpdate"] for it in direct["events"] if "statusUpdate" in it)
    repeats = canceled["metadata"].items() <= earlier[-1]["metadata"].items()
    if repeats and "metadata" not in mesh["events"][-1]["statusUpdate"]:
        del canceled["metadata"]


# Mastra's server


def agent_speaks_after_the_snapshot(direct: Json, mesh: Json) -> None:
    """A node opens a stream with its own task before the agent has it. Mastra's task, which already
    has a status message and metadata, follows as a status."""
    for left, right in both(direct, mesh, "events"):
        opening, following = right["events"][0]["task"], right["events"][1]["statusUpdate"]
        known = opening.get("metadata", {}).items() <= following["metadata"].items()
        if known and opening["status"] == {"state": "submitted"} and "task" in left["events"][0]:
            right["events"][:2] = [{"task": opening | following}]


def later_turn_replays_no_history(direct: Json, mesh: Json) -> None:
    """A later turn's first snapshot has only its message: ADK takes more for new events."""
    for turn in direct["turns"][1:]:
        del turn["events"][0]["task"]["history"][:-1]


def history_keeps_statuses(direct: Json, mesh: Json) -> None:
    """A node's history keeps the agent's progress and questions. Mastra's has only the caller's."""
    said = [it["status"].get("message") for it in holders(direct, "status")]
    for left, right in final_tasks(direct, mesh):
        if all(it["role"] == "user" for it in left["history"]):
            right["history"] = [
                it for it in right["history"] if it not in said and text(it) != MASTRAS_PROGRESS
            ]


def streamed_artifact_id(direct: Json, mesh: Json) -> None:
    """Mastra names its artifact one way in a stream, which a node uses, and another in a send."""
    for message in holders(mesh, "message_id"):
        if message["message_id"] == "<id>:response:text":
            message["message_id"] = "<id>:response"


# LangGraph's server


def get_keeps_artifacts(direct: Json, mesh: Json) -> None:
    """LangGraph's get has no artifacts. A node's has those that the last turn streamed or sent."""
    for turn in holders(direct, "get"):
        streamed = [it["artifact"] for it in holders(turn.get("events"), "artifact")]
        turn["get"].setdefault("artifacts", streamed or turn["send"]["artifacts"])


def status_has_no_made_up_message(direct: Json, mesh: Json) -> None:
    """LangGraph's get makes up a status message that its send and its stream do not have."""
    for status in (it["get"]["status"] for it in holders(direct, "get")):
        if text(status.get("message", {})) == "Task completed successfully":
            del status["message"]


def get_keeps_the_reason(direct: Json, mesh: Json) -> None:
    """LangGraph's get has a stock reason for a failure. A node's keeps the streamed one."""
    if text(direct["get"]["status"]["message"]) == "Task failed with status: error":
        direct["get"]["status"] = direct["events"][-1]["statusUpdate"]["status"]


def answer_is_taken_from_the_history(direct: Json, mesh: Json) -> None:
    """Only LangGraph's stream has its artifact. If that breaks, a node makes one of the answer."""
    direct["get"]["artifacts"] = [{"parts": direct["get"]["history"][-1]["parts"]}]


def history_keeps_questions_and_answers(direct: Json, mesh: Json) -> None:
    """LangGraph's history has neither, and is empty after a wrong answer."""
    exchanged = []
    for turn in direct["turns"]:
        exchanged.append(turn["events"][0]["task"]["history"][-1])
        turn["get"]["history"] = exchanged + turn["get"].get("history", [])[1:]
        [question] = holders(turn["events"], "artifact")
        exchanged.append(
            {"messageId": "<id>", "role": "agent", "parts": question["artifact"]["parts"]}
        )


def canceled_is_not_completed(direct: Json, mesh: Json) -> None:
    """After a cancel, LangGraph streams an empty answer and `completed`. Its cancel has no history,
    and its get no status message. A node gives one canceled task in all three, which has the empty
    answer if that came in time."""
    *events, empty, completed = direct["events"]
    assert text(empty["artifactUpdate"]["artifact"]) == ""
    assert completed == {"statusUpdate": {"status": {"state": "completed"}}}
    status, last_words = direct["cancel"]["status"], events[-1]["statusUpdate"]["status"]["message"]
    task = direct["get"] | {"status": status, "history": [*direct["get"]["history"], last_words]}
    if empty in mesh["events"]:
        events.append(empty)
        task["artifacts"] = [empty["artifactUpdate"]["artifact"]]
    direct.update(events=[*events, {"statusUpdate": {"status": status}}], cancel=task, get=task)


# Strands' server


def refusal_is_in_the_status(direct: Json, mesh: Json) -> None:
    """Strands refuses an answer with an error only. A node's task, which a caller may be polling,
    also gives the reason, and then the question again."""
    question, refused, _ = direct["turns"]
    message = question["get"]["status"]["message"]
    reason = {"text": refused["events"][-1]["error"]["message"]}
    refused["get"]["status"]["message"] = message | {
        "metadata": {"a2a-mesh/cause": "answer-refused", "a2a-mesh/error": "INVALID_PARAMS"},
        "parts": [reason, *message["parts"]],
    }


def canceled_once(direct: Json, mesh: Json) -> None:
    """Strands confirms a cancel, and then cancels again in other words. A node's task never changes
    once it has ended, so it is the one or the other throughout."""
    if mesh["get"]["status"] == direct["get"]["status"]:
        direct["cancel"] = direct["get"]
    else:
        direct["get"] = direct["cancel"]
        direct["events"][-1]["statusUpdate"]["status"] = direct["cancel"]["status"]


# fasta2a's server


def first_chunk_does_not_append(direct: Json, mesh: Json) -> None:
    """fasta2a's first chunk appends to an artifact that is not there, which an SDK may refuse."""
    for turn in holders(direct, "events"):
        holders(turn["events"], "artifact")[0].pop("append", None)


# Clients


def blank_event_for_the_snapshot(direct: Json, mesh: Json) -> None:
    """ADK makes an event with no content of the task that opens a node's stream."""
    blank = {"author", "custom_metadata", "id", "invocation_id", "long_running_tool_ids"}
    for left, right in both(direct, mesh, "shown"):
        if right["shown"][0].keys() == blank and left["shown"][0].keys() != blank:
            del right["shown"][0]


def joined_text_is_one_adk_part(direct: Json, mesh: Json) -> None:
    """ADK's client makes a part of each part, and a node's task has streamed text as one."""
    content = direct["replies"][-1]["shown"][-1]["content"]
    assert all(part.keys() == {"text"} for part in content["parts"])
    content["parts"] = [{"text": text(content)}]


def joined_text_has_no_newlines(direct: Json, mesh: Json) -> None:
    """Mastra's client puts a newline between parts, and a node's task has streamed text as one."""
    direct["text"] = direct["text"].replace("\n", "")


def joined_text_is_one_content(direct: Json, mesh: Json) -> None:
    """Microsoft's client makes a content of each part, and a node has streamed text as one."""
    for update in direct["shown"]["updates"]:
        said = "".join(it["text"] for it in update["contents"])
        update["contents"] = [update["contents"][0] | {"text": said}]


# Whether these differences are there depends on timing.
OPTIONAL = {canceled_repeats_no_metadata}
