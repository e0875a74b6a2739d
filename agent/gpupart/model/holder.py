"""Whatever has a GPU in use."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from gpupart.model.inventory import Inventory, by_message

#: `workload` runs on the GPU, `open-file` has its device file open, and `driver` is a part of the vendor's
#: own stack that stays attached until it is stopped or unloaded.
Hold = Literal["workload", "open-file", "driver"]


@dataclass(frozen=True, kw_only=True)
class Place:
    """A GPU, or a MIG device on it."""

    gpu: str
    #: The first memory slice of the GPU instance, and the id of the compute instance, where known.
    start: int | None = None
    compute: int | None = None


@dataclass(frozen=True, kw_only=True)
class Holder(Place):
    hold: Hold
    #: A process's command, or a kernel module's name.
    command: str
    pid: int | None = None
    unit: str = ""
    pod: str = ""

    def __str__(self) -> str:
        if self.pid is None:
            return f"kernel module {self.command}"
        owner = f", pod {self.pod}" if self.pod else f", unit {self.unit}" if self.unit else ""
        return f"pid {self.pid} ({self.command}{owner})"


def in_use_by(inventory: Inventory, holders: Iterable[Holder]) -> list[str]:
    return by_message(
        (gpu, f"in use by {holder}. {remedy_for(holder, gpu.vendor)}")
        for holder in holders
        if (gpu := inventory.at(holder.gpu))
    )


def remedy_for(holder: Holder, vendor: str) -> str:
    if holder.pid is None:
        return f"Unload it with `modprobe -r {holder.command}`, and blacklist it to keep boots clear of it."
    if holder.pod:
        return "Evict the pod, or drain the node."
    if holder.unit.endswith(".service"):
        return f"Stop the unit, or list it under `{vendor}.services` in the settings."
    return "Stop the process."
