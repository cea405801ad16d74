"""The node's 0.3 protobuf schema against the descriptors inside the Python SDKs."""

import subprocess
import sys

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from harness import ROOT, python

MODULES = {"py1": "a2a.compat.v0_3.a2a_v0_3_pb2", "py03": "a2a.grpc.a2a_pb2"}


def facts(file):
    """Everything that shows on the wire, by name."""
    found = {"package": file.package}

    def add_types(scope, messages, enums):
        for enum in enums:
            found.update({f"{scope}{enum.name}.{it.name}": it.number for it in enum.value})
        for message in messages:
            found[scope + message.name] = "message"
            for it in message.field:
                first, *rest = it.name.split("_")
                json_name = it.json_name or first + "".join(word.capitalize() for word in rest)
                oneof = it.HasField("oneof_index") and message.oneof_decl[it.oneof_index].name
                fact = (it.number, it.label, it.type, it.type_name, json_name, oneof)
                found[f"{scope}{message.name}.{it.name}"] = fact
            add_types(f"{scope}{message.name}.", message.nested_type, message.enum_type)

    add_types("", file.message_type, file.enum_type)
    for service in file.service:
        for it in service.method:
            fact = (it.input_type, it.output_type, it.client_streaming, it.server_streaming)
            found[f"{service.name}.{it.name}"] = fact
    return found


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    out = tmp_path_factory.mktemp("schema") / "descriptors"
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"-o{out}", "a2a_v03.proto"]
    subprocess.run(protoc, cwd=ROOT / "../../proto/schema", check=True)
    return facts(FileDescriptorSet.FromString(out.read_bytes()).file[0])


def official(sdk):
    script = f"import sys, {MODULES[sdk]} as m; sys.stdout.buffer.write(m.DESCRIPTOR.serialized_pb)"
    return facts(
        FileDescriptorProto.FromString(subprocess.check_output([python(sdk), "-c", script]))
    )


def is_unused_security_scheme(name):
    """A node neither declares nor reads these, and its schema says that it leaves them out."""
    return any(
        it in name.lower().replace("_", "") for it in ("oauth", "openid", "mtls", "mutualtls")
    )


@pytest.mark.parametrize("sdk", MODULES)
def test_schema_agrees_with_the_sdk(ours, sdk):
    theirs = official(sdk)
    assert ours == {name: it for name, it in theirs.items() if not is_unused_security_scheme(name)}
