"""The parts of the cluster that an agent watches: its Node, that node's pods, and the profile ConfigMaps."""

from collections.abc import Callable
from typing import Any

from gpupart.cluster.agent.pods import Pod
from gpupart.cluster.api import Api, ApiError, Json, path_of
from gpupart.cluster.node import Node
from gpupart.cluster.watch import Watch
from gpupart.model.standing import ProfileText
from gpupart.profiles.library import SUFFIXES

PROFILES_LABEL = "gpupart.io/profiles"


class View:
    def __init__(self, api: Api, node_name: str, namespace: str, config_maps: tuple[str, ...]) -> None:
        def maps_in(namespace: str, **selector: str) -> Watch[list[ProfileText]]:
            return Watch(api, path_of("/api/v1/namespaces", namespace, "configmaps"), profile_texts, **selector)

        self._api, self._name = api, node_name
        self._nodes = Watch(api, "/api/v1/nodes", Node, fieldSelector=f"metadata.name={node_name}")
        self.pods = Watch(api, "/api/v1/pods", Pod.parse, fieldSelector=f"spec.nodeName={node_name}")
        named = (each.split("/") for each in config_maps)
        self._maps = [
            maps_in(namespace, labelSelector=PROFILES_LABEL),
            *(maps_in(place, fieldSelector=f"metadata.name={name}") for place, name in named),
        ]
        self._watches: list[Watch[Any]] = [self._nodes, self.pods, *self._maps]
        #: From an answer, which may be ahead of the watch.
        self._answered: Node | None = None

    def start(self, on_change: Callable[[], None], on_error: Callable[[ApiError], None]) -> None:
        for watch in self._watches:
            watch.start(on_change, on_error)

    @property
    def has_listed(self) -> bool:
        return all(watch.has_listed for watch in self._watches)

    @property
    def is_current(self) -> bool:
        return all(watch.is_current for watch in self._watches)

    @property
    def node(self) -> Node:
        watched = self._nodes.items
        if not watched:
            raise ApiError(f"there is no Node {self._name}", 404)
        if self._answered and _version(self._answered) > _version(watched[0]):
            return self._answered
        self._answered = None
        return watched[0]

    @property
    def texts(self) -> tuple[ProfileText, ...]:
        found = {text for watch in self._maps for texts in watch.items for text in texts}
        return tuple(sorted(found, key=lambda each: each.origin))

    def read_node(self) -> Node:
        self._answered = Node(self._api.node(self._name))
        return self._answered

    def patch_node(self, patch: Json, subresource: str = "") -> Node:
        self._answered = Node(self._api.patch_node(self._name, patch, subresource))
        return self._answered


def profile_texts(config_map: Json) -> list[ProfileText]:
    """The keys that are named like profile files; or all, if none is."""
    metadata, data = config_map["metadata"], config_map.get("data") or {}
    keys = [key for key in data if key.lower().endswith(SUFFIXES)] or data
    return [ProfileText(f"ConfigMap {metadata['namespace']}/{metadata['name']}, {key}", data[key]) for key in keys]


def _version(node: Node) -> int:
    text = node.raw["metadata"]["resourceVersion"]
    return int(text) if text.isdigit() else 0
