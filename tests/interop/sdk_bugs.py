"""Marks for the cells that an SDK's own bug rules out. They are strict expected failures.

test_sdk_bugs.py shows each bug with no node involved.
"""

import pytest

from harness import BINDINGS
from harness.client import SdkError

bug = pytest.mark.sdk_bug

APPEND_IS_DROPPED = bug(
    "js03", ["rest", "grpc"], "FromProto.taskArtifactUpdateEvent omits append", AssertionError
)
FILE_NAME_IS_DROPPED = bug(
    "js03", ["rest", "grpc"], "the SDK's protobuf FilePart has no name", AssertionError
)
NULL_CANNOT_BE_SENT = bug(
    "js03", ["grpc"], "Value.wrap puts null where the enum's number belongs", SdkError
)
SCHEMES_ARE_NOT_VERIFIED = bug(
    "js1", BINDINGS, "canonicalizeAgentCard loses the securitySchemes of a parsed card", SdkError
)
