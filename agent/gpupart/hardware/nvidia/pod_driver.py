"""A driver that the GPU Operator's pod has brought. Its library and programs are in that container, not the host."""

from gpupart.hardware.machine import Files

ROOT = "/run/nvidia/driver"
_LIBRARY_FOLDERS = ("usr/lib64", "usr/lib/x86_64-linux-gnu", "usr/lib/aarch64-linux-gnu")


def library(files: Files) -> str | None:
    paths = (f"{ROOT}/{folder}/libnvidia-ml.so.1" for folder in _LIBRARY_FOLDERS)
    return next((path for path in paths if files.inode(path)), None)


def tool(files: Files, *command: str) -> list[str]:
    """One of the driver's own programs, wherever the driver is."""
    return ["chroot", ROOT, *command] if library(files) else list(command)
