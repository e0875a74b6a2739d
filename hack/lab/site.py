"""One node of a cluster, with a namespace and a release of the chart to itself."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gpupart.sim.store import Store
from lab import REPO, wait_until
from lab.container import Image
from lab.control_plane import ControlPlane
from lab.guest import Guest
from lab.kubelet import Json, Kubelet, ask

CHART = str(REPO / "daemonset/chart")
PORT = 9412
#: All that the vendors' plugins and driver pods tolerate.
VENDOR_TOLERATIONS = [
    {"key": "CriticalAddonsOnly", "operator": "Exists"},
    {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"},
]


class Site:
    def __init__(self, plane: ControlPlane, image: Image, guest: Guest, gpus: Store, name: str) -> None:
        """`name` is the Node's, the namespace's and the release's. The Node has to exist."""
        self.plane, self.name = plane, name
        self.user = f"system:serviceaccount:{name}:{name}-gpupart-agent"
        self.kubelet = Kubelet(plane, name, guest, gpus, image)
        self._here = {"kubernetes.io/hostname": name}
        plane.call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        self.patch({"metadata": {"labels": self._here | {"kubernetes.io/os": "linux"}}})

    def get(self) -> Json:
        return dict(self.plane.call("GET", f"/api/v1/nodes/{self.name}"))

    def patch(self, body: Json) -> None:
        self.plane.call("PATCH", f"/api/v1/nodes/{self.name}?fieldManager=kubectl", body)

    def set_labels(self, labels: dict[str, str | None]) -> None:
        self.patch({"metadata": {"labels": labels}})

    def status(self, node: Json | None = None) -> Json:
        annotations = (node or self.get())["metadata"].get("annotations", {})
        return dict(json.loads(annotations.get("gpupart.io/status", "{}")))

    def install(self, **values: Any) -> None:
        """Or upgrade."""
        values |= {"nodeSelector": self._here, "extraEnv": [{"name": "GPUPART_SIM", "value": "/sim"}]}
        self.plane.helm("upgrade", "--install", self.name, CHART, "--namespace", self.name, values=values)

    def wait(self, condition: Callable[[], object], what: str, seconds: float = 45) -> None:
        try:
            wait_until(lambda: self.kubelet.fault or condition(), what, seconds)
        except TimeoutError as error:
            status = {key: value for key, value in self.status().items() if key != "inventory"}
            raise TimeoutError(f"{error}\n{status}\n{self.kubelet.log.read_text()[-5000:]}") from None
        if self.kubelet.fault:
            raise RuntimeError(self.kubelet.fault)

    def reaches(self, state: str, profile: str | None = None, saying: str = "", seconds: float = 45) -> Json:
        """The agent's report, once it says this about this boot."""
        seen: Json = {}

        def is_there() -> bool:
            node = self.get()
            seen.update(self.status(node))
            now = ("agent", node["status"]["nodeInfo"]["bootID"], state, profile or seen.get("profile"))
            return tuple(map(seen.get, ("reporter", "boot_id", "state", "profile"))) == now and saying in seen["reason"]

        self.wait(is_there, f"{state} {profile or ''} {saying}", seconds)
        return seen

    def become(self, profile: str) -> Json:
        self.set_labels({"gpupart.io/profile": profile})
        return self.reaches("success", profile)

    def writes(self) -> list[Json]:
        return self.plane.writes_by(self.user)

    def is_agent_ready(self) -> bool:
        with suppress(OSError):
            return bool(ask(PORT, "/readyz"))
        return False

    def metrics(self) -> dict[str, float]:
        samples = (line.rpartition(" ") for line in ask(PORT, "/metrics").splitlines() if not line.startswith("#"))
        return {name: float(number) for name, _, number in samples}

    def settle(self) -> None:
        """Returns once the agent has made a whole survey from now on, and acted on it."""
        ends: set[float] = set()

        def has_settled() -> bool:
            ends.add(self.metrics()["gpupart_last_survey_timestamp_seconds"])
            return len(ends) > 3

        self.wait(has_settled, "three surveys")

    def pods(self, app: str) -> list[Json]:
        return list(self.plane.call("GET", f"/api/v1/namespaces/{self.name}/pods?labelSelector=app={app}")["items"])

    def ready(self, app: str) -> list[str]:
        """The names of its pods that are."""
        return [
            pod["metadata"]["name"]
            for pod in self.pods(app)
            if "deletionTimestamp" not in pod["metadata"]
            and any((each["type"], each["status"]) == ("Ready", "True") for each in pod["status"].get("conditions", ()))
        ]

    def create(self, group: str, plural: str, name: str, labels: Json | None = None, **body: Any) -> None:
        metadata = {"name": name, "labels": labels or {"app": name}}
        self.plane.call("POST", f"{group}/namespaces/{self.name}/{plural}", {"metadata": metadata, **body})

    def run(self, kind: str, name: str, image: str, *args: str, gpu: str = "", waits: bool = True, **spec: Any) -> None:
        """`kind` is `pods`, `deployments` or `daemonsets`."""
        container = {"name": "main", "image": image, "args": args, "resources": {"limits": {gpu: "1"} if gpu else {}}}
        spec = {"tolerations": VENDOR_TOLERATIONS, **spec, "containers": [container]}
        spec["nodeSelector"] = self._here | spec.get("nodeSelector", {})
        accounts = f"/api/v1/namespaces/{self.name}/serviceaccounts?fieldSelector=metadata.name=default"
        self.wait(lambda: self.plane.call("GET", accounts)["items"], "the namespace's service account")
        if kind == "pods":
            self.create("/api/v1", kind, name, spec=spec)
        else:
            template = {"metadata": {"labels": {"app": name}}, "spec": spec}
            self.create(
                "/apis/apps/v1", kind, name, spec={"selector": {"matchLabels": {"app": name}}, "template": template}
            )
        if waits:
            self.wait(lambda: self.ready(name), f"{name} to be ready")

    def close(self) -> None:
        self.kubelet.stop()
        self.plane.call("DELETE", f"/api/v1/nodes/{self.name}")
