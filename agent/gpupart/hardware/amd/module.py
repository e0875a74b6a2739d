"""The amdgpu kernel module."""

from gpupart.hardware.machine import Machine, peek
from gpupart.model.errors import Busy, HardwareError
from gpupart.model.inventory import COMPUTE_MODES

_LOADED = "/sys/module/amdgpu"


def version(machine: Machine) -> str:
    return peek(machine.files, f"{_LOADED}/version") or "in-tree"


def incarnation(machine: Machine) -> int:
    """Changes whenever the module is loaded again; 0 while it is not loaded."""
    return machine.files.inode(_LOADED)


def forced_compute(machine: Machine) -> str:
    number = peek(machine.files, f"{_LOADED}/parameters/user_partt_mode")
    return {str(position): mode for position, mode in enumerate(COMPUTE_MODES)}.get(number, "")


def why_not_reloadable(machine: Machine) -> str:
    """Nothing, if `modprobe amdgpu` would bring back the very module that is loaded now."""
    remedy = "Install the same driver on the host, or change the memory mode with the tool that loaded it."
    recipe = machine.run(["modprobe", "--show-depends", "amdgpu"])
    if not recipe.ok or not any("insmod " in line and "/amdgpu.ko" in line for line in recipe.output.splitlines()):
        return f"it needs a reload of amdgpu, and modprobe has no such module to load again. {remedy}"
    on_disk = machine.run(["modinfo", "-F", "srcversion", "amdgpu"])
    if not on_disk.ok or on_disk.output.strip() != peek(machine.files, f"{_LOADED}/srcversion"):
        return f"it needs a reload of amdgpu, and the loaded module is not the one on disk, as under KMM. {remedy}"
    return ""


def unload(machine: Machine) -> None:
    done = machine.run(["modprobe", "-r", "amdgpu"])
    if "in use" in done.output:
        raise Busy("amdgpu is in use and cannot be unloaded. Stop its clients; `gpupart doctor` lists them.")
    if not done.ok:
        raise HardwareError(f"`modprobe -r amdgpu` failed ({done.complaint}). Look for amdgpu errors in `dmesg`.")


def load(machine: Machine) -> None:
    done = machine.run(["modprobe", "amdgpu"])
    if not done.ok:
        raise HardwareError(f"`modprobe amdgpu` failed ({done.complaint}). Look for amdgpu errors in `dmesg`.")
