"""/healthz, /readyz and /metrics."""

import socket
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, get_args

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, ProcessCollector, generate_latest

from gpupart.cluster.agent.decision import Decision, Facts
from gpupart.cluster.node import UNDO, Node
from gpupart.model.errors import BadInput
from gpupart.model.standing import NodeState, Standing


class Monitor:
    def __init__(self) -> None:
        self.is_ready: Callable[[], bool] = lambda: False
        self._deadline = float("inf")
        registry = self._registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"gpupart_{name}", text, labels, registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"gpupart_{name}", text, labels, registry=registry)

        self._state = gauge("state", "1 for the state that the node is in.", "state")
        self._info = gauge("profile_info", "The wanted and the applied profile.", "wanted", "applied")
        self._holding = gauge("node_held", "1 while gpupart has the node cordoned or tainted.")
        self._drifted = gauge("drifted", "1 while the GPUs have drifted and mending that would evict pods.")
        self._outdated = gauge("outdated", "1 while the profile has been edited since it was applied.")
        self._rejected = gauge("rejected_pods", "GPU pods that kubelet failed with UnexpectedAdmissionError.")
        self.surveyed = gauge("last_survey_timestamp_seconds", "When the agent last asked its host about the GPUs.")
        self.changes = counter("changes", "Runs of the engine, by how they ended.", "outcome")
        self.evictions = counter("evictions", "Pods evicted, GPU clients included.")
        self.api_errors = counter("api_errors", "Calls and watches that the API server failed.")

    def expect_back_within(self, seconds: float) -> None:
        """/healthz fails only if the loop is stuck. A restart would mend neither a driver nor an API server."""
        self._deadline = time.monotonic() + seconds

    def show(self, facts: Facts, decision: Decision, standing: Standing, node: Node) -> None:
        for state in get_args(NodeState):
            self._state.labels(state).set(state == decision.state)
        self._info.clear()
        self._info.labels(*(each.name if each else "" for each in (standing.wanted, standing.held))).set(1)
        self._holding.set(not {"cordon", "taint"}.isdisjoint(node.document(UNDO)))
        self._drifted.set(decision.is_drifted)
        self._outdated.set(bool(facts.survey.latest_hash))
        self._rejected.set(sum(pod.is_rejected for pod in facts.pods))

    def answer(self, path: str) -> tuple[int, str, bytes]:
        if path == "/metrics":
            return 200, CONTENT_TYPE_LATEST, generate_latest(self._registry)
        checks = {"/healthz": time.monotonic() < self._deadline, "/readyz": self.is_ready()}
        status, text = (404, b"not found") if path not in checks else (200, b"ok") if checks[path] else (503, b"not ok")
        return status, "text/plain", text + b"\n"

    def serve(self, port: int) -> None:
        monitor = self

        class Handler(BaseHTTPRequestHandler):
            timeout = 10

            def do_GET(self) -> None:
                status, kind, body = monitor.answer(self.path.partition("?")[0])
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: Any) -> None:
                """Probes would fill the log."""

        class Server(ThreadingHTTPServer):
            def handle_error(self, *_: Any) -> None:
                """A client that hangs up is no news."""

        server = Server(("", port), Handler, bind_and_activate=False)
        server.socket.close()
        try:
            both = socket.has_dualstack_ipv6()  # a pod's address may be of either family
            family = socket.AF_INET6 if both else socket.AF_INET
            server.socket = socket.create_server(("", port), family=family, dualstack_ipv6=both)
        except OSError as error:
            raise BadInput(f"cannot listen on port {port}: {error.strerror}. Choose another with --port.") from None
        threading.Thread(target=server.serve_forever, daemon=True).start()
