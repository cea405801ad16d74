"""Nodes on the lab's hosts."""

import json
import secrets

from . import DEPLOY, until
from .lab import Host

SECRETS = {
    name: secrets.token_hex(32)
    for name in ["mesh.secret", "admin.token", "metrics.token", "app.token"]
}


def example(name: str) -> str:
    return (DEPLOY / f"config/{name}.toml").read_text()


def configure(host: Host, config: str) -> None:
    """Installs `config`, and those secrets that it names."""
    host.write("/etc/a2a-mesh/a2a-mesh.toml", config)
    for name, secret in SECRETS.items():
        if name in config:
            host.write(f"/etc/a2a-mesh/{name}", secret)


def certify(host: Host, name: str, days: int = 30) -> None:
    """Gives the host a certificate for `name`, which it also trusts."""
    folder = host.path("/etc/a2a-mesh")
    folder.mkdir(exist_ok=True)
    host.sh(f"""cd '{folder}'; openssl req -x509 -nodes -newkey rsa:2048 -subj /CN={name} \
        -addext subjectAltName=DNS:{name} -addext basicConstraints=CA:FALSE \
        -days {days} -keyout key.pem -out cert.pem""")
    host.environment["SSL_CERT_FILE"] = "/etc/a2a-mesh/cert.pem"


def await_ready(host: Host) -> None:
    until(f"{host.name} to be ready", lambda: host.curl("http://127.0.0.1:18802/readyz"))


def await_members(host: Host, names: set[str]) -> None:
    def members() -> set[str]:
        nodes = json.loads(host.run("a2a-mesh", "nodes", "--json"))
        return {node["name"] for node in nodes if node["state"] in ("self", "alive")}

    until(f"{host.name} to see {names}", lambda: members() == names)
