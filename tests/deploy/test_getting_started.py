"""The manual's first page, typed as it is written."""

import re

from harness import REPOSITORY, until

PAGE = (REPOSITORY / "docs/getting-started.md").read_text()


def test_its_commands_work_and_print_what_it_shows(lab):
    host = lab.host("laptop")
    del host.environment["A2A_MESH_CONFIG"]
    steps = PAGE[PAGE.index("## Serve an agent") :]
    nodes = []
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", steps, re.M | re.S):
        if language == "toml":
            host.write(f"/var/lib/a2a-mesh/{block.split()[1]}", block)
        elif language == "console":
            command, output = block.removeprefix("$ ").strip().split("\n", 1)
            assert until(command, lambda command=command: host.sh(command)) == output
        else:
            for command in block.replace("\\\n", "").splitlines():
                if command.startswith("a2a-mesh run"):
                    nodes.append(host.start("sh", "-c", f"exec {command}"))
                else:
                    assert '"error"' not in host.sh(command)

    _, two = nodes
    two.terminate()
    assert two.wait(60) == 0
    task = host.sh("a2a-mesh send count 'one two' --non-blocking")
    host.start("a2a-mesh", "run", "--config", "two.toml")
    assert host.run("a2a-mesh", "status", task, "--wait") == "2"
    for command in re.findall(r"^\| `(a2a-mesh .*?)`", steps, re.M):
        host.sh(command)
