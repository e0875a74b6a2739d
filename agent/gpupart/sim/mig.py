"""The rules of NVIDIA's driver for MIG, written apart from the planner so that each checks the other."""

import uuid

from gpupart.catalog.models import MigRow
from gpupart.sim.library import need
from gpupart.sim.quirks import Quirk
from gpupart.sim.world import Compute, NvidiaCard, Slice, World

INVALID_ARGUMENT, NOT_SUPPORTED, NOT_FOUND, RESET_REQUIRED, IN_USE, INSUFFICIENT_RESOURCES = (2, 3, 6, 16, 19, 23)

_DOUBLE_MEMORY = 9
_WIDE_ONE_SLICE = 7


def row_named(card: NvidiaCard, name: str) -> MigRow:
    return next(row for row in card.spec.rows if row.profile.name == name)


def uuid_of(card: NvidiaCard, instance: Slice, compute: Compute) -> str:
    """The driver hashes these, with nothing random."""
    return f"MIG-{uuid.uuid5(uuid.NAMESPACE_OID, f'{card.serial}/{instance.id}/{compute.start}')}"


def multiprocessors(row: MigRow) -> int:
    """Illustrative: the catalog has no such figures. A double-memory 1g has more than a plain one."""
    return 26 if row.enum == _DOUBLE_MEMORY else 16 * row.profile.slices


def compute_profiles(row: MigRow) -> dict[int, tuple[int, int]]:
    """Slices and multiprocessors, by id. A compute profile's id is its enum."""
    whole = row.profile.slices
    widths = {0: 1, 1: 2, 2: 3, 3: 4, 4: 7}
    found = {id_: (width, 16 * width) for id_, width in widths.items() if width == whole or 2 * width <= whole + 1}
    return found | ({_WIDE_ONE_SLICE: (1, multiprocessors(row))} if row.enum == _DOUBLE_MEMORY else {})


def set_mode(world: World, card: NvidiaCard, enabled: bool) -> int:
    """Returns the activation status."""
    need(enabled == card.mig or not card.instances, IN_USE)
    if enabled != card.mig and not card.is_ampere:
        if any(each.runs_on == card.address for each in world.running):
            return IN_USE
        card.mig = enabled
    card.pending = enabled
    if card.mig == enabled:
        return 0
    return RESET_REQUIRED if Quirk.NO_RESET in world.quirks else IN_USE


def create_instance(card: NvidiaCard, row: MigRow, start: int, size: int) -> None:
    profile = row.profile
    need(start in profile.starts and size == profile.size, INVALID_ARGUMENT)
    others = [row_named(card, each.profile).profile for each in card.instances]
    need(others.count(profile) < profile.max_count, INSUFFICIENT_RESOURCES)
    most = max(each.profile.slices for each in card.spec.rows)
    need(sum(each.slices for each in others) + profile.slices <= most, INSUFFICIENT_RESOURCES)
    for each in card.instances:
        need(each.start >= start + size or each.start + each.size <= start, INSUFFICIENT_RESOURCES)
    # Ids follow size and placement, as in a binary heap: 1g at slices 0 to 6 is 7 to 13.
    width = max(each.profile.size for each in card.spec.rows)
    card.instances.append(Slice(width // size - 1 + start // size, profile.name, start, size))


def destroy_instance(card: NvidiaCard, instance: Slice) -> None:
    need(not instance.compute, IN_USE)
    card.instances.remove(instance)


def create_compute(card: NvidiaCard, instance: Slice, profile_id: int) -> int:
    row = row_named(card, instance.profile)
    need(profile_id in compute_profiles(row), NOT_SUPPORTED)
    width = compute_profiles(row)[profile_id][0]
    taken = {each.start + offset for each in instance.compute for offset in range(each.slices)}
    free = [at for at in range(row.profile.slices - width + 1) if taken.isdisjoint(range(at, at + width))]
    need(free, INSUFFICIENT_RESOURCES)
    id_ = min(set(range(8)) - {each.id for each in instance.compute})
    instance.compute.append(Compute(id_, profile_id, free[0], width))
    return id_


def destroy_compute(world: World, card: NvidiaCard, instance: Slice, compute: Compute) -> None:
    here = (card.address, instance.start, compute.id)
    need(all((each.runs_on, each.start, each.compute) != here for each in world.running), IN_USE)
    instance.compute.remove(compute)
