"""What holds AMD GPUs: KFD's processes, and open DRM devices."""

from collections.abc import Sequence
from dataclasses import replace

from gpupart.hardware import pci
from gpupart.hardware.amd import kfd
from gpupart.hardware.machine import Files
from gpupart.hardware.processes import merge, openers, process
from gpupart.model.holder import Holder


def find_holders(files: Files, addresses: Sequence[str]) -> tuple[Holder, ...]:
    nodes = kfd.nodes_by_address(files)
    is_per_gpu = any(kfd.counts_processes_per_gpu(files, address) for address in addresses)
    workloads: list[Holder] = []
    for pid, node_ids in kfd.processes(files).items():
        holder = process(files, pid, "", "workload")
        workloads += (
            replace(holder, gpu=address)
            for address in addresses
            if not (is_per_gpu and node_ids) or any(node.gpu_id in node_ids for node in nodes.get(address, ()))
        )
    gpus_by_file: dict[str, str] = {}
    for address in addresses:
        partitions = (f"/sys/class/drm/renderD{node.render_minor}/device" for node in nodes.get(address, ()))
        for device in (f"{pci.DEVICES}/{address}", *partitions):
            gpus_by_file |= {f"/dev/dri/{name}": address for name in files.names(f"{device}/drm")}
    return merge(workloads, list(openers(files, gpus_by_file)))
