"""Everything that a simulated machine is, and what a reboot does to it."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from gpupart.catalog.machines import address_of
from gpupart.catalog.models import AmdModel, Model, NvidiaModel, models
from gpupart.model.inventory import SPLITS
from gpupart.sim.quirks import Quirk


@dataclass
class Compute:
    id: int
    profile_id: int
    start: int
    slices: int


@dataclass
class Slice:
    """A MIG GPU instance."""

    id: int
    profile: str
    start: int
    size: int
    compute: list[Compute] = field(default_factory=list)


@dataclass
class Card:
    model: str
    address: str
    serial: str
    #: Set if something other than the vendor's driver has it, such as vfio-pci.
    bound_to: str = ""
    lost: bool = False
    #: The board's own device id.
    board: str = "0000"


@dataclass
class NvidiaCard(Card):
    mig: bool = False
    pending: bool = False
    #: In the order of creation.
    instances: list[Slice] = field(default_factory=list)

    @property
    def spec(self) -> NvidiaModel:
        spec = models()[self.model]
        assert isinstance(spec, NvidiaModel)
        return spec

    @property
    def is_ampere(self) -> bool:
        return self.spec.arch == "ampere"

    def reset(self) -> None:
        self.instances = []
        self.mig = self.pending = self.pending and self.is_ampere


@dataclass
class AmdCard(Card):
    hive: int = 0
    compute: str = "SPX"
    memory: str = "NPS1"
    #: A memory mode on its way: held by the driver until it unloads, then by the firmware until the next load.
    requested: str = ""
    accepted: str = ""
    #: KFD nodes that fail to appear.
    dead_nodes: int = 0
    probe_fails: bool = False

    @property
    def spec(self) -> AmdModel:
        spec = models()[self.model]
        assert isinstance(spec, AmdModel)
        return spec

    @property
    def partitions(self) -> int:
        return SPLITS.get(self.compute, self.spec.xccs)

    def start(self) -> None:
        """The driver picks a compute mode to suit the memory mode."""
        self.memory, self.requested, self.accepted = self.accepted or self.memory, "", ""
        self.compute = {"NPS1": "SPX", "NPS2": "DPX"}.get(self.memory, "TPX" if self.spec.is_apu else "CPX")


@dataclass
class Process:
    pid: int
    command: str
    unit: str = ""
    #: NAMESPACE/NAME.
    pod: str = ""
    #: The GPUs whose device files it has open.
    opens: list[str] = field(default_factory=list)
    #: The GPU that it computes on, and there the MIG instance's first slice and the compute instance's id.
    runs_on: str = ""
    start: int | None = None
    compute: int = 0
    arguments: list[str] = field(default_factory=list)


@dataclass
class Service:
    """A systemd unit. Its processes exist while it is active."""

    active: bool = True
    enabled: bool = True
    after: list[str] = field(default_factory=list)
    required_by: list[str] = field(default_factory=list)


@dataclass
class Trap:
    """Springs once, at the changing call with this number, before the call has any effect."""

    at: int
    #: `crash` kills the process that makes the call, and `kill` all of gpupart.
    effect: Literal["fail", "ignore", "crash", "kill", "hang"]


@dataclass
class World:
    boot_id: str
    quirks: list[Quirk]
    nvidia: list[NvidiaCard]
    amd: list[AmdCard]
    cmdline: str = ""
    modules: list[str] = field(default_factory=list)
    #: Until this time of day the drivers are still starting.
    ready_at: float = 0.0
    #: How long NVML takes to open, and for each change.
    open_seconds: float = 0.0
    change_seconds: float = 0.0
    #: No call into a driver returns.
    wedged: bool = False
    processes: list[Process] = field(default_factory=list)
    services: dict[str, Service] = field(default_factory=dict)
    #: Programs that are not installed.
    absent: list[str] = field(default_factory=list)
    #: Which compute mode each AMD GPU's compute_partition_config describes.
    selected: dict[str, str] = field(default_factory=dict)
    traps: list[Trap] = field(default_factory=list)
    #: Changing calls since the boot.
    changes: int = 0
    #: How often amdgpu has been loaded again.
    loads: int = 0

    @classmethod
    def build(cls, gpus: Sequence[Model], quirks: Sequence[Quirk]) -> "World":
        world = cls("", list(quirks), [], [])
        for position, model in enumerate(gpus):
            address, serial = address_of(position), str(uuid.uuid4())
            if isinstance(model, NvidiaModel):
                world.nvidia.append(NvidiaCard(model.key, address, serial))
            else:
                hive = 0 if Quirk.NO_HIVE in quirks else int(model.pci_id, 16) << 32
                world.amd.append(AmdCard(model.key, address, serial, hive=hive))
        world.reboot()
        return world

    @property
    def running(self) -> list[Process]:
        return [each for each in self.processes if each.unit not in self.services or self.services[each.unit].active]

    def wait_if_wedged(self) -> None:
        if self.wedged:
            time.sleep(86400)

    def users_of(self, address: str) -> list[Process]:
        return [each for each in self.running if address in (each.runs_on, *each.opens)]

    def reboot(self) -> None:
        self.boot_id, self.changes, self.selected = str(uuid.uuid4()), 0, {}
        self.processes = [each for each in self.processes if each.unit in self.services]
        for service in self.services.values():
            service.active = service.enabled
        drivers = [name for name, cards in (("nvidia", self.nvidia), ("amdgpu", self.amd)) if cards]
        self.modules = [] if Quirk.POD_DRIVER in self.quirks else drivers
        for gpu in self.nvidia:
            if Quirk.MODE_STUCK in self.quirks:
                gpu.pending = gpu.mig
            gpu.reset()
        for card in self.amd:
            if Quirk.MEMORY_SURVIVES not in self.quirks and not card.spec.is_apu:
                card.memory, card.accepted = "NPS1", ""
            card.start()
