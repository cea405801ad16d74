"""Agent Cards, as each SDK reads and verifies them."""

import pytest

import sdk_bugs
from harness.client import SdkError

pytestmark = pytest.mark.parametrize("agent", ["py1-jsonrpc"])
# JavaScript 0.3 has no verifier.
verifiers = pytest.mark.parametrize("sdk", ["py1", "py03", "js1"])
one_binding = pytest.mark.parametrize("binding", ["jsonrpc"])


def skills(card):
    return [it["id"] for it in card["skills"]]


@verifiers
@one_binding
def test_signature_verifies_until_the_card_is_changed(client):
    assert skills(client.call("verify_card", changes={}, asJson=True)) == ["script"]
    with pytest.raises(SdkError, match="No valid signature"):
        client.call("verify_card", changes={"description": "Changed."}, asJson=True)


@pytest.mark.parametrize("sdk", ["js1"])
@one_binding
@sdk_bugs.SCHEMES_ARE_NOT_VERIFIED
def test_signature_verifies_on_the_resolvers_card(client):
    assert skills(client.call("verify_card", changes={})) == ["script"]


def test_extended_card(client):
    card = client.call("extended_card", verify=False)
    assert skills(card) == ["script"]
    assert "bearer" in card["securitySchemes"]


@verifiers
@sdk_bugs.SCHEMES_ARE_NOT_VERIFIED
def test_extended_card_verifies(client):
    assert skills(client.call("extended_card", verify=True)) == ["script"]
