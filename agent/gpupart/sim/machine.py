"""A simulated machine, as the Machine that production code is given."""

import time
from functools import partial

from gpupart.hardware.machine import Machine
from gpupart.sim import amdsmi, nvml
from gpupart.sim.commands import SimCommands
from gpupart.sim.files import SimFiles
from gpupart.sim.store import Store


class PollingClock:
    def now(self) -> float:
        return time.monotonic()

    def wait_for_devices(self, seconds: float) -> None:
        time.sleep(max(0.0, min(seconds, 0.05)))


def simulated_machine(store: Store) -> Machine:
    store.read()
    return Machine(
        SimFiles(store),
        SimCommands(store),
        PollingClock(),
        partial(nvml.bind, store),
        partial(amdsmi.bind, store),
        simulated=True,
    )
