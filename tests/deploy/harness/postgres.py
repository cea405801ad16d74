"""Debian's PostgreSQL on a host of the lab, with a user that is no superuser."""

import secrets
import signal
from pathlib import Path

from . import until
from .lab import Lab

# The server refuses to run as root. With an IPC namespace its shared memory ends with it.
AS_NOBODY = [
    *["env", "--chdir=/var/lib/postgresql", "unshare", "--ipc"],
    *["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"],
]
SETTINGS = """
listen_addresses = '*'
unix_socket_directories = '/var/lib/postgresql'
dynamic_shared_memory_type = mmap
"""


class Postgres:
    """Has the user and database `mesh`. With `tls` it takes no connection without."""

    def __init__(self, lab: Lab, name: str, password: str = "", tls: bool = False) -> None:
        installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        assert installed, "install the package postgresql"
        self.programs, self.host = installed[-1].parent, lab.host(name)
        password = password or secrets.token_hex(16)
        self.url = f"postgres://mesh:{password}@{name}/mesh"
        self.host.sh("install -d -o nobody /var/lib/postgresql")
        self.host.run(*AS_NOBODY, self.programs / "initdb", "-N", "-EUTF8", "-Uadmin", "data")
        data = "/var/lib/postgresql/data"
        rule = f"{'hostssl' if tls else 'host'} mesh mesh all scram-sha-256"
        self.host.write(f"{data}/pg_hba.conf", f"local all admin trust\n{rule}\n")
        self.host.write(f"{data}/postgresql.conf", f"{SETTINGS}ssl = {tls}\n")
        if tls:
            self.host.sh(f"""cd {data}; new='openssl req -x509 -nodes -newkey rsa:2048'
                $new -subj /CN=authority -keyout ca.key -out ca.crt
                $new -subj /CN={name} -keyout server.key -out server.crt -CA ca.crt -CAkey ca.key \
                    -addext subjectAltName=DNS:{name} -addext basicConstraints=CA:FALSE
                chown nobody server.*""")
            self.authority = self.host.path(f"{data}/ca.crt").read_text()
        self.start()
        self.query(f"CREATE USER mesh PASSWORD '{password}'")
        self.query("CREATE DATABASE mesh OWNER mesh")

    def query(self, sql: str) -> str:
        login = ["--host=/var/lib/postgresql", "--username=admin", "--dbname=postgres"]
        return self.host.run(self.programs / "psql", *login, "-XAtc", sql)

    def start(self) -> None:
        self.server = self.host.start(*AS_NOBODY, self.programs / "postgres", "-D", "data")
        self.host.lab.cleanup.callback(self.stop)
        until("PostgreSQL", lambda: self.query("SELECT true"))

    def stop(self) -> None:
        """As in a crash, but with no process left behind."""
        self.server.send_signal(signal.SIGQUIT)
        self.server.wait()
