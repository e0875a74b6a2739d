"""A change as a transaction: refuse, or record the intent, act, read back, and undo what went wrong."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from gpupart.host import clients, containers, reboot
from gpupart.host.converge import Converger
from gpupart.host.hooks import run_hooks
from gpupart.host.records import Saved
from gpupart.host.session import Preview, Session
from gpupart.model.errors import (
    BadInput,
    Busy,
    Deferred,
    GpupartError,
    HardwareError,
    Hung,
    Impossible,
    Interrupted,
    Outcome,
    RebootRequired,
)
from gpupart.model.holder import Holder
from gpupart.model.inventory import NvidiaGpu, Vendor
from gpupart.model.result import Rollback
from gpupart.planning.resolve import fault_error
from gpupart.planning.roster import roster_of
from gpupart.planning.steps import Disruption
from gpupart.planning.target import Target, snapshot
from gpupart.profiles.rules import Profile


@dataclass
class Change:
    converger: Converger
    profile: Profile
    #: The source to save the profile under. None does not save it.
    save_as: str | None
    #: A live change is all or nothing. A boot has nothing to protect, and partitions what it can.
    is_live: bool
    #: Vendors whose driver a pod has yet to bring.
    deferred: Collection[Vendor] = ()
    #: If given, all that the change may disrupt.
    drained: Collection[Disruption] | None = None

    warnings: list[str] = field(default_factory=list, init=False)
    blockers: tuple[Holder, ...] = field(default=(), init=False)
    rollback: Rollback | None = field(default=None, init=False)
    #: Not counting a rollback's.
    steps: int = field(default=0, init=False)

    @property
    def session(self) -> Session:
        return self.converger.session

    def run(self) -> Outcome:
        """From the hardware as last observed. Raises the error that any other outcome ends in."""
        session = self.session
        try:
            preview = session.preview(self.profile, at_boot=not self.is_live)
        except Impossible:
            self._withdraw_if_unchecked()
            raise
        self.warnings += preview.target.warnings
        if self.is_live and preview.target.faults:
            raise fault_error(preview.target.faults)
        self._refuse_beyond_drain(preview)
        self._refuse_if_held(clients.immovable(preview, session.settings))
        if not preview.plan.steps and not session.journal.is_cut_short:
            self._converge()
            return Outcome.UNCHANGED

        gpus = sorted(preview.plan.gpus | {each.address for each in session.journal.before})
        env = {"GPUPART_PROFILE": self.profile.name, "GPUPART_GPUS": ",".join(gpus)}
        outcome = Outcome.FAILED
        is_resumed = session.journal.is_cut_short
        session.record(unfinished=True)
        try:
            self._prepare(preview, env)
            self._change(preview, is_resumed)
            outcome = Outcome.APPLIED if self.steps else Outcome.UNCHANGED
        except GpupartError as error:
            outcome = error.outcome
            raise
        finally:
            env["GPUPART_OUTCOME"] = outcome.value
            self.warnings += run_hooks(session, "after", session.settings.hooks.after, env)
            session.record(unfinished=False)
        return outcome

    def _withdraw_if_unchecked(self) -> None:
        """A layout that was saved before an old driver could check it has now proved impossible."""
        session, saved = self.session, self.session.saved
        if saved and saved.hash == self.profile.hash and not Target(saved.target).is_complete:
            session.host.state.replace_saved(saved.displaced)
            session.saved = saved.displaced
            self.warnings.append("the profile could not be checked when it was saved, and is saved no longer.")
            self.rollback = self._roll_back()

    def _refuse_beyond_drain(self, preview: Preview) -> None:
        if self.drained is None:
            return
        if beyond := [each.gpu for each in preview.plan.disrupts if not any(d.covers(each) for d in self.drained)]:
            raise Busy(f"{preview.inventory.label(beyond)}: the change would now disrupt more than has been drained.")

    def _refuse_if_held(self, blockers: tuple[Holder, ...]) -> None:
        if blockers:
            self.blockers = blockers
            raise clients.busy_error(self.session.inventory, blockers)

    def _prepare(self, preview: Preview, env: dict[str, str]) -> None:
        session = self.session
        session.stop.check()
        hooks = session.settings.hooks.before
        if failure := next(run_hooks(session, "before", hooks, env), None):
            raise GpupartError(failure)
        # A service may not have let go, and a workload may have started in the meantime.
        if clients.stop_services(session, preview) or hooks or preview.blockers:
            self._refuse_if_held(preview.plan.blockers(session.find_holders()))
        session.stop.check()

    def _change(self, preview: Preview, is_resumed: bool) -> None:
        session = self.session
        # After a run that was cut short, the layout to go back to is the one from before that run.
        owed = session.journal.before
        fresh = snapshot(preview.inventory, preview.plan.gpus - {each.address for each in owed})
        session.record(before=owed + fresh)
        touches_mig = any(
            isinstance(gpu, NvidiaGpu) and (is_resumed or gpu.address in preview.plan.gpus)
            for gpu in preview.inventory.gpus
        )
        try:
            self._converge()
        except (RebootRequired, Deferred):
            raise
        except Hung:
            touches_mig = False  # NVIDIA's tools would hang too
            if self.is_live:
                self.rollback = Rollback("not-tried", "the driver is not answering. The next run sets it right.")
            raise
        except GpupartError as error:
            if self.is_live or isinstance(error, BadInput):
                self.rollback = self._roll_back()
            elif not isinstance(error, Interrupted):
                session.record(before=())
            raise
        finally:
            if touches_mig:
                self.warnings += containers.refresh(session.machine, session.settings)

    def _converge(self) -> None:
        """Ends with the profile read back and saved, or saved and waiting for a reboot."""
        session = self.session
        try:
            errors = self.converger.converge(self._aim, keep_going=not self.is_live)
        finally:
            self.steps = self.converger.steps
        target = self._aim()
        if faults := [
            fault for fault in target.faults if not (fault.vendor in self.deferred and fault.problem == "no-driver")
        ]:
            errors.append(fault_error(faults))
        text = "\n".join(map(str, errors))
        if not all(isinstance(error, RebootRequired) for error in errors):
            kinds = {type(error) for error in errors}
            raise (kinds.pop() if len(kinds) == 1 else HardwareError)(text)
        if errors:
            reboot.check_not_spent(session, self.profile.hash, text)
        if self.save_as and not self.deferred:
            save(session, self.profile, self.save_as, target)
        if target.is_complete:  # otherwise the reboot may yet show that MIG has to go off again
            self._close_journal()
        if errors:
            raise RebootRequired(text)

    def _close_journal(self) -> None:
        """A driver that KMM has yet to load stays owed."""
        session = self.session
        session.record(
            before=(), left_to_kmm=session.journal.left_to_kmm if session.inventory.without_driver("amd") else {}
        )

    def _aim(self) -> Target:
        target = self.session.target_for(self.profile, at_boot=not self.is_live)
        if self.is_live and target.faults:
            raise fault_error(target.faults)
        return target

    def _roll_back(self) -> Rollback:
        session = self.session
        before = Target(session.journal.before)
        session.progress.note("rolling back")
        self.converger.answer_signals()
        try:
            self.converger.look()
            errors = self.converger.converge(lambda: before, keep_going=True)
            if faults := [fault for fault in session.inventory.faults if before.at(fault.address)]:
                errors.append(fault_error(faults))
            if not errors:
                self._close_journal()
                reboot.forget_unused(session)
        except GpupartError as error:
            errors = [error]
        if errors:
            return Rollback("failed", "\n".join([*map(str, errors), "The next `apply` or `boot` tries again."]))
        label = session.inventory.label(each.address for each in before.gpus)
        return Rollback("restored", f"{label} went back to the previous layout.")


def save(session: Session, profile: Profile, source: str, target: Target) -> None:
    roster = roster_of(session.inventory) or session.roster
    saved = Saved(profile.name, profile.hash, source, profile.rules, target.gpus, roster, session.settings.profile)
    saved = replace(saved, services=profile.services)
    if not target.is_complete and (earlier := session.saved):
        saved = replace(saved, displaced=earlier if Target(earlier.target).is_complete else earlier.displaced)
    if saved != session.saved:
        session.host.state.write(saved)
        session.saved = saved
