"""Who a process is, and which device files it has open, from /proc."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from gpupart.hardware.machine import Files, peek
from gpupart.model.holder import Hold, Holder

_POD_UID = re.compile(r"pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})")


def process(files: Files, pid: int, gpu: str, hold: Hold) -> Holder:
    cgroups = peek(files, f"/proc/{pid}/cgroup")
    units = [part for part in re.split("[/\n]", cgroups) if part.endswith((".service", ".scope"))]
    pod = _pod(files, cgroups)
    return Holder(
        gpu=gpu,
        hold=hold,
        command=peek(files, f"/proc/{pid}/comm") or "unknown command",
        pid=pid,
        unit=units[-1] if units and not pod else "",
        pod=pod,
    )


def _pod(files: Files, cgroups: str) -> str:
    found = _POD_UID.search(cgroups)
    if not found:
        return ""
    uid = found[1].replace("_", "-")
    # kubelet names each log folder NAMESPACE_NAME_UID, which saves asking the API server.
    folders = (name for name in files.names("/var/log/pods") if name.endswith(f"_{uid}"))
    return next(("/".join(name.split("_")[:2]) for name in folders), uid)


def openers(files: Files, gpus_by_file: Mapping[str, str]) -> Iterator[Holder]:
    """Every other process that has one of these device files open, once for each GPU."""
    for pid in other_pids(files):
        paths = {files.link(f"/proc/{pid}/fd/{fd}") for fd in files.names(f"/proc/{pid}/fd")}
        if gpus := sorted({gpus_by_file[path] for path in paths if path in gpus_by_file}):
            holder = process(files, pid, gpus[0], "open-file")
            yield from (replace(holder, gpu=gpu) for gpu in gpus)


def other_pids(files: Files) -> list[int]:
    own = files.link("/proc/self")
    return sorted(int(name) for name in files.names("/proc") if name.isdigit() and name != own)


def merge(workloads: list[Holder], others: list[Holder]) -> tuple[Holder, ...]:
    """A workload has its GPU's device file open too, which need not be said."""
    known = {(each.gpu, each.pid) for each in workloads}
    return (*dict.fromkeys(workloads), *(each for each in others if (each.gpu, each.pid) not in known))
