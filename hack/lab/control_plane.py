"""etcd and kube-apiserver on loopback, with the Node authorizer and NodeRestriction."""

import base64
import json
import ssl
import subprocess
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

from lab import cgroups, installed, wait_until

SERVER = "https://127.0.0.1:6443"


class ControlPlane:
    def __init__(self, folder: Path) -> None:
        cgroups()
        self._folder = folder
        self._processes: list[subprocess.Popen[bytes]] = []

    def start(self) -> None:
        # Without a key usage extension, as some real clusters' CAs are, and as Python 3.13 refuses by default.
        self._openssl("req -x509 -newkey rsa:2048 -nodes -subj /CN=lab -keyout ca.key -out ca.crt")
        self._openssl("genrsa -out sa.key 2048")
        self._issue("api", "/CN=api", "-addext subjectAltName=IP:127.0.0.1")
        self._issue("admin", "/O=system:masters/CN=admin")
        self._tls = ssl.create_default_context(cafile=self._folder / "ca.crt")
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._tls.load_cert_chain(self._folder / "admin.crt", self._folder / "admin.key")
        self._spawn("etcd", "--data-dir=etcd")
        self._spawn(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=127.0.0.1 "
            "--endpoint-reconciler-type=none --tls-cert-file=api.crt --tls-private-key-file=api.key "
            "--client-ca-file=ca.crt --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction "
            f"--service-account-issuer={SERVER} --service-account-key-file=sa.key "
            "--service-account-signing-key-file=sa.key --service-cluster-ip-range=10.96.0.0/24",
        )
        wait_until(self._is_ready, "kube-apiserver")

    def stop(self) -> None:
        for process in reversed(self._processes):
            process.kill()
            process.wait()

    def kubelet_config(self, node: str, server: str = SERVER) -> str:
        """The credential that a kubelet has, and no more."""
        self._issue(node, f"/O=system:nodes/CN=system:node:{node}")

        def data(name: str) -> str:
            return base64.b64encode((self._folder / name).read_bytes()).decode()

        user = {"client-certificate-data": data(f"{node}.crt"), "client-key-data": data(f"{node}.key")}
        return json.dumps(
            {
                "clusters": [
                    {"name": "lab", "cluster": {"server": server, "certificate-authority-data": data("ca.crt")}}
                ],
                "users": [{"name": "kubelet", "user": user}],
                "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "kubelet"}}],
                "current-context": "lab",
            }
        )

    def call(self, method: str, path: str, body: Any = None) -> Any:
        """As an administrator."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(SERVER + path, data, {"Content-Type": kind}, method=method)
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self._tls)
        )
        with opener.open(request, timeout=30) as response:
            text = response.read()
        return json.loads(text) if text.startswith(b"{") else text

    def _is_ready(self) -> bool:
        if any(process.poll() is not None for process in self._processes):
            raise RuntimeError("".join(log.read_text()[-2000:] for log in self._folder.glob("*.log")))
        try:
            return bool(self.call("GET", "/readyz"))
        except (urllib.error.URLError, OSError):
            return False

    def _spawn(self, program: str, options: str) -> None:
        with (self._folder / f"{program}.log").open("wb") as log:
            command = [str(installed(f"tools/bin/{program}")), *options.split()]
            self._processes.append(subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log, env={}))

    def _issue(self, name: str, subject: str, more: str = "") -> None:
        self._openssl(
            f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -CA ca.crt -CAkey ca.key -subj {subject} "
            f"-addext basicConstraints=CA:FALSE -keyout {name}.key -out {name}.crt {more}"
        )

    def _openssl(self, arguments: str) -> None:
        subprocess.run(["openssl", *arguments.split()], cwd=self._folder, check=True, capture_output=True)
