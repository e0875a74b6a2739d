"""A simulated machine's devices, as the vendors' plugins list them. Kept apart from gpupart's own derivation, which
this checks."""

from collections import Counter
from dataclasses import dataclass

from gpupart.sim import amdgpu, mig
from gpupart.sim.world import World


@dataclass(frozen=True)
class Device:
    resource: str
    id: str
    gpu: str
    start: int | None = None
    compute: int = 0


def listed(world: World, strategy: str) -> list[Device]:
    def named(vendor: str, kind: str) -> str:
        return f"{vendor}.com/{kind.lower().replace('+', '.') if strategy == 'mixed' else 'gpu'}"

    found = []
    for card in world.nvidia:
        found += [] if card.mig else [Device("nvidia.com/gpu", f"GPU-{card.serial}", card.address)]
        found += (
            Device(named("nvidia", f"mig-{gi.profile}"), mig.uuid_of(card, gi, ci), card.address, gi.start, ci.id)
            for gi in card.instances
            for ci in gi.compute
        )
    return found + [
        Device(named("amd", f"{node.card.compute}_{node.card.memory}"), node.device, node.card.address)
        for node in amdgpu.kfd_nodes(world)
    ]


def devices(world: World, strategy: str) -> Counter[str]:
    return Counter(each.resource for each in listed(world, strategy))
