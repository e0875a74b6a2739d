"""The machine that gpupart runs on."""

import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from importlib import import_module
from typing import Any

from gpupart.hardware.machine import NOT_FOUND, Finished, Machine
from gpupart.hardware.udev import UdevClock


class RealFiles:
    def read(self, path: str) -> str:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()

    def write(self, path: str, text: str) -> None:
        # Unbuffered, because sysfs takes one write and answers it with the driver's error.
        with open(path, "wb", buffering=0) as file:
            file.write(text.encode())

    def remove(self, path: str) -> None:
        os.unlink(path)

    def names(self, path: str) -> list[str]:
        try:
            return sorted(os.listdir(path))
        except OSError:
            return []

    def inode(self, path: str) -> int:
        try:
            return os.stat(path).st_ino
        except OSError:
            return 0

    def link(self, path: str) -> str:
        try:
            return os.readlink(path)
        except OSError:
            return ""


def run(
    command: Sequence[str], timeout: float | None = None, env: Mapping[str, str] | None = None, cwd: str | None = None
) -> Finished:
    import subprocess
    import tempfile

    environment = {**os.environ, "LC_ALL": "C", **(env or {})}
    # modprobe lives in sbin, which cron and plain users leave off the path.
    environment["PATH"] = f"{environment.get('PATH') or '/usr/bin:/bin'}:/usr/sbin:/sbin"
    # A file, not a pipe: a daemon that the command leaves behind would keep a pipe open for ever.
    with ExitStack() as cleanup:
        try:
            output = cleanup.enter_context(tempfile.TemporaryFile())
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                cwd=cwd,
                # The worker's commands stay in its process group, to be ended with it, and share its lock.
                start_new_session=timeout is not None,
                close_fds=timeout is not None,
            )
        except OSError as error:
            where = f" in {cwd}" if cwd else ""
            return Finished(NOT_FOUND, f"cannot run {command[0]}{where}: {error.strerror}")
        code: int | None
        try:
            code = process.wait(timeout)
        except subprocess.TimeoutExpired:
            code = None
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGKILL)
                process.wait(1)
        output.seek(max(0, output.seek(0, os.SEEK_END) - (1 << 20)))
        return Finished(code, output.read().decode(errors="replace"))


def nvml(library: str | None) -> Any:
    import ctypes

    pynvml: Any = import_module("pynvml")
    if library and not pynvml.nvmlLib:
        with suppress(OSError):  # pynvml then looks for the host's, and says so if there is none
            pynvml.nvmlLib = ctypes.CDLL(library)
    return pynvml


def real_machine() -> Machine:
    return Machine(RealFiles(), run, UdevClock(), nvml, lambda: import_module("amdsmi"))
