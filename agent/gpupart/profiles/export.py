"""The profile that describes what the hardware holds now."""

from gpupart.model.inventory import MEMORY_MODES, AmdGpu, Instance, Inventory, NvidiaGpu
from gpupart.profiles.instances import Mig, MigList, MigOff
from gpupart.profiles.rules import AmdModes, Profile, Rule
from gpupart.profiles.selectors import in_order


def export(inventory: Inventory, name: str) -> Profile:
    """One rule for each distinct layout, with every placement pinned."""
    groups: dict[Mig | AmdModes, list[NvidiaGpu | AmdGpu]] = {}
    for gpu in inventory.gpus:
        if isinstance(gpu, NvidiaGpu):
            names = [each for instance in gpu.instances for each in _names(instance)]
            groups.setdefault(MigList.parse(names) if gpu.mig_enabled else MigOff(), []).append(gpu)
        elif isinstance(gpu, AmdGpu):
            modes = AmdModes(gpu.compute, gpu.memory if gpu.memory in MEMORY_MODES else None)
            groups.setdefault(modes, []).append(gpu)
    rules = []
    for wants, gpus in groups.items():
        is_all = len(gpus) == sum(each.vendor == gpus[0].vendor for each in inventory.devices)
        rules.append(Rule(wants, () if is_all else in_order(str(gpu.index) for gpu in gpus)))
    return Profile(name, tuple(rules), "exported")


def _names(instance: Instance) -> list[str]:
    # No profile can ask for a GPU instance without a compute instance, so it is exported as a whole one.
    pinned = f"{instance.profile}@{instance.start}"
    return [f"{width}c.{pinned}" for width in instance.widths] or [pinned]
