"""The simulated GPUs forget, as real ones do without power, and take on the real kernel's boot id."""

from pathlib import Path

from gpupart.sim.store import Store

store = Store(Path("/sim"))
store.reboot()
with store.edit() as world:
    world.boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
