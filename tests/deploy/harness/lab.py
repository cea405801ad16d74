"""Machines made of namespaces. Nothing touches the real network, /etc or /var."""

import itertools
import os
import pty
import select
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from . import BINARY, run

NUMBERS = itertools.count()

# `ip netns exec` has made the mounts private by the time that this runs.
ENTER = """
hostname "$1"
mount -t overlay -o "ro,lowerdir=$2/etc:/etc" overlay /etc
mount --bind "$3" /etc/hosts
mount --bind "$2/var/lib" /var/lib
cd /var/lib/a2a-mesh
shift 3
exec "$@"
"""


class Terminal:
    """A program that a person types at."""

    def __init__(self, keyboard: int, process: subprocess.Popen[bytes]) -> None:
        self.keyboard, self.process, self.unread = keyboard, process, b""

    def type(self, keys: str) -> None:
        os.write(self.keyboard, keys.encode())

    def shows(self, text: str) -> None:
        while text.encode() not in self.unread:
            assert select.select([self.keyboard], [], [], 60)[0], f"no {text!r} in {self.unread!r}"
            self.unread += os.read(self.keyboard, 4096)
        self.unread = self.unread.partition(text.encode())[2]


class Host:
    """Has its own network, host name and /var/lib. Files in `root`/etc are laid over /etc."""

    def __init__(self, lab: "Lab", name: str) -> None:
        self.lab, self.name, self.root = lab, name, lab.folder / name
        self.namespace = f"a2a-deploy-{os.getpid()}-{next(NUMBERS)}"
        self.address = ""
        self.environment = {
            "PATH": f"{lab.folder / 'bin'}:{os.environ['PATH']}",
            "A2A_MESH_CONFIG": "/etc/a2a-mesh/a2a-mesh.toml",
        }
        (self.root / "var/lib/a2a-mesh").mkdir(mode=0o700, parents=True)
        self.write("/etc/resolv.conf", "nameserver 127.0.0.1\n")
        self.write("/etc/hosts", "")
        run("ip", "netns", "add", self.namespace)
        lab.cleanup.callback(run, "ip", "netns", "delete", self.namespace)
        self.sh("ip link set lo up")

    def path(self, inside: str) -> Path:
        return self.root / inside.lstrip("/")

    def write(self, inside: str, text: str) -> None:
        self.path(inside).parent.mkdir(parents=True, exist_ok=True)
        self.path(inside).write_text(text)

    def _enter(self) -> list[str | Path]:
        namespaces = ["ip", "netns", "exec", self.namespace, "unshare", "--uts"]
        return [*namespaces, "sh", "-ec", ENTER, "sh", self.name, self.root, self.lab.names]

    def run(self, *command: str | Path, **options: Any) -> str:
        name = f"{self.name}: {' '.join(map(str, command))}"
        return run(*self._enter(), *command, name=name, env=self.environment, **options).strip()

    def sh(self, script: str) -> str:
        return self.run("sh", "-ec", script)

    def curl(self, url: str, *options: str, token: str = "") -> str:
        bearer = ["--oauth2-bearer", token] if token else []
        return self.run("curl", "-sS", "--fail-with-body", "-m", "30", *bearer, *options, url)

    def start(self, *command: str | Path) -> subprocess.Popen[bytes]:
        with (self.lab.folder / f"{self.name}.log").open("a") as log:
            process = subprocess.Popen(
                [*self._enter(), *command],
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.lab.cleanup.callback(process.wait)
        self.lab.cleanup.callback(process.kill)
        return process

    def terminal(self, command: str) -> "Terminal":
        keyboard, screen = pty.openpty()
        self.lab.cleanup.callback(os.close, keyboard)
        process = subprocess.Popen(
            [*self._enter(), "setsid", "--ctty", "sh", "-c", f"exec {command}"],
            env={**self.environment, "TERM": "xterm"},
            stdin=screen,
            stdout=screen,
            stderr=screen,
        )
        self.lab.cleanup.callback(os.close, screen)
        self.lab.cleanup.callback(process.wait)
        self.lab.cleanup.callback(process.kill)
        return Terminal(keyboard, process)

    def balance(self, port: int, hosts: list["Host"]) -> None:
        """Passes each new TCP or UDP flow to the next of `hosts`, as a LoadBalancer does."""
        choices = ", ".join(f"{number}: {host.address}" for number, host in enumerate(hosts))
        choice = f"numgen inc mod {len(hosts)} map {{ {choices} }}"
        self.sh(f"""echo 1 >/proc/sys/net/ipv4/ip_forward
            nft 'add table ip balancer; flush table ip balancer
                add chain ip balancer in {{ type nat hook prerouting priority -100; }}
                add rule ip balancer in meta l4proto {{ tcp, udp }} th dport {port} dnat to {choice}
                add chain ip balancer out {{ type nat hook postrouting priority 100; }}
                add rule ip balancer out masquerade'""")

    def reach_only(self, other: "Host") -> None:
        """For a host behind NAT. What it sends to any other is lost without a word."""
        self.sh(f"""ip route add {other.address} via 192.168.1.1
            ip neighbour add 192.168.1.254 lladdr 02:00:00:00:00:01 dev eth0
            ip route replace default via 192.168.1.254""")


class Lab:
    """One switch, and the names that every host resolves."""

    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self.folder, self.cleanup, self.names = folder, cleanup, folder / "hosts"
        self.addresses = (f"198.51.100.{number}" for number in range(1, 255))
        self.names.write_text("127.0.0.1 localhost\n")
        (folder / "bin").mkdir()
        (folder / "bin/a2a-mesh").symlink_to(BINARY)
        self.switch = Host(self, "switch")
        self.switch.sh("ip link add br0 type bridge mcast_snooping 0; ip link set br0 up")

    def host(self, name: str, *aliases: str) -> Host:
        host, address, port = Host(self, name), next(self.addresses), f"p{next(NUMBERS)}"
        host.sh(f"""ip link add eth0 type veth peer name {port} netns {self.switch.namespace}
            ip address add {address}/24 dev eth0; ip link set eth0 up""")
        host.address = address
        self.switch.sh(f"ip link set {port} master br0 up")
        with self.names.open("a") as names:
            print(address, name, *aliases, file=names)
        return host

    def host_behind_nat(self, name: str) -> Host:
        """Its router gives each destination another port, so no hole can be punched."""
        router, host = self.host(f"{name}-router"), Host(self, name)
        router.sh(f"""ip link add lan type veth peer name eth0 netns {host.namespace}
            ip address add 192.168.1.1/24 dev lan; ip link set lan up
            echo 1 >/proc/sys/net/ipv4/ip_forward
            nft 'add table ip router
                add chain ip router out {{ type nat hook postrouting priority 100; }}
                add rule ip router out oifname eth0 masquerade fully-random
                add chain ip router in {{ type filter hook input priority 0; }}
                add rule ip router in iifname eth0 ct state new drop'""")
        host.sh("""ip address add 192.168.1.2/24 dev eth0; ip link set eth0 up
            ip route add default via 192.168.1.1""")
        return host


@contextmanager
def open_lab(folder: Path) -> Iterator[Lab]:
    """The hosts' logs stay in `folder`."""
    with ExitStack() as cleanup:
        yield Lab(folder, cleanup)
