"""Child processes, their logs and their ports."""

import random
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import httpx

from . import DEADLINE_SECONDS, START_SECONDS, eventually


class Exited(Exception):
    pass


class Processes:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.children: list[subprocess.Popen[str]] = []
        # Below the ephemeral range, where no outgoing connection can take a port meanwhile.
        self.next_port = random.randrange(10_000, 30_000)

    def ports(self, count: int) -> int:
        """The first of `count` free ports in a row."""
        for first in range(self.next_port, 32_000, count):
            with ExitStack() as held:
                try:
                    for port in range(first, first + count):
                        held.enter_context(socket.socket()).bind(("127.0.0.1", port))
                except OSError:
                    continue
            self.next_port = first + count
            return first
        raise RuntimeError("no free ports")

    def start(
        self, name: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None
    ) -> subprocess.Popen[str]:
        with (self.folder / f"{name}.log").open("a") as log:
            pipe = subprocess.PIPE
            child = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=log, env=env, encoding="utf-8"
            )
        self.children.append(child)
        return child

    def start_logged(
        self, name: str, command: Sequence[str | Path], env: Mapping[str, str]
    ) -> subprocess.Popen[str]:
        """For a program that logs on stdout too, and would fill a pipe that nobody reads."""
        with (self.folder / f"{name}.log").open("a") as log:
            child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env, text=True
            )
        self.children.append(child)
        return child

    def wait_for(self, name: str, child: subprocess.Popen[str], url: str) -> None:
        with httpx.Client(timeout=DEADLINE_SECONDS) as http:

            def answers() -> bool:
                if child.poll() is not None:
                    raise Exited(f"{name}:\n{self.log(name)[-2000:]}")
                try:
                    return http.get(url).is_success
                except httpx.TransportError:
                    return False

            eventually(f"{name} to start", answers, START_SECONDS)

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text()

    def close(self) -> None:
        for child in self.children:
            child.kill()
            child.wait()
