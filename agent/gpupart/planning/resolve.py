"""From a profile to the target that it means on these GPUs."""

from collections.abc import Collection, Iterator

from gpupart.model.errors import GpupartError, HardwareError, Impossible, NoDriver, NoMatch
from gpupart.model.holder import Place
from gpupart.model.inventory import (
    DRIVERS,
    VENDOR_NAMES,
    AmdGpu,
    Fault,
    FixedGpu,
    Gpu,
    Inventory,
    NvidiaGpu,
    by_message,
)
from gpupart.model.wording import quote, ranges
from gpupart.planning.amd import resolve_amd
from gpupart.planning.mig import resolve_mig
from gpupart.planning.target import GpuTarget, MigTarget, Target
from gpupart.profiles.instances import MigOff
from gpupart.profiles.rules import AmdModes, Profile, keys_of

NOTHING = Target()


def resolve(
    profile: Profile,
    inventory: Inventory,
    saved: Target = NOTHING,
    busy: Collection[Place] = (),
    restore: Target = NOTHING,
    at_boot: bool = False,
) -> Target:
    """Raises Impossible unless every GPU that can be read can hold what the profile gives it.

    `saved` holds placements to prefer. `restore` is what GPUs held before a change that is under way or was
    cut short: those that the profile does not cover go back to it.

    `at_boot`, a GPU that was given to another driver is passed over. And once a profile has worked here, a GPU
    that can no longer hold it is a fault of that GPU alone.
    """
    given_away = [gpu for gpu in inventory.gpus if at_boot and _is_given_away(gpu) and profile.rule_for(gpu)]
    if profile.rules and not given_away:
        _check_applies(profile, inventory)
    targets: list[GpuTarget] = []
    refusals: list[tuple[Gpu, str]] = []
    amd_wants = {}
    for gpu in inventory.gpus:
        rule = profile.rule_for(gpu)
        if rule is None:
            earlier = restore.at(gpu.address)
            if isinstance(gpu, NvidiaGpu) and isinstance(earlier, MigTarget) and earlier.uuid == gpu.uuid:
                targets.append(earlier)
        elif isinstance(gpu, FixedGpu):
            # One without MIG already is what `mig: off` asks for.
            if rule.gpus and gpu not in given_away and (rule.wants != MigOff() or _is_given_away(gpu)):
                refusals.append((gpu, f"{gpu.reason} Take it out of the rule's `gpus`."))
        elif isinstance(rule.wants, AmdModes):
            amd_wants[gpu.address] = rule.wants
        elif isinstance(gpu, NvidiaGpu):
            try:
                targets.append(resolve_mig(gpu, rule.wants, saved.at(gpu.address), busy))
            except Impossible as error:
                refusals.append((gpu, f"{gpu.name} cannot hold {rule.wants}: {error}"))
    if refusals and not (at_boot and saved.gpus and saved.is_complete):
        raise Impossible("\n".join(by_message(refusals)))
    amd = resolve_amd([gpu for gpu in inventory.gpus if isinstance(gpu, AmdGpu)], amd_wants, saved, restore)
    warnings = (*_absent_gpus(profile, inventory), *amd.warnings)
    unfit = (Fault(**gpu.identity(), problem="lost", reason=reason) for gpu, reason in refusals)
    return Target((*targets, *amd.gpus), (*covered_faults(profile, inventory), *unfit), warnings)


def _is_given_away(gpu: Gpu) -> bool:
    return isinstance(gpu, FixedGpu) and gpu.driver != DRIVERS[gpu.vendor]


def covered_faults(profile: Profile, inventory: Inventory) -> tuple[Fault, ...]:
    """A rule that names a UUID which no readable GPU has may mean an unreadable one."""
    known = {key for device in inventory.devices for key in keys_of(device)}
    unseen = {rule.vendor for rule in profile.rules for key in rule.gpus if key[:4] == "gpu-" and key not in known}
    return tuple(
        fault for fault in inventory.faults if profile.rule_for(fault) or (not fault.uuid and fault.vendor in unseen)
    )


def fault_error(faults: Collection[Fault]) -> GpupartError:
    kind = NoDriver if all(fault.problem == "no-driver" for fault in faults) else HardwareError
    return kind("\n".join(by_message((fault, fault.reason) for fault in faults)))


def no_gpus() -> NoDriver:
    return NoDriver(
        "this machine has no NVIDIA or AMD GPU, and no driver for one. To try gpupart without a GPU, "
        "run `gpupart demo` or `gpupart plan PROFILE --gpus H100-80:8`."
    )


def _check_applies(profile: Profile, inventory: Inventory) -> None:
    if not inventory.devices:
        raise no_gpus()
    _check_counts(profile, inventory)
    if covered_faults(profile, inventory):
        return
    matched = [(gpu, rule) for gpu in inventory.gpus if (rule := profile.rule_for(gpu))]
    # A GPU without MIG already is what `mig: off` asks for.
    if any(not isinstance(gpu, FixedGpu) or rule.gpus or rule.wants == MigOff() for gpu, rule in matched):
        return
    if matched:
        reasons = by_message((gpu, gpu.reason) for gpu, _ in matched if isinstance(gpu, FixedGpu))
        raise NoMatch("\n".join([f"profile {quote(profile.name)} matches no GPU that can be partitioned.", *reasons]))
    here = "; ".join(by_message((each, each.name or VENDOR_NAMES[each.vendor]) for each in inventory.devices))
    raise NoMatch(
        f"profile {quote(profile.name)} matches no GPU here ({here}). Check its `gpus` and `model`; "
        "`mig` applies to NVIDIA GPUs only, and `compute` to AMD's."
    )


def _check_counts(profile: Profile, inventory: Inventory) -> None:
    for rule in profile.rules:
        present = [each for each in inventory.devices if each.vendor == rule.vendor]
        is_off = rule.gpu_count not in (None, len(present)) or len(present) < (rule.min_gpus or 0)
        if is_off and any(map(rule.is_for_model_of, present)):
            asked = rule.gpu_count or f"at least {rule.min_gpus}"
            raise Impossible(
                f"profile {quote(profile.name)} accounts for {asked} {VENDOR_NAMES[rule.vendor]} GPUs, and this "
                f"machine has {len(present)}. Correct its counts, or its `skippedGPUs`."
            )


def _absent_gpus(profile: Profile, inventory: Inventory) -> Iterator[str]:
    """A profile may serve larger machines too, so naming an absent GPU is no error; but it may be a typo."""
    for number, rule in enumerate(profile.rules, 1):
        present = [each for each in inventory.devices if each.vendor == rule.vendor]
        known, is_meant = {key for each in present for key in keys_of(each)}, any(map(rule.is_for_model_of, present))
        absent = [key for key in (*rule.gpus, *rule.excluded) if is_meant and key not in known]
        if absent:
            names = [ranges(int(key) for key in absent if key.isdigit()), *(k for k in absent if not k.isdigit())]
            yield f"rule {number} names GPU {', '.join(filter(None, names))}, which this machine does not have."
