"""A turn that halts in the middle, at a point that is the same in every run."""

import json
from collections.abc import Iterator

from harness import Json

from . import CALL_SECONDS
from .model import Call, Say, Script

HALTING = (Call("weather", {"city": "Oslo"}), Say(("It ", "is ", "sunny"), held=True))
# The last thing that a server says before the model halts. ADK does not stream the model's words,
# and Mastra stays a word behind.
LAST_SAID = {"adk": "Sunny in Oslo", "mastra": "It ", "mastra_1": "It "}


def until_held(stream: Iterator[Json], script: Script, server: str) -> list[Json]:
    """The events of `HALTING` up to its halt."""
    events = []
    for event in stream:
        events.append(event)
        if f'{LAST_SAID.get(server, "is ")}"' in json.dumps(event):
            assert script.holding.wait(CALL_SECONDS)
            return events
    raise AssertionError(f"the stream ended early: {events}")
