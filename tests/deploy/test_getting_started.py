"""The manual's first page, typed as it is written."""

import re
import sys

from harness import REPOSITORY, until

PAGE = (REPOSITORY / "docs/getting-started.md").read_text()


def test_five_commands_lead_from_a_model_to_a_chat_on_another_machine(lab):
    desk, laptop = lab.host("desk"), lab.host_behind_nat("laptop")
    del desk.environment["A2A_MESH_CONFIG"], laptop.environment["A2A_MESH_CONFIG"]
    steps = PAGE[PAGE.index("## Chat with your model") : PAGE.index("## Serve an agent")]
    config, *commands = re.findall(r"^```\w+\n(.*?)^```", steps, re.M | re.S)
    secret, run, invite, join, chat = "".join(commands).splitlines()
    desk.start(sys.executable, REPOSITORY / "tests/deploy/harness/model.py")
    desk.write(f"/var/lib/a2a-mesh/{config.split()[1]}", config)
    desk.sh(secret)
    desk.start("sh", "-c", f"exec {run}")
    token = until("an invite", lambda: desk.sh(invite))
    laptop.start("sh", "-c", f"exec {join.replace('INVITE', token)}")
    until("the model", lambda: laptop.sh("a2a-mesh card model"))

    terminal = laptop.terminal(chat)
    up, left, end = "\x1b[A", "\x1b[D", "\x04"
    for keys, answer in [(f"hllo{left * 3}e", "1 is [hello]"), (f"{up}!", "3 is [hello!]")]:
        terminal.shows("> ")
        terminal.type(keys + "\r")
        terminal.shows(f"message {answer}")
    terminal.shows("> ")
    terminal.type("typed\rahead\r")
    terminal.shows("message 7 is [ahead]")
    terminal.shows("> ")
    terminal.type(end)
    terminal.shows("go on with --context")
    assert terminal.process.wait(60) == 0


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
