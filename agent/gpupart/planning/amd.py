"""The planner for AMD partition modes.

Memory mode belongs to a whole hive and changes only at a driver reload, which resets every GPU's compute mode.
"""

from collections.abc import Mapping, Sequence

from gpupart.model.errors import Impossible
from gpupart.model.inventory import AmdGpu, ModePair, by_message, label_all
from gpupart.planning.steps import MemoryRequest, SetComputeMode, SetMemoryMode, Stages, Step
from gpupart.planning.target import AmdTarget, Target
from gpupart.profiles.rules import AmdModes


def resolve_amd(gpus: Sequence[AmdGpu], wants: Mapping[str, AmdModes], saved: Target, restore: Target) -> Target:
    """`wants` is by address. A GPU without an entry keeps its modes, or gets back those in `restore`.

    Where a reboot has left it in a compute mode that its hive's memory mode rules out, it gets the `saved` one.
    """

    def kept(gpu: AmdGpu) -> ModePair:
        earlier = restore.at(gpu.address)
        source = earlier if isinstance(earlier, AmdTarget) else gpu
        return ModePair(source.compute, source.memory)

    pairs: dict[AmdGpu, ModePair] = {}
    managed = set(wants)
    for hive in _hives(gpus):
        asked = _hive_memory(hive, wants)
        memory = asked or kept(hive[0]).memory
        managed.update(gpu.address for gpu in hive if asked)
        for gpu in hive:
            pairs[gpu] = ModePair((wants.get(gpu.address) or kept(gpu)).compute, memory)
            earlier = saved.at(gpu.address)
            if gpu.address not in wants and pairs[gpu] not in gpu.pairs and isinstance(earlier, AmdTarget):
                pairs[gpu] = ModePair(earlier.compute, memory)
    reloads = any(pair.memory != gpu.memory for gpu, pair in pairs.items())
    involved = [gpu for gpu in gpus if reloads or gpu.address in managed or restore.at(gpu.address)]

    refusals = [(gpu, _refusal(gpu, pairs[gpu], gpu.address in wants, reloads)) for gpu in involved]
    if lines := by_message((gpu, refusal) for gpu, refusal in refusals if refusal):
        raise Impossible("\n".join(lines))
    carried_along = by_message(
        (gpu, f"memory mode becomes {pairs[gpu].memory} too, because a hive shares one memory mode.")
        for gpu in involved
        if pairs[gpu].memory != kept(gpu).memory and not (gpu.address in wants and wants[gpu.address].memory)
    )
    targets = tuple(AmdTarget(gpu.address, pairs[gpu].compute, pairs[gpu].memory) for gpu in involved)
    return Target(targets, warnings=tuple(carried_along))


def _hives(gpus: Sequence[AmdGpu]) -> list[list[AmdGpu]]:
    hives: dict[str, list[AmdGpu]] = {}
    for gpu in gpus:
        hives.setdefault(gpu.hive or gpu.address, []).append(gpu)
    return list(hives.values())


def _hive_memory(hive: list[AmdGpu], wants: Mapping[str, AmdModes]) -> str | None:
    askers: dict[str, list[AmdGpu]] = {}
    for gpu in hive:
        if gpu.address in wants and (memory := wants[gpu.address].memory):
            askers.setdefault(memory, []).append(gpu)
    if len(askers) > 1:
        asked = " and ".join(f"{memory} on {label_all(gpus)}" for memory, gpus in askers.items())
        raise Impossible(f"the profile asks for {asked}, but one hive has one memory mode. Give them the same.")
    return next(iter(askers), None)


def _refusal(gpu: AmdGpu, pair: ModePair, is_covered: bool, reloads: bool) -> str | None:
    if pair.memory != gpu.memory and gpu.memory_fixed:
        return f"memory mode cannot change from {gpu.memory} to {pair.memory}: {gpu.memory_fixed}"
    if pair not in gpu.pairs and pair != ModePair(gpu.compute, gpu.memory):
        offers = ", ".join(map(str, gpu.pairs))
        if is_covered:
            return f"{pair} is not a pair of modes that {gpu.name} has. It offers {offers}."
        return (
            f"the hive's new memory mode {pair.memory} rules out {pair.compute}, and the profile gives no "
            f"other compute mode. Add a rule with one of {offers}."
        )
    if reloads and gpu.forced_compute and ModePair(gpu.forced_compute, pair.memory) not in gpu.pairs:
        return (
            f"amdgpu's parameter user_partt_mode forces {gpu.forced_compute} when it loads, which cannot start "
            f"in {pair.memory}. Remove the parameter and reboot."
        )
    if reloads and pair.memory == gpu.memory and gpu.memory_pending:
        return (
            f"the driver reload would also bring in an earlier request for {gpu.memory_pending}, which cannot "
            "be cancelled. Reboot first."
        )
    return None


def plan_amd(gpus: Sequence[AmdGpu], target: Target) -> Stages:
    wanted = {gpu: each for gpu in gpus if isinstance(each := target.at(gpu.address), AmdTarget)}
    requests = []
    for hive in _hives(list(wanted)):
        if wrong := [gpu for gpu in hive if gpu.memory != wanted[gpu].memory]:
            requests.append(MemoryRequest(tuple(gpu.address for gpu in wrong), wanted[wrong[0]].memory))
    reload: list[Step] = [SetMemoryMode(tuple(gpu.address for gpu in gpus), tuple(requests))] if requests else []
    # The driver picks a compute mode as it loads. Planning again after the reload drops what is right by then.
    compute: list[Step] = [
        SetComputeMode(gpu.address, each.compute)
        for gpu, each in wanted.items()
        if reload or gpu.compute != each.compute
    ]
    return [reload, compute]
