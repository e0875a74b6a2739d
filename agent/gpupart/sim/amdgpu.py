"""The rules of the amdgpu driver. Failures are OSErrors, as a write to sysfs gets them."""

import errno
import os
import time
from dataclasses import dataclass

from gpupart.model.inventory import COMPUTE_MODES, MEMORY_MODES, ModePair
from gpupart.sim.quirks import Quirk
from gpupart.sim.world import AmdCard, World

DRM_LIMIT = 64


def refuse(code: int) -> OSError:
    return OSError(code, os.strerror(code))


@dataclass(frozen=True)
class Node:
    """A partition. `number` counts the DRM devices that amdgpu registers: eight for each GPU, in any mode."""

    card: AmdCard
    partition: int
    number: int

    @property
    def gpu_id(self) -> int:
        return 1000 + self.number

    @property
    def device(self) -> str:
        """Every partition but the first has a platform device."""
        return f"amdgpu_xcp_{self.number - self.number // 8 - 1}" if self.partition else self.card.address


def bound(world: World) -> list[AmdCard]:
    is_up = "amdgpu" in world.modules and time.time() >= world.ready_at
    return [card for card in world.amd if is_up and not card.bound_to and not card.probe_fails]


def drm_devices(world: World) -> list[Node]:
    found = [Node(card, part, 8 * at + part) for at, card in enumerate(bound(world)) for part in range(8)]
    return found[: DRM_LIMIT - 1] if Quirk.DRM_LIMIT in world.quirks else found


def kfd_nodes(world: World) -> list[Node]:
    return [node for node in drm_devices(world) if node.partition < node.card.partitions - node.card.dead_nodes]


def compute_modes(card: AmdCard, memory: str | None = None) -> list[str]:
    return [m for m in COMPUTE_MODES if any(p.compute == m and memory in (None, p.memory) for p in card.spec.pairs)]


def memory_modes(card: AmdCard, compute: str | None = None) -> list[str]:
    return [m for m in MEMORY_MODES if any(p.memory == m and compute in (None, p.compute) for p in card.spec.pairs)]


def can_switch_memory(world: World, card: AmdCard) -> bool:
    return not card.spec.is_apu and not {Quirk.OLD_KERNEL, Quirk.SRIOV_GUEST} & set(world.quirks)


def chosen(text: str, modes: list[str]) -> str:
    """Writes match a prefix, in any case."""
    for mode in modes:
        if text.upper().startswith(mode):
            return mode
    raise refuse(errno.EINVAL)


def _card(world: World, address: str) -> AmdCard:
    for card in bound(world):
        if card.address == address:
            if card.lost:
                raise refuse(errno.EPERM)
            return card
    raise refuse(errno.ENOENT)


def set_compute(world: World, address: str, text: str) -> None:
    card = _card(world, address)
    if Quirk.SRIOV_GUEST in world.quirks:
        raise refuse(errno.EACCES)
    mode = chosen(text, list(COMPUTE_MODES))
    if mode == card.compute:
        return
    if ModePair(mode, card.memory) not in card.spec.pairs:
        raise refuse(errno.EINVAL)
    blocking = {each.address for each in world.amd} if Quirk.OLD_KERNEL in world.quirks else {address}
    if any(each.runs_on in blocking for each in world.running):
        raise refuse(errno.EBUSY)
    card.compute = mode


def request_memory(world: World, address: str, text: str) -> None:
    card = _card(world, address)
    if not can_switch_memory(world, card):
        raise refuse(errno.EACCES)
    mode = chosen(text, memory_modes(card))
    if mode != card.memory:  # so asking for the present mode cancels nothing
        for each in world.amd:
            if each is card or (card.hive and each.hive == card.hive):
                each.requested = mode


def unload(world: World) -> None:
    if any(world.users_of(card.address) for card in bound(world)):
        raise refuse(errno.EBUSY)
    if "amdgpu" in world.modules:
        world.modules.remove("amdgpu")
        for card in world.amd:
            card.accepted = "" if Quirk.FIRMWARE_REFUSES in world.quirks else card.requested


def load(world: World) -> None:
    if "amdgpu" not in world.modules:
        world.modules.append("amdgpu")
        world.selected, world.loads = {}, world.loads + 1
        for card in world.amd:
            card.start()
