"""The API server, as raw JSON. The one module that imports `kubernetes`, whose typed models take a second to load."""

import json
import threading
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import quote

T = TypeVar("T")
Json = dict[str, Any]

FIELD_MANAGER = "gpupart"


class ApiError(Exception):
    """`status` is None if no answer came."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Api:
    def __init__(self, kubeconfig: str, budget: float) -> None:
        self._kubeconfig = kubeconfig
        #: The seconds that all further calls may take together.
        self.budget = budget

    def own_user(self) -> str:
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        answer = self._call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
        return str(answer.get("status", {}).get("userInfo", {}).get("username", ""))

    def node(self, name: str) -> Json:
        return self._call("GET", _node_path(name))

    def patch_node(self, name: str, patch: Json, subresource: str = "") -> Json:
        path = f"{_node_path(name)}{subresource and '/'}{subresource}?fieldManager={FIELD_MANAGER}"
        return self._call("PATCH", path, patch, "application/strategic-merge-patch+json")

    def _call(self, method: str, path: str, body: Json | None = None, kind: str = "application/json") -> Json:
        def call() -> Json:
            headers = {"Accept": "application/json", "Content-Type": kind}
            request = self._client.param_serialize(
                method, path, query_params=[], header_params=headers, body=body, auth_settings=["BearerToken"]
            )
            response = self._client.call_api(*request)
            data = response.read()
            if response.status >= 300:
                raise ApiError(f"the API server answered {response.status}: {_message(data)}", response.status)
            return dict(json.loads(data))

        return self._within_budget(call)

    @cached_property
    def _client(self) -> Any:
        from kubernetes import client, config

        configuration = client.Configuration()
        try:
            # Never persisted: the file is kubelet's.
            config.load_kube_config(self._kubeconfig, client_configuration=configuration, persist_config=False)
        except Exception as error:
            raise ApiError(f"{self._kubeconfig} is not usable ({type(error).__name__})") from None
        configuration.retries = False
        api = client.ApiClient(configuration)
        if configuration.verify_ssl:
            api.rest_client.pool_manager.connection_pool_kw["ssl_context"] = _tls_like_kubelets()
        return api

    def _within_budget(self, call: Callable[[], T]) -> T:
        """On a thread, because no socket timeout covers a name lookup, a credential plugin or a slow trickle."""
        outcome: list[T | Exception] = []

        def attempt() -> None:
            try:
                outcome.append(call())
            except Exception as error:
                outcome.append(error)

        started, thread = time.monotonic(), threading.Thread(target=attempt, daemon=True)
        if self.budget > 0:
            thread.start()
            thread.join(self.budget)
        self.budget -= time.monotonic() - started
        if not outcome:
            raise ApiError("the API server did not answer in time")
        if isinstance(outcome[0], ApiError):
            raise outcome[0]
        if isinstance(outcome[0], Exception):
            cause = " ".join(str(getattr(outcome[0], "reason", None) or outcome[0]).split())
            raise ApiError(f"the API server cannot be reached ({cause[:300]})")
        return outcome[0]


def _tls_like_kubelets() -> Any:
    """Verifies the chain and the name. Python 3.13 also demands extensions that many clusters' CAs lack."""
    import ssl

    from urllib3.util import create_urllib3_context

    context = create_urllib3_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _node_path(name: str) -> str:
    return f"/api/v1/nodes/{quote(name, safe='')}"


def _message(data: bytes) -> str:
    try:
        return str(json.loads(data)["message"])[:300]
    except (ValueError, KeyError, TypeError):
        return data[:300].decode(errors="replace").strip()
