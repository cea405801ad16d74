"""The bugs of sdk_bugs.py, between an SDK's client and an official server with no node between."""

import pytest

from harness.client import Client, SdkError
from harness.results import chunks, parts

NULL = {"data": {"one": 1, "none": None}}


@pytest.fixture
def direct(drivers, mesh):
    def connect(sdk, binding="grpc"):
        return Client(drivers[sdk], binding, mesh.agents[f"py{sdk[2:]}-{binding}"] + "/", {})

    return connect


def test_js03_drops_append(direct):
    assert chunks(direct("py03").stream("x-chunks"))[1]["append"]
    assert "append" not in chunks(direct("js03").stream("x-chunks"))[1]


@pytest.mark.parametrize("binding", ["rest", "grpc"])
def test_js03_drops_file_names(direct, binding):
    assert parts(direct("py03", binding).send("tck-artifact-file-url"))[0]["filename"]
    assert "filename" not in parts(direct("js03", binding).send("tck-artifact-file-url"))[0]


def test_js03_cannot_send_null(direct):
    assert parts(direct("py03").send("x-echo", NULL)) == [NULL]
    with pytest.raises(SdkError, match="Request message serialization failure"):
        direct("js03").send("x-echo", NULL)


def test_js1_refuses_its_own_signature_on_a_parsed_card_with_schemes(direct):
    schemes = {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}}
    card = {"name": "any", "securitySchemes": schemes}
    assert direct("js1").call("verify_own_signature", card=card) == {
        "asJson": True,
        "resolved": False,
    }
