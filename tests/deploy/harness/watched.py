"""A mesh from the example configs, under load and with faults, that Prometheus watches.

dc-1, dc-2 and dc-3 are on one LAN, and only dc-3 is scraped directly. edge-1 and edge-2 are each
behind NAT. Once all have been scraped, dc-1 and edge-2 are killed.

On edge-1 the agent `hung` never answers, and `uneven` is far slower than on dc-2. The caller
`noisy` keeps asking past its limit, and another has a wrong token. dc-3's certificate ends today.
"""

import json
import secrets
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

from . import until
from .lab import Host, Lab
from .nodes import SECRETS, await_members, await_ready, certify, configure, example
from .prometheus import Prometheus

CORE, EDGE = ["dc-1", "dc-2", "dc-3"], ["edge-1", "edge-2"]
# dc-1 is the first address of the name that Prometheus asks, so that has to fail over.
KILLED = ["dc-1", "edge-2"]


def agent(name: str, *command: str, deadline: str = "10s") -> str:
    return f"""
[[agents]]
name = "{name}"
kind = "command"
command = {json.dumps(command)}
deadline = "{deadline}"
"""


OUTSIDE = """
[[agents]]
name = "outside"
kind = "a2a"
card_url = "http://127.0.0.1:18800/agents/shout/"
"""
NOISY_TOKEN = secrets.token_hex(32)
NOISY = f"""
[[callers]]
name = "noisy"
token = "{NOISY_TOKEN}"
max_requests_per_minute = 6
"""
WEBHOOKS = '[outbound]\nwebhooks = ["127.0.0.1"]\n'
IMPATIENT = '[tasks]\nsilent_after = "5s"\n'
EXTRA = {
    "dc-2": [agent("flaky", "/etc/unstartable"), agent("uneven", "cat"), NOISY, WEBHOOKS],
    "dc-3": [agent("flaky", "cat")],
    "edge-1": [
        agent("broken", "/etc/unstartable"),
        agent("hung", "sleep", "1800", deadline="30m"),
        agent("uneven", "sleep", "3"),
        OUTSIDE,
        # An invited node polls for outside agents only.
        "\n[discovery]\nmdns = true\n",
    ],
}
# A second job, of an operator who scrapes no box and whose list of targets never changes.
CORES_ONLY = """
  - job_name: a2a-mesh-cores-only
    authorization: *token
    static_configs:
""" + "".join(
    f"      - {{ targets: ['{name}:18802'], labels: {{ instance: {name}, role: core }} }}\n"
    for name in CORE
)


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
            config = example("core" if name in CORE else "edge")
            config += "".join(EXTRA.get(name, [])) + IMPATIENT
            if name == "dc-3":
                certify(host, name, days=1)
                config = config.replace("#tls =", "tls =")
                config = config.replace(
                    '#public_address = "dc-1.example.com', 'public_address = "dc-3'
                )
            if name in EDGE:
                invite = self.hosts["dc-2"].run("a2a-mesh", "invite", "--name", name, "--agents=*")
                host.environment["A2A_MESH_JOIN"] = invite
            configure(host, config)
            processes[name] = host.start("a2a-mesh", "run")
            await_ready(host)
        for name, host in self.hosts.items():
            await_members(host, set(self.hosts) if name in CORE else {*CORE, name})

        self.prometheus = Prometheus(
            lab.host("prometheus"), SECRETS["metrics.token"], hurried=True, jobs=CORES_ONLY
        )
        url = "http://127.0.0.1:18800/agents/echo/a2a/rest/tasks?pageSize=1&n=[1-100000]"
        for token in [NOISY_TOKEN, "wrong"]:
            self.hosts["dc-2"].start(
                "curl", "-s", "-o/dev/null", "--rate", "2/s", "--oauth2-bearer", token, url
            )
        self.stopped = threading.Event()
        self.load = lab.cleanup.enter_context(ThreadPoolExecutor()).submit(self._drive)
        lab.cleanup.callback(self.stopped.set)
        # A node that is killed leaves its programs running. The dead nodes make the exit code 1.
        cancel = ["a2a-mesh", "tasks", "--agent=hung", "--cancel"]
        lab.cleanup.callback(self.hosts["dc-2"].run, *cancel, fails=True)
        everyone = dict.fromkeys(self.hosts, 1)
        until("a scrape of every node", lambda: self.up() == everyone)
        for name in KILLED:
            processes[name].kill()

    def _drive(self) -> None:
        home, edge = self.hosts["dc-2"], self.hosts["edge-1"]
        # Nothing listens there, so the outbox fills.
        send(home, "echo", taskPushNotificationConfig={"url": "http://127.0.0.1:9/"})
        send(home, "hung")
        while not self.stopped.wait(1):
            for name in ["echo", "shout", "flaky", "broken", "uneven"]:
                send(home, name)
            for name in ["echo", "uneven"]:
                send(edge, name)

    def up(self) -> dict[str, float]:
        return self.prometheus.by("instance", 'up{job="a2a-mesh"}')

    def metrics(self, name: str) -> str:
        url = "http://127.0.0.1:18802/metrics"
        return self.hosts[name].curl(url, token=SECRETS["metrics.token"]) + "\n"


def send(host: Host, name: str, **configuration: object) -> None:
    message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": "hello"}]}
    body = {"message": message, "configuration": {"returnImmediately": True, **configuration}}
    url = f"http://127.0.0.1:18800/agents/{name}/a2a/rest/message:send"
    host.curl(url, "--json", json.dumps(body), token=SECRETS["app.token"])
