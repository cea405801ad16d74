"""A mesh from the example configs, under load and with faults, that Prometheus watches.

dc-1, dc-2 and dc-3 are on one LAN, and only dc-3 is scraped directly. edge-1 and edge-2 are each
behind NAT. Once all have been scraped, dc-1 and edge-2 are killed.
"""

import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

from . import until
from .lab import Host, Lab
from .nodes import SECRETS, await_members, await_ready, configure, example
from .prometheus import Prometheus

CORE, EDGE = ["dc-1", "dc-2", "dc-3"], ["edge-1", "edge-2"]
# dc-1 is the first address of the name that Prometheus asks, so that has to fail over.
KILLED = ["dc-1", "edge-2"]


def agent(name: str, program: str) -> str:
    return f"""
[[agents]]
name = "{name}"
kind = "command"
command = ["{program}"]
deadline = "10s"
"""


OUTSIDE = """
[[agents]]
name = "outside"
kind = "a2a"
card_url = "http://127.0.0.1:18800/agents/shout/"
"""
EXTRA = {
    "dc-2": agent("flaky", "/etc/unstartable") + '[outbound]\nwebhooks = ["127.0.0.1"]\n',
    "dc-3": agent("flaky", "cat"),
    "edge-1": agent("broken", "/etc/unstartable") + OUTSIDE,
}


class Watched:
    def __init__(self, lab: Lab) -> None:
        self.hosts = {name: lab.host(name, "a2a-mesh-core") for name in CORE}
        self.hosts |= {name: lab.host_behind_nat(name) for name in EDGE}
        # It looks available and cannot be started, so its turns fail over.
        for host in [self.hosts["dc-2"], self.hosts["edge-1"]]:
            host.write("/etc/unstartable", "#!/nonexistent\n")
            host.path("/etc/unstartable").chmod(0o755)

        processes = {}
        for name, host in self.hosts.items():
            config = example("core" if name in CORE else "edge") + EXTRA.get(name, "")
            if name == "dc-3":
                config = config.replace(
                    '#public_address = "dc-1.example.com', 'public_address = "dc-3'
                )
            if name in EDGE:
                invite = self.hosts["dc-2"].run("a2a-mesh", "invite", "--name", name, "--agents=*")
                host.environment["A2A_MESH_JOIN"] = invite
            configure(host, config)
            processes[name] = host.start("a2a-mesh", "run")
            await_ready(host)
        for host in self.hosts.values():
            await_members(host, set(self.hosts))

        self.prometheus = Prometheus(lab.host("prometheus"), SECRETS["metrics.token"])
        self.stopped = threading.Event()
        self.load = lab.cleanup.enter_context(ThreadPoolExecutor()).submit(self._drive)
        lab.cleanup.callback(self.stopped.set)
        everyone = dict.fromkeys(self.hosts, 1)
        until("a scrape of every node", lambda: self.prometheus.by("instance", "up") == everyone)
        for name in KILLED:
            processes[name].kill()

    def _drive(self) -> None:
        home, edge = self.hosts["dc-2"], self.hosts["edge-1"]
        # Nothing listens there, so the outbox fills.
        send(home, "echo", taskPushNotificationConfig={"url": "http://127.0.0.1:9/"})
        while not self.stopped.wait(1):
            for name in ["echo", "shout", "flaky", "broken"]:
                send(home, name)
            send(edge, "echo")

    def metrics(self, name: str) -> str:
        url = "http://127.0.0.1:18802/metrics"
        return self.hosts[name].curl(url, token=SECRETS["metrics.token"]) + "\n"


def send(host: Host, name: str, **configuration: object) -> None:
    message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": "hello"}]}
    body = {"message": message, "configuration": {"returnImmediately": True, **configuration}}
    url = f"http://127.0.0.1:18800/agents/{name}/a2a/rest/message:send"
    host.curl(url, "--json", json.dumps(body), token=SECRETS["app.token"])
