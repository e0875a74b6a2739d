"""What holds NVIDIA GPUs: NVML's processes, open device files, and nvidia_drm."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from gpupart.hardware.machine import Files, peek
from gpupart.hardware.nvidia.device import NvmlDevice
from gpupart.hardware.processes import merge, openers, process
from gpupart.model.holder import Holder

# /proc cuts a command's name to 15 characters.
#: Always has every GPU open, and stands only in the way of a reset.
_PERSISTENCE_DAEMON = "nvidia-persiste"
#: Has to stay up to retrain NVLinks after a mode change, so it is never asked to let go.
_FABRIC_MANAGER = "nv-fabricmanage"


def find_holders(files: Files, devices: Sequence[NvmlDevice]) -> tuple[Holder, ...]:
    workloads: list[Holder] = []
    gpus_by_file = {}
    for device in devices:
        with suppress(device.nvml.NVMLError):  # the driver still refuses to destroy what is in use
            gpus_by_file[f"/dev/nvidia{device.nvml.nvmlDeviceGetMinorNumber(device.handle)}"] = device.address
            workloads += _workloads(files, device)
    others = [
        replace(holder, hold="driver") if holder.command == _PERSISTENCE_DAEMON else holder
        for holder in openers(files, gpus_by_file)
        # In a pod, the persistence daemon could go only with the driver. nvidia-smi decides if it can reset.
        if holder.command != _FABRIC_MANAGER and not (holder.command == _PERSISTENCE_DAEMON and holder.pod)
    ]
    if _drm_is_attached(files):
        others += [Holder(gpu=device.address, hold="driver", command="nvidia_drm") for device in devices]
    return merge(workloads, others)


def _workloads(files: Files, device: NvmlDevice) -> Iterator[Holder]:
    nvml, running = device.nvml, []
    for query in (
        nvml.nvmlDeviceGetComputeRunningProcesses,
        nvml.nvmlDeviceGetGraphicsRunningProcesses,
        nvml.nvmlDeviceGetMPSComputeRunningProcesses,
    ):
        with suppress(nvml.NVMLError_NotSupported, nvml.NVMLError_FunctionNotFound):
            running += query(device.handle)
    starts = {each.id: each.start for each in device.instances()} if running and device.mode()[0] else {}
    for each in running:
        start = starts.get(each.gpuInstanceId)
        compute = None if start is None else each.computeInstanceId
        yield replace(process(files, each.pid, device.address, "workload"), start=start, compute=compute)


def _drm_is_attached(files: Files) -> bool:
    loaded = any(line.startswith("nvidia_drm ") for line in peek(files, "/proc/modules").splitlines())
    # Without kernel modesetting the module is loaded but opens no GPU.
    return loaded and peek(files, "/sys/module/nvidia_drm/parameters/modeset") != "N"
