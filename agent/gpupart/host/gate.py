"""`gpupart gate`, which `install --hold` puts in front of kubelet."""

from collections.abc import Mapping
from contextlib import suppress

from gpupart.hardware.machine import peek
from gpupart.host.host import Host
from gpupart.host.progress import Progress
from gpupart.host.sources import SKIP, kernel_source
from gpupart.host.standing import LocalHost

_OPENED = "/var/run/gpupart-gate"


def gate(host: Host, environ: Mapping[str, str]) -> tuple[bool, str]:
    """Whether kubelet may start, and why. It stays open until the next boot: kubelet must always be restartable."""
    files, boot_id = host.machine.files, host.machine.boot_id
    if boot_id and peek(files, _OPENED) == boot_id:
        return True, "it has been open before in this boot."
    standing = LocalHost(host, Progress(), environ, is_booting=True).standing(None)
    # A driver that a pod brings would never come without kubelet.
    is_open = bool(standing.is_fit) or standing.state == "deferred" or kernel_source(host.machine) == SKIP
    if is_open:
        with suppress(OSError):
            files.write(_OPENED, boot_id)
    return is_open, standing.reason
