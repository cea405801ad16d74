"""A real API server and etcd on a host's loopback. With no controller or kubelet, no pod runs."""

import json
import secrets
from typing import Any

from . import until
from .chart import CHART
from .lab import Lab

SERVER = "https://127.0.0.1:6443"
AUTHORITY = "/var/lib/a2a-mesh/certificates/apiserver.crt"


class Kubernetes:
    def __init__(self, lab: Lab) -> None:
        self.host = host = lab.host("kubernetes")
        self.token = secrets.token_hex(16)
        cluster = {"server": SERVER, "certificate-authority": AUTHORITY}
        config = {
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self.token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
            "current-context": "lab",
        }
        host.write("/etc/kubeconfig", json.dumps(config))
        host.write("/etc/tokens.csv", f"{self.token},admin,admin,system:masters\n")
        host.environment |= {"KUBECONFIG": "/etc/kubeconfig", "HOME": "/var/lib/a2a-mesh"}
        host.run("openssl", "genrsa", "-out", "accounts.key", "2048")
        host.start("etcd", "--unsafe-no-fsync")
        host.start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            f"--advertise-address={host.address}",
            "--cert-dir=certificates",
            "--token-auth-file=/etc/tokens.csv",
            "--service-cluster-ip-range=10.96.0.0/16",
            f"--service-account-issuer={SERVER}",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            # No controller makes the accounts that this looks for.
            "--disable-admission-plugins=ServiceAccount",
        )
        until("the API server", lambda: self._curl("/readyz"))

    def _curl(self, path: str, *options: str) -> str:
        return self.host.curl(SERVER + path, "--cacert", AUTHORITY, *options, token=self.token)

    def get(self, path: str) -> Any:
        return json.loads(self._curl(path))

    def send(self, method: str, path: str, body: object) -> Any:
        kind = "merge-patch+json" if method == "PATCH" else "json"
        options = ["-X", method, "-H", f"Content-Type: application/{kind}", "-d", json.dumps(body)]
        return json.loads(self._curl(path, *options))


class Release:
    """The chart in a namespace of its own, which admits only restricted pods."""

    def __init__(self, cluster: Kubernetes, helm: str) -> None:
        self.cluster, self.helm, self.namespace = cluster, helm, f"agents-{secrets.token_hex(4)}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        metadata = {"name": self.namespace, "labels": labels}
        cluster.send("POST", "/api/v1/namespaces", {"metadata": metadata})

    def apply(self, verb: str, values: object, *flags: str, fails: bool = False) -> str:
        command = [self.helm, verb, "a2a-mesh", str(CHART), "-n", self.namespace, "--values=-"]
        return self.cluster.host.run(*command, *flags, input=json.dumps(values), fails=fails)

    def uninstall(self) -> None:
        self.cluster.host.run(self.helm, "uninstall", "a2a-mesh", "-n", self.namespace)

    def path(self, kind: str) -> str:
        group = {"statefulsets": "apis/apps", "deployments": "apis/apps"}.get(kind, "api")
        return f"/{group}/v1/namespaces/{self.namespace}/{kind}"

    def get(self, kind: str) -> Any:
        """The release's object of this kind, or None."""
        found = self.cluster.get(f"{self.path(kind)}?fieldSelector=metadata.name=a2a-mesh")
        return next(iter(found["items"]), None)
