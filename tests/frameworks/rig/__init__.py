"""What the tests start and talk to, on top of the interop suite's `harness`."""

from pathlib import Path

from harness import setting

# A framework's first call imports much, perhaps on a busy machine.
CALL_SECONDS = 60


def program(environment: str, name: str) -> Path:
    """A program that `run` has installed for a framework, or from `conda`."""
    return setting("FRAMEWORKS_PEERS") / environment / "bin" / name


def script(folder: str, framework: str) -> list[str | Path]:
    """The command that runs a framework's script in `servers` or `clients`."""
    stem = setting("FRAMEWORKS_SCRIPTS") / folder / f"{framework}_{folder.removesuffix('s')}"
    if framework == "mastra":
        return [program("conda", "node"), stem.with_suffix(".mjs")]
    return [program(framework, "python"), stem.with_suffix(".py")]
