"""What node A answers by itself, so that one agent is enough."""

from dataclasses import replace

import pytest

from harness.client import SdkError, message
from harness.results import text

pytestmark = pytest.mark.parametrize("agent", ["py1-jsonrpc"])


def essence(config):
    return config["taskId"], config["id"], config["url"]


@pytest.mark.parametrize("sdk", ["py1", "js1"])
def test_list_pages_through_a_context(client):
    first = client.send("x-echo")
    context = {"contextId": first["contextId"]}
    more = [client.call("send", message=message("x-echo") | context)["task"] for _ in range(2)]
    query = {**context, "pageSize": 2, "includeArtifacts": True}
    page = client.call("list", **query)
    last = client.call("list", **query, pageToken=page["nextPageToken"])
    assert (len(page["tasks"]), page["totalSize"], last.get("nextPageToken", "")) == (2, 3, "")
    listed = [(it["id"], text(it)) for it in page["tasks"] + last["tasks"]]
    assert sorted(listed) == sorted((it["id"], "hello") for it in [first, *more])


def test_push_config_is_created_and_read(client, hook):
    config = {"taskId": client.send("ask")["id"], **hook}
    assert essence(client.call("create_push", **config)) == essence(config)
    found = client.call("get_push", taskId=config["taskId"], id=hook["id"])
    assert essence(found) == essence(config)


@pytest.mark.parametrize("sdk", ["py1", "js1", "js03"])
def test_push_configs_are_listed_and_deleted(client, hook):
    task = {"taskId": client.send("ask")["id"]}
    for name in ("one", "two"):
        client.call("create_push", **task | hook | {"id": name})

    def listed():
        return sorted(essence(it) for it in client.call("list_push", **task)["configs"])

    one, two = ((task["taskId"], name, hook["url"]) for name in ("one", "two"))
    assert listed() == [one, two]
    client.call("delete_push", **task, id="one")
    assert listed() == [two]


def test_wrong_token_is_refused(client):
    stranger = replace(client, headers=client.headers | {"authorization": "Bearer wrong"})
    with pytest.raises(SdkError, match=r"\b401\b|the token is not valid"):
        stranger.send("x-echo")
