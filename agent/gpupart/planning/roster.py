"""Keeps GPU indices steady when a GPU drops off the bus."""

from collections.abc import Sequence
from dataclasses import replace

from gpupart.model.inventory import VENDOR_NAMES, Device, Fault, Gpu, Inventory

_MISSING = (
    "it was here when the profile was saved, and is no longer on the PCI bus. Repair it; "
    "or, if it is gone for good, run `gpupart apply PROFILE --forget-missing`."
)


def roster_of(inventory: Inventory) -> tuple[Device, ...]:
    return tuple(Device(**each.identity()) for each in inventory.devices)


def with_roster(inventory: Inventory, roster: Sequence[Device]) -> Inventory:
    """Adds a fault for each GPU of the roster that is gone, and gives the others their indices of then."""
    devices: list[Gpu | Fault] = []
    for vendor in VENDOR_NAMES:
        present = [each for each in inventory.devices if each.vendor == vendor]
        devices += _align(present, [each for each in roster if each.vendor == vendor])
    return Inventory.of(devices)


def _align(present: list[Gpu | Fault], roster: list[Device]) -> list[Gpu | Fault]:
    # Addresses change when a bus is renumbered, and a virtual machine may get other GPUs altogether.
    # So a GPU is recognised by its UUID, else by its address, else by its turn.
    known: dict[Gpu | Fault, Device] = {}
    gone = list(roster)
    for key in ("uuid", "address", "vendor"):
        for device in present:
            twins = [old for old in gone if getattr(old, key) and getattr(old, key) == getattr(device, key)]
            if twins and device not in known:
                known[device] = twins[0]
                gone.remove(twins[0])

    def recalled(device: Gpu | Fault) -> Gpu | Fault:
        old = known.get(device)
        if old and isinstance(device, Fault) and device.pci_id == old.pci_id:
            device = replace(device, name=device.name or old.name, uuid=device.uuid or old.uuid)
        return replace(device, index=old.index) if old and gone else device

    return [*map(recalled, present), *(Fault(**old.identity(), problem="missing", reason=_MISSING) for old in gone)]
