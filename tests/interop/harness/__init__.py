"""What the tests start and talk to. Everything listens on 127.0.0.1."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

Json = dict[str, Any]
T = TypeVar("T")

ROOT = Path(__file__).parent.parent
BINDINGS = {"jsonrpc": "JSONRPC", "rest": "HTTP+JSON", "grpc": "GRPC"}
SDKS = ["py1", "py03", "js1", "js03"]
DEADLINE_SECONDS = 20
# For twelve interpreters at once, or for OpenClaw, perhaps on a busy machine.
START_SECONDS = 300


def setting(name: str) -> Path:
    if name not in os.environ:
        raise RuntimeError(f"{name} is not set; start the tests with tests/interop/run")
    return Path(os.environ[name])


def python(sdk: str) -> Path:
    """The interpreter that has `py1` or `py03`."""
    return setting("INTEROP_PEERS") / f"python-{sdk.removeprefix('py')}/bin/python"


def eventually(what: str, probe: Callable[[], T | None], seconds: float = DEADLINE_SECONDS) -> T:
    """The first true value that `probe` gives."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.01)
    return value
