"""Whatever has a GPU in use."""

from dataclasses import dataclass
from typing import Literal

#: `workload` runs on the GPU, `open-file` has its device file open, and `driver` is a part of the vendor's
#: own stack that stays attached until it is stopped or unloaded.
Hold = Literal["workload", "open-file", "driver"]


@dataclass(frozen=True, kw_only=True)
class Holder:
    gpu: str
    hold: Hold
    #: A process's command, or a kernel module's name.
    command: str
    pid: int | None = None
    unit: str = ""
    pod: str = ""
    #: The first memory slice of the GPU instance in use, and the id of the compute instance, where known.
    start: int | None = None
    compute: int | None = None

    def __str__(self) -> str:
        if self.pid is None:
            return f"kernel module {self.command}"
        owner = f", pod {self.pod}" if self.pod else f", unit {self.unit}" if self.unit else ""
        return f"pid {self.pid} ({self.command}{owner})"
