"""The code in docs/frameworks.md is the code that the other tests run."""

import re
from pathlib import Path
from textwrap import dedent

import pytest

from rig.mesh import AGENT_ENTRY
from rig.servers import CARD, TUNED

HERE = Path(__file__).parent
PAGE = (HERE / "../../docs/frameworks.md").read_text()
BLOCKS = re.findall(r"^([^\n]*)\n\n```(\w*)\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
# The line before a snippet links to its source.
SOURCE = re.compile(r"\(\.\./tests/frameworks/(\S+)\):$")
SNIPPETS = [(intro, code) for intro, language, code in BLOCKS if language not in ("sh", "toml")]


def source_of(intro):
    link = SOURCE.search(intro)
    assert link, f"no link to the snippet's source at the end of {intro!r}"
    return link[1]


@pytest.mark.parametrize(("intro", "code"), SNIPPETS, ids=range(len(SNIPPETS)))
def test_each_paragraph_of_a_snippet_is_a_run_of_lines_in_its_source(intro, code):
    source = (HERE / source_of(intro)).read_text().splitlines()
    for paragraph in code.strip().split("\n\n"):
        length = paragraph.count("\n") + 1
        runs = [dedent("\n".join(source[it : it + length])) for it in range(len(source))]
        assert paragraph in runs


def test_each_server_and_client_has_a_snippet():
    assert len(BLOCKS) * 2 == PAGE.count("```")
    scripts = [*HERE.glob("servers/*_server.*"), *HERE.glob("clients/*_client.*")]
    shown = {source_of(intro) for intro, _ in SNIPPETS}
    assert shown >= {str(it.relative_to(HERE)) for it in scripts}


def test_the_settings_are_those_of_the_tested_nodes():
    [entry] = [code for _, language, code in BLOCKS if language == "toml"]
    tested = AGENT_ENTRY.format(name="assistant", card_url="http://127.0.0.1:9000/" + CARD)
    assert entry.strip() == tested.strip()
    for line in TUNED.values():
        assert f"`{line}`" in PAGE
