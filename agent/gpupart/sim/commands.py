"""The programs of a simulated machine. Nothing outside its folder is ever run."""

import fcntl
import os
from collections.abc import Callable, Mapping, Sequence

from gpupart.hardware import real
from gpupart.hardware.machine import NOT_FOUND, Finished
from gpupart.sim import amdgpu, kernel
from gpupart.sim.files import inside
from gpupart.sim.nvml import SESSION_LOCK
from gpupart.sim.quirks import Quirk
from gpupart.sim.store import POD_ROOT, Ignored, Injected, Store
from gpupart.sim.world import Service, World


class _Exit(Exception):
    def __init__(self, code: int, output: str) -> None:
        self.finished = Finished(code, output + "\n")


class SimCommands:
    def __init__(self, store: Store) -> None:
        self._store = store

    def __call__(
        self,
        command: Sequence[str],
        timeout: float | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
    ) -> Finished:
        is_in_pod = list(command[:2]) == ["chroot", POD_ROOT]
        program, *words = command[2:] if is_in_pod else command
        if os.path.isabs(program):  # a hook
            return real.run(
                [str(inside(self._store, program)), *words], timeout, env, cwd and str(inside(self._store, cwd))
            )
        world = self._store.read()
        is_elsewhere = program in ("nvidia-smi", "nvidia-modprobe") and is_in_pod != (Quirk.POD_DRIVER in world.quirks)
        if program in world.absent or is_elsewhere:
            return Finished(NOT_FOUND, f"cannot run {program}: No such file or directory")
        try:
            if (answer := _query(self._store, program, words)) is not None:
                return Finished(0, answer)
            with self._store.change(" ".join([program, *words]), timeout) as world:
                self._effect(program, words)(world)
        except _Exit as error:
            return error.finished
        except Injected:
            return Finished(1, f"{program}: simulated failure")
        except TimeoutError:
            return Finished(None)
        except Ignored:
            pass
        return Finished(0)

    def _effect(self, program: str, words: list[str]) -> Callable[[World], None]:
        match [program, *(word for word in words if word != "--no-block")]:
            case ["modprobe", "-r", "amdgpu"]:
                return _unload
            case ["modprobe", "amdgpu"]:
                return amdgpu.load
            case ["nvidia-smi", "-r", "-i", addresses]:
                return lambda world: self._reset(world, addresses.split(","))
            case ["systemctl", "stop" | "start" | "restart" as verb, unit]:
                return lambda world: _set_active(world, unit, verb != "stop")
            # These are only logged. The reboot itself is `gpupart sim reboot`.
            case ["systemctl", "reboot"] | ["nvidia-smi"] | ["nvidia-modprobe", "-f", *_] | ["nvidia-ctk", "cdi", *_]:
                return lambda world: None
        raise _Exit(NOT_FOUND, f"the simulator has no command {program} {' '.join(words)}")

    def _reset(self, world: World, addresses: list[str]) -> None:
        if Quirk.NO_RESET in world.quirks:
            raise _Exit(3, "Resetting this GPU is not supported in a virtual machine")
        try:
            with self._store.flock(SESSION_LOCK, fcntl.LOCK_EX | fcntl.LOCK_NB):
                is_held = kernel.drm_holds_gpus(world) or any(map(world.users_of, addresses))
        except BlockingIOError:
            is_held = True
        if is_held:
            raise _Exit(255, "In use by another client")
        for card in world.nvidia:
            if card.address in addresses:
                card.reset()


def _query(store: Store, program: str, words: list[str]) -> str | None:
    """The output of a command that changes nothing."""
    world = store.read()
    from_pod = Quirk.POD_DRIVER in world.quirks
    match [program, *words]:
        case ["modprobe", "--show-depends", *options, "amdgpu"]:
            # Under KMM the kernel's own amdgpu is still on disk, blacklisted.
            return "" if from_pod and "--use-blacklist" in options else "insmod /lib/modules/sim/amdgpu.ko\n"
        case ["modprobe", "--show-depends", "nvidia"]:
            if from_pod:
                raise _Exit(1, "modprobe: FATAL: Module nvidia not found")
            return "insmod /lib/modules/sim/nvidia.ko\n"
        case ["modinfo", "-F", "srcversion", "amdgpu"]:
            return kernel.HOST_SRCVERSION + "\n"
        case ["nvidia-smi", "-L"]:
            return "".join(f"GPU {at}: {card.spec.product}\n" for at, card in enumerate(world.nvidia))
        case ["systemctl", "is-active", *units]:
            return "".join(_properties(store, unit)["ActiveState"] + "\n" for unit in units)
        case ["systemctl", "show", _, *units]:
            return "\n".join("".join(f"{k}={v}\n" for k, v in _properties(store, unit).items()) for unit in units)
    return None


def _properties(store: Store, unit: str) -> dict[str, str]:
    service, folder = store.read().services.get(unit), inside(store, "/etc/systemd/system")
    if not service and (folder / unit).is_file():  # as `install` leaves one
        service = Service(active=False, enabled=any((each / unit).is_symlink() for each in folder.glob("*.wants")))
    return {
        "After": " ".join(service.after) if service else "",
        "RequiredBy": " ".join(service.required_by) if service else "",
        "LoadState": "loaded" if service else "not-found",
        "ActiveState": "active" if service and service.active else "inactive",
        "UnitFileState": ("enabled" if service.enabled else "disabled") if service else "",
    }


def _set_active(world: World, unit: str, active: bool) -> None:
    if unit not in world.services:
        raise _Exit(5, f"Unit {unit} not found.")
    world.services[unit].active = active
    for dependent in () if active else world.services[unit].required_by:
        _set_active(world, dependent, False)


def _unload(world: World) -> None:
    try:
        amdgpu.unload(world)
    except OSError:
        raise _Exit(1, "modprobe: FATAL: Module amdgpu is in use.") from None
