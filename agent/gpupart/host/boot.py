"""`gpupart boot`: choose the profile, wait for the driver, and partition what can be."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from gpupart.host.change import Change
from gpupart.host.converge import Converger
from gpupart.host.engine import Ending, Run, leave_alone, locked_run
from gpupart.host.host import Host
from gpupart.host.progress import Progress
from gpupart.host.records import FatalReloads, Journal
from gpupart.host.session import Session
from gpupart.host.sources import SKIP, Choice, Source, kernel_source, profile_from, requested, sources
from gpupart.model.errors import HardwareError, Outcome
from gpupart.model.inventory import DRIVERS, AmdGpu, Device, Fault, Vendor, label_all
from gpupart.model.result import Result
from gpupart.model.standing import Request
from gpupart.planning.resolve import covered_faults
from gpupart.profiles.builtin import UNMANAGED
from gpupart.profiles.rules import Profile

MAX_FATAL_RELOADS = 2


def boot(host: Host, progress: Progress, environ: Mapping[str, str]) -> Result:
    # The rescue switch has to work whatever is wrong with the settings or the state.
    if kernel_source(host.machine) == SKIP:
        reason = "the kernel command line has gpupart.skip, so the GPUs are left alone."
        return Result(
            outcome=Outcome.SKIPPED, reason=reason, command="boot", source="kernel", boot_id=host.machine.boot_id
        )
    return locked_run(host, "boot", progress, lambda run: _boot(run, environ))


def _boot(run: Run, environ: Mapping[str, str]) -> Ending:
    session = run.session
    found = sources(session.machine, session.settings, session.saved, environ)
    if not found:
        return _undo_only(run)
    source = found[0]
    run.source = source.source
    return _boot_into(run, Choice(source.source, profile_from(source, session.host, session.saved)))


def boot_into_label(host: Host, progress: Progress, request: Request) -> Result:
    """As a boot would: before kubelet there is still nothing to protect."""

    def work(run: Run) -> Ending:
        return _boot_into(run, Choice("label", requested(run.session, request)))

    return locked_run(host, "sync", progress, work)


def _boot_into(run: Run, choice: Choice) -> Ending:
    session, profile = run.session, choice.profile
    run.source, run.profile = choice.source, profile
    if not profile.rules:
        return leave_alone(session, profile, choice.save_as)

    with counting_fatal_reloads(session, profile) as converger:
        session.progress.note(f"profile {profile.name}, from {Source(choice.source, profile.name)}")
        deferred = _wait_for_gpus(converger, profile)
        ending = run.carry_out(Change(converger, profile, choice.save_as, is_live=False, deferred=deferred))
    if deferred:
        drivers = " and ".join(DRIVERS[vendor] for vendor in deferred)
        return Outcome.DEFERRED, (
            f"this host has no {drivers} driver of its own, so a pod has to bring it, after kubelet starts. "
            "If the host does load one, only late, set `driver: host` to wait for it."
        )
    return ending


@contextmanager
def counting_fatal_reloads(session: Session, profile: Profile) -> Iterator[Converger]:
    """For runs that start by themselves, and so could crash a machine at every boot."""
    deaths = check_reloads(session.journal, profile)
    converger = Converger(session, FatalReloads(profile.hash, deaths + 1, session.journal.boot_id))
    try:
        yield converger
    finally:
        # Only this profile's count: a boot into the saved one comes before every try at a new label.
        fatal = session.journal.fatal_reloads
        if fatal and fatal.hash == profile.hash and not converger.lost_a_reload:
            session.record(fatal_reloads=None)


def check_reloads(journal: Journal, profile: Profile) -> int:
    """How many boots before this one died in a reload. Raises if that is too many."""
    fatal = journal.fatal_reloads
    deaths = fatal.count - (fatal.boot_id == journal.boot_id) if fatal and fatal.hash == profile.hash else 0
    if deaths >= MAX_FATAL_RELOADS:
        raise HardwareError(
            f"{MAX_FATAL_RELOADS} boots in a row died inside a reload of amdgpu, so boots now leave the hardware "
            "alone. See `journalctl -k -b -1` for the cause. A `gpupart apply` that succeeds lifts this."
        )
    return deaths


def _undo_only(run: Run) -> Ending:
    if not run.session.journal.is_cut_short:
        return (Outcome.SKIPPED, "no profile is chosen, so there is nothing to do. `gpupart apply` chooses one.")
    converger = Converger(run.session)
    converger.look()
    outcome, _ = run.carry_out(Change(converger, UNMANAGED, None, is_live=False))
    return outcome, "undid a change that was cut short. No profile is chosen."


def _wait_for_gpus(converger: Converger, profile: Profile) -> list[Vendor]:
    """Until the profile's GPUs are usable or time is up. Returns the vendors that are not worth waiting for."""
    session = converger.session
    clock = session.machine.clock
    patience = min(session.settings.driver_wait, session.settings.timeout)
    deadline = clock.now() + patience
    is_from_pod: dict[Vendor, bool] = {}
    announced = False
    while True:
        converger.look()
        late = _late(session, profile)
        driverless = {each.vendor for each in late if isinstance(each, Fault) and each.problem == "no-driver"}
        for vendor in driverless - is_from_pod.keys():
            is_from_pod[vendor] = comes_from_a_pod(session, vendor)
        deferred = sorted(vendor for vendor in driverless if is_from_pod[vendor])
        awaited = [each for each in late if each.vendor not in deferred]
        if not awaited or clock.now() >= deadline:
            return deferred
        if not announced:
            announced = True
            session.progress.note(f"waiting up to {patience:g} s for {label_all(awaited)}")
        clock.wait_for_devices(deadline - clock.now())
        session.stop.check()


def _late(session: Session, profile: Profile) -> list[Device]:
    inventory = session.inventory
    covered = covered_faults(profile, inventory)
    # A reload affects every AMD GPU, covered or not, so none may still be starting.
    has_amd = any(rule.vendor == "amd" for rule in profile.rules)
    return [
        *(
            fault
            for fault in inventory.faults
            if fault.problem in ("no-driver", "not-ready")
            and (fault in covered or (has_amd and (fault.vendor, fault.problem) == ("amd", "not-ready")))
        ),
        *(gpu for gpu in inventory.gpus if has_amd and isinstance(gpu, AmdGpu) and not gpu.partitions),
    ]


def comes_from_a_pod(session: Session, vendor: Vendor) -> bool:
    """The host will not load a module that it lacks, or that is blacklisted, as KMM has amdgpu."""
    if session.settings.driver != "auto":
        return session.settings.driver == "pod"
    # NVIDIA's library loads its module by name, which a blacklist does not prevent.
    blacklist = ["--use-blacklist"] if vendor == "amd" else []
    recipe = session.machine.run(["modprobe", "--show-depends", *blacklist, DRIVERS[vendor]], session.settings.timeout)
    return not (
        recipe.ok and any(line.startswith(("insmod ", "install ", "builtin ")) for line in recipe.output.splitlines())
    )
