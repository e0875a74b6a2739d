"""A device plugin for the simulated GPUs. Like the vendors', it lists them once, when it starts."""

import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

import grpc

from gpupart.sim.store import Store
from lab.devices import listed

FOLDER = Path("/var/lib/kubelet/device-plugins")
messages, services = import_module("deviceplugin_pb2"), import_module("deviceplugin_pb2_grpc")
stopping = threading.Event()


class Plugin:
    def __init__(self, ids: list[str]) -> None:
        self._ids = ids

    def GetDevicePluginOptions(self, *_: Any) -> Any:
        return messages.Nothing()

    def ListAndWatch(self, *_: Any) -> Iterator[Any]:
        yield messages.Devices(devices=[{"id": each, "health": "Healthy"} for each in self._ids])
        stopping.wait()

    def Allocate(self, request: Any, _: Any) -> Any:
        return messages.Grants(containers=[{"variables": {"GPUS": ",".join(each.ids)}} for each in request.containers])


def serve(resource: str, ids: list[str]) -> Any:
    endpoint, server = resource.replace("/", "_") + ".sock", grpc.server(ThreadPoolExecutor(4))
    services.add_DevicePluginServicer_to_server(Plugin(ids), server)
    server.add_insecure_port(f"unix:{FOLDER / endpoint}")
    server.start()
    with grpc.insecure_channel(f"unix:{FOLDER}/kubelet.sock") as channel:
        plugin = messages.Plugin(version="v1beta1", endpoint=endpoint, resource=resource)
        services.RegistrationStub(channel).Register(plugin, wait_for_ready=True)
    return server


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    found: dict[str, list[str]] = {}
    for device in listed(Store(Path("/sim")).read(), sys.argv[1]):
        found.setdefault(device.resource, []).append(device.id)
    servers = [serve(resource, ids) for resource, ids in found.items()]
    while not stopping.wait(0.5):
        pass
    for server in servers:
        server.stop(0).wait()


if __name__ == "__main__":
    main()
