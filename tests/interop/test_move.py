"""After `a2a-mesh import`, the node stands where openclaw-a2a-gateway stood.

That plugin's peers and scripts call through the JavaScript SDK 0.3, and so do these tests.
"""

import json
import threading

import pytest

from harness import BINDINGS, eventually
from harness.client import Client, Driver, SdkError, message
from harness.move import OLD_TASK, OLD_TOKENS, SAMPLES, Move
from harness.openclaw import TURN_SECONDS
from harness.results import state, text


@pytest.fixture(scope="module")
def move(openclaw):
    return Move(openclaw)


@pytest.fixture(scope="module")
def old_peer(processes, move):
    driver = Driver(processes, "js03", TURN_SECONDS)
    return lambda binding="jsonrpc", token=OLD_TOKENS[0]: Client(
        driver, binding, f"{move.node.url}/", auth(token)
    )


def auth(token=OLD_TOKENS[0]):
    return {"authorization": f"Bearer {token}"}


def said(task):
    """The plugin's clients read the answer from here, and not from the artifact."""
    return task["status"]["message"]["parts"][0]["text"]


def request(words, **fields):
    return {"message": message("m", ({"text": words},)) | fields, "configuration": {}}


def test_import_reports_the_corrupt_task_and_changes_nothing_twice(move):
    (report, config), (_, again) = move.imports
    assert "corrupt.json" in report
    assert config == again
    assert move.files() == move.files_before
    assert move.env["GATEWAY_TOKEN"] not in config
    assert move.node.config.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["agent-card.json", "agent.json"])
def test_card_is_the_same(hub, move, name):
    card = hub.http.get(f"{move.node.url}/.well-known/{name}").json()
    assert (card["name"], card["url"]) == ("Home assistant", f"{move.node.url}/a2a/jsonrpc")
    skills = [(it["id"], it["name"], it["description"]) for it in card["skills"]]
    assert skills == [("chat", "chat", "General chat"), ("skill-2", "recipes", "recipes")]
    assert {it["transport"]: it["url"] for it in card["additionalInterfaces"]} == {
        "JSONRPC": card["url"],
        "HTTP+JSON": f"{move.node.url}/a2a/rest",
        "GRPC": f"127.0.0.1:{move.port + 1}",
    }


@pytest.mark.parametrize("binding", BINDINGS)
def test_peer_gets_an_answer(old_peer, model, binding):
    turn = model.will_say("Still here.")
    task = old_peer(binding).send("m", {"text": turn.mark})
    assert (state(task), said(task), text(task)) == ("completed", "Still here.", "Still here.")


@pytest.mark.parametrize("token", OLD_TOKENS)
def test_old_task_is_there_for_each_token(old_peer, token):
    task = old_peer(token=token).call("get", id=OLD_TASK["id"])
    assert (state(task), task["contextId"]) == ("completed", OLD_TASK["contextId"])
    assert said(task) == text(task) == "Hello from the mock."


def test_another_token_is_refused(old_peer):
    with pytest.raises(SdkError, match=r"401|token"):
        old_peer(token="new-token").call("get", id=OLD_TASK["id"])


def test_conversation_goes_on(old_peer, openclaw, model, mark):
    before, after = model.will_say("Noted."), model.will_say("I remember.")
    openclaw.chat(f"a2a:Old-{mark}", before.mark)
    task = old_peer().call("send", **request(after.mark, contextId=f"Old-{mark}"))["task"]
    assert said(task) == "I remember."
    assert before.mark in after.said_to_it()


def test_agent_id_selects_an_agent(old_peer, model):
    turn = model.will_say("This is ops.")
    assert (
        said(old_peer().call("send", **request(turn.mark, agentId="ops"))["task"]) == turn.words[0]
    )
    assert turn.session().startswith("agent:ops:a2a:")


def test_registered_webhook_is_called_once(hub, move, old_peer, model, receiver, mark):
    turn = model.will_say("Later.", gate=threading.Event())
    task_id = old_peer().send("m", {"text": turn.mark}, returnImmediately=True)["id"]
    hook = {"taskId": task_id, "url": f"{receiver.url}/{mark}", "token": mark}
    register = f"{move.node.url}/a2a/push/register"
    assert hub.http.post(register, json=hook).status_code == 401
    answer = hub.http.post(register, json=hook, headers=auth())
    assert answer.json() == {"taskId": task_id, "registered": True}
    turn.gate.set()
    [delivery] = eventually("the webhook", lambda: receiver.received(hook["url"]), TURN_SECONDS)
    assert (delivery.body["taskId"], delivery.body["state"]) == (task_id, "completed")
    assert delivery.body["task"]["kind"] == "task"
    assert said(delivery.body["task"]) == "Later."
    assert delivery.headers["authorization"] == f"Bearer {mark}"


def test_metrics_have_the_plugins_keys(hub, move):
    def keys(metrics):
        """Times are absent until they are set."""
        groups = {it: metrics[it] for it in ("protocol", "http", "tasks")}
        groups["peer"] = next(iter(metrics["peers"].values()))
        return {
            name: {it for it in group if not it.endswith("_at")} for name, group in groups.items()
        }

    metrics = hub.http.get(f"{move.node.url}/a2a/metrics").json()
    assert keys(metrics) == keys(json.loads((SAMPLES / "plugin-metrics.json").read_text()))
    assert list(metrics["peers"]) == ["AntiBot"]


@pytest.mark.parametrize("choice", [{"peer": "AntiBot"}, {}], ids=["by-name", "by-rule"])
def test_users_peer_is_called_with_its_token(hub, move, mark, choice):
    sent = choice | {"message": {"text": f"x-echo {mark}", "tags": ["echo"]}}
    own = auth((move.home / "openclaw.token").read_text().strip())
    answer = hub.http.post(f"{move.node.url}/a2a/send", json=sent, headers=own).json()
    assert (answer["statusCode"], text(answer["response"])) == (200, f"x-echo {mark}")


def test_users_peer_is_out_of_reach_for_inbound_callers(hub, move, mark):
    sent = {"peer": "AntiBot", "message": {"text": f"x-echo {mark}"}}
    assert hub.http.post(f"{move.node.url}/a2a/send", json=sent, headers=auth()).is_client_error
    assert not hub.tasks_at_remote(mark)


def test_inbound_message_is_not_routed_by_the_rules_for_outbound_ones(old_peer, model):
    turn = model.will_say("From OpenClaw.")
    task = old_peer().call("send", **request(turn.mark, metadata={"tags": ["echo"]}))["task"]
    assert said(task) == "From OpenClaw."


def test_client_commands_take_the_scripts_flags(move, model, mark):
    turn = model.will_say("By the old flags.")
    sent = move.run(
        *("send", "--config", "a2a-mesh.toml", "--peer", "Home", "--message", turn.mark),
        *("--context-id", mark, "--agent-id", "ops", "--non-blocking", "--wait"),
        *("--timeout-ms", "100000", "--poll-ms", "50"),
    )
    assert sent.stdout.strip() == "By the old flags."
    assert turn.session() == f"agent:ops:a2a:{mark}"

    env = {"A2A_PEER_URL": move.node.url, "A2A_TOKEN": OLD_TOKENS[1]}
    assert "Hello from the mock." in move.run("status", "--task-id", OLD_TASK["id"], **env).stdout
