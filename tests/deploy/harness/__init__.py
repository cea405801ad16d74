"""What the deployment tests share."""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

REPOSITORY = Path(__file__).resolve().parents[3]
DEPLOY = REPOSITORY / "deploy"
BINARY = Path(os.environ["A2A_MESH_BIN"])

T = TypeVar("T")


def run(*command: str | Path, fails: bool = False, name: str = "", **options: Any) -> str:
    """The command's stdout, or its stderr if it is meant to fail."""
    ran = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    report = f"{name or command}: exit code {ran.returncode}\n{ran.stdout}{ran.stderr}"
    assert (ran.returncode != 0) == fails, report
    return str(ran.stderr if fails else ran.stdout)


def until(what: str, attempt: Callable[[], T | None], seconds: float = 90) -> T:
    """The first true result of `attempt`. A failed assertion in it counts as not yet."""
    deadline, problem = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if result := attempt():
                return result
            problem = None
        except AssertionError as error:
            problem = error
        time.sleep(0.5)
    raise AssertionError(f"waited {seconds} s for {what}") from problem
