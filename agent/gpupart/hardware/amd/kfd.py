"""The kernel's compute topology. Its nodes are the only proof that partitions exist: the DRM devices are there
in every mode."""

from dataclasses import dataclass

from gpupart.hardware import pci
from gpupart.hardware.machine import Files, peek

ROOT = "/sys/class/kfd/kfd"


@dataclass(frozen=True)
class KfdNode:
    gpu_id: str
    render_minor: int
    xccs: int
    hive: int


def nodes_by_address(files: Files) -> dict[str, list[KfdNode]]:
    found: dict[str, list[KfdNode]] = {}
    for name in files.names(f"{ROOT}/topology/nodes"):
        path = f"{ROOT}/topology/nodes/{name}"
        rows = (line.split() for line in peek(files, f"{path}/properties").splitlines())
        values = {row[0]: int(row[1]) for row in rows if len(row) == 2 and row[1].isdigit()}
        if values.get("simd_count"):
            # The partition's number is in the function bits or in the top four, depending on the kernel.
            location = values.get("location_id", 0)
            address = f"{values.get('domain', 0):04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}.0"
            node = KfdNode(
                peek(files, f"{path}/gpu_id"),
                values.get("drm_render_minor", 0),
                values.get("num_xcc", 1),
                values.get("hive_id", 0),
            )
            found.setdefault(address, []).append(node)
    return found


def counts_processes_per_gpu(files: Files, address: str) -> bool:
    """Kernels from before this folder let any compute process on the host block every GPU."""
    return bool(files.names(f"{pci.DEVICES}/{address}/compute_partition_config"))


def processes(files: Files) -> dict[int, set[str]]:
    """Each compute process, with the ids of the nodes that it has access to."""
    return {
        int(pid): {name.removeprefix("vram_") for name in files.names(f"{ROOT}/proc/{pid}") if name[:5] == "vram_"}
        for pid in files.names(f"{ROOT}/proc")
        if pid.isdigit()
    }
