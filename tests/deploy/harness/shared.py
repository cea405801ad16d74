"""Core nodes that share a database and that Prometheus watches, of which two are then removed.

dc-2 is stopped. dc-3 is killed while it has a task, just after it refused a bad config.
"""

import re
import signal

from . import until
from .lab import Host, Lab
from .nodes import SECRETS, await_members, await_ready, configure, example
from .postgres import Postgres
from .prometheus import Prometheus
from .watched import send

SLOW = """
[[agents]]
name = "slow"
kind = "command"
command = ["sleep", "20"]
"""


def metrics(host: Host) -> str:
    return host.curl("http://127.0.0.1:18802/metrics", token=SECRETS["metrics.token"]) + "\n"


def slow_turns(host: Host) -> int:
    counts = re.findall(r'^a2a_mesh_turns_total{agent="slow"} (\d+)', metrics(host), re.M)
    return sum(map(int, counts))


def give_a_task(host: Host, other: Host) -> None:
    """A node may pass a task on to the `other`, and then has none to be taken over."""

    def attempt() -> bool:
        before = slow_turns(other)
        send(host, "slow")
        until("the turn", lambda: slow_turns(host) > 0 or slow_turns(other) > before)
        return slow_turns(host) > 0

    until(f"a task at {host.name}", attempt)


class Shared:
    def __init__(self, lab: Lab) -> None:
        store = f'[store]\nurl = "{Postgres(lab, "postgres").url}"\n'
        self.stays = lab.host("dc-1", "a2a-mesh-core")
        stopped, killed = lab.host("dc-2"), lab.host("dc-3")
        processes = {}
        for host in [killed, stopped, self.stays]:
            configure(host, example("core") + SLOW + store)
            processes[host] = host.start("a2a-mesh", "run")
            await_ready(host)
        names = {host.name for host in processes}
        await_members(self.stays, names)
        # A rate needs a commit before the first scrape, and another after it.
        send(self.stays, "echo")

        self.prometheus = prometheus = Prometheus(lab.host("prometheus"), SECRETS["metrics.token"])
        leases = dict.fromkeys(names, 3)
        until("a scrape of each", lambda: prometheus.by("instance", "a2a_mesh_leases") == leases)
        send(self.stays, "echo")
        configure(killed, "[node")
        processes[killed].send_signal(signal.SIGHUP)
        until("an alert about dc-3", lambda: prometheus.alerts("A2AMeshReloadFailed", "firing"))
        processes[stopped].terminate()
        assert processes[stopped].wait(60) == 0
        give_a_task(killed, self.stays)
        processes[killed].kill()

    def metrics(self) -> str:
        return metrics(self.stays)
