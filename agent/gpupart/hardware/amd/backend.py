"""The Backend for AMD GPUs."""

from typing import Literal

from gpupart.hardware.amd import module
from gpupart.hardware.amd.holders import find_holders
from gpupart.hardware.amd.reader import SysfsReader
from gpupart.hardware.amd.writers import AmdsmiWriter, SysfsWriter, Writer, import_amdsmi
from gpupart.hardware.backend import Software
from gpupart.hardware.machine import Machine
from gpupart.model.errors import GpupartError, HardwareError, NoDriver
from gpupart.model.holder import Holder
from gpupart.model.inventory import AmdGpu, FixedGpu, Inventory
from gpupart.planning.steps import LoadDriver, MemoryRequest, SetComputeMode, SetMemoryMode, Step

Interface = Literal["sysfs", "amdsmi"]


class AmdBackend:
    def __init__(self, machine: Machine, interface: Interface, reload_wait: float) -> None:
        self._machine = machine
        self._interface = interface
        self._reload_wait = reload_wait
        self._reader = SysfsReader(machine)
        self._writer: Writer = AmdsmiWriter(machine) if interface == "amdsmi" else SysfsWriter(machine)
        self._seen = Inventory()

    def observe(self) -> Inventory:
        self._seen = self._reader.observe()
        return self._seen

    def holders(self) -> tuple[Holder, ...]:
        addresses = self._bound()
        return find_holders(self._machine.files, addresses) if addresses else ()

    def perform(self, step: Step) -> None:
        match step:
            case SetComputeMode():
                self._writer.set_compute(step.gpu, step.compute)
            case SetMemoryMode():
                self._set_memory(step)
            case LoadDriver():
                self._load(step.gpus)
            case _:
                raise TypeError(f"not a step for an AMD GPU: {step!r}")

    def software(self) -> tuple[Software, ...]:
        found = [Software("amdgpu driver", module.version(self._machine))] if self._bound() else []
        if self._seen.devices and self._interface == "amdsmi":
            try:
                found.append(Software("amdsmi", getattr(import_amdsmi(self._machine), "__version__", "")))
            except NoDriver as error:
                found.append(Software("amdsmi", problem=str(error)))
        return tuple(found)

    def close(self) -> None:
        """Nothing stays open between calls."""

    def _bound(self) -> list[str]:
        return [gpu.address for gpu in self._seen.gpus if not isinstance(gpu, FixedGpu) or gpu.driver == "amdgpu"]

    def _set_memory(self, step: SetMemoryMode) -> None:
        requested: tuple[str, ...] = ()
        try:
            for request in step.requests:
                # An older amdsmi reloads the driver for each request, so it is given only the last.
                writer = self._writer if request == step.requests[-1] else SysfsWriter(self._machine)
                writer.request_memory(request.gpus[0], request.memory)
                requested += request.gpus
            if self._other_memory(step.requests[-1]):
                module.unload(self._machine)
        except GpupartError as error:
            error.left_pending = requested
            raise
        self._load(step.gpus)
        for request in step.requests:
            if kept := self._other_memory(request):
                raise HardwareError(
                    f"the firmware kept {kept} without saying why. Look for NPS lines in `dmesg`, "
                    f"and check that the firmware supports {request.memory}."
                )

    def _other_memory(self, request: MemoryRequest) -> str:
        """A memory mode other than the requested one, if a GPU of the hive shows it."""
        gpus = map(self.observe().at, request.gpus)
        return next((gpu.memory for gpu in gpus if isinstance(gpu, AmdGpu) and gpu.memory != request.memory), "")

    def _load(self, addresses: tuple[str, ...]) -> None:
        module.load(self._machine)
        clock = self._machine.clock
        deadline = clock.now() + self._reload_wait
        while True:
            seen = self.observe()
            late = [each for each in addresses if not (isinstance(gpu := seen.at(each), AmdGpu) and gpu.partitions)]
            if not late:
                return
            if clock.now() >= deadline:
                raise HardwareError(
                    f"{seen.label(late)} did not come back within {self._reload_wait:g} s. "
                    "Look for amdgpu errors in `dmesg`, then reboot."
                )
            clock.wait_for_devices(deadline - clock.now())
