"""The engine's loop: plan, perform one stage, read back."""

from collections.abc import Callable
from dataclasses import dataclass, field

from gpupart.host.records import FatalReloads
from gpupart.host.session import Session, doing
from gpupart.model.errors import BadInput, Crashed, Deferred, GpupartError, HardwareError, Hung, RebootRequired
from gpupart.planning import findings
from gpupart.planning.plan import plan
from gpupart.planning.steps import LoadDriver, ResetGpus, SetMemoryMode, Step
from gpupart.planning.target import Target

#: Twice what the longest plan needs. It only matters if something else keeps changing the GPUs.
MAX_ROUNDS = 14


@dataclass
class Converger:
    session: Session
    #: What to write in the journal for the length of a driver reload, in case this run never comes out of it.
    if_fatal: FatalReloads | None = None
    steps: int = 0
    lost_a_reload: bool = False
    #: Signals to stop that have been answered already.
    _answered: int = field(default=0, init=False)

    def converge(self, aim: Callable[[], Target], keep_going: bool) -> list[GpupartError]:
        """Brings the GPUs to `aim()`, which is asked again after each look at the hardware.

        A GPU that needs a reboot is set aside, and with `keep_going` so is one that fails. Their errors are
        returned; any other is raised.
        """
        errors: list[GpupartError] = []
        aside: set[str] = set()
        tried: set[tuple[str, object]] = set()
        for _ in range(MAX_ROUNDS):
            target = aim().without(aside)
            work = plan(self.session.inventory, target, self.session.busy)
            if not work.stages:
                return errors + [HardwareError(line) for line in findings.miscounts(self.session.inventory, target)]
            total = self.steps + len(work.steps)
            for step in work.stages[0]:
                if aside.issuperset(step.gpus):
                    continue
                self.session.stop.check(self._answered)
                try:
                    self._perform_once(step, total, tried)
                except (Hung, BadInput):
                    raise
                except GpupartError as error:
                    if not keep_going and not isinstance(error, RebootRequired):
                        raise
                    errors.append(error)
                    aside.update(step.gpus)
            self.look()
        raise HardwareError("the GPUs keep changing. `gpupart doctor` looks for another manager.")

    def answer_signals(self) -> None:
        """Lets a rollback run although a signal has asked us to stop. A further one ends that too."""
        self._answered = len(self.session.stop.names)

    def look(self) -> None:
        """Observes the GPUs, first loading a driver that we unloaded and did not get to load again."""
        session = self.session
        gone = session.observe().without_driver("amd")
        if session.journal.reloading:
            if gone:
                self._perform(LoadDriver(gone), self.steps + 1)
                session.observe()
            session.record(reloading=False)

    def _perform_once(self, step: Step, total: int, tried: set[tuple[str, object]]) -> None:
        """A step that the planner asks for twice had no effect. So no GPU is reset or reloaded twice."""
        keys = {(gpu, step.kind if isinstance(step, ResetGpus | SetMemoryMode) else step) for gpu in step.gpus}
        if keys & tried:
            with doing(self._describe(step)):
                if isinstance(step, ResetGpus):
                    raise RebootRequired("the mode is still pending after the reset. Reboot the machine.")
                raise HardwareError(
                    "the driver reported success, but reading back shows no change. Look in `dmesg`; "
                    "`gpupart doctor` looks for another manager."
                )
        tried |= keys
        if isinstance(step, ResetGpus) and self.session.host.skips_reset:
            label = self.session.inventory.label(step.gpus)
            raise RebootRequired(f"{label}: the MIG mode is pending, since the reset was skipped. Reset or reboot.")
        self._perform(step, total)

    def _perform(self, step: Step, total: int) -> None:
        session, text = self.session, self._describe(step)
        session.progress.begin(text, self.steps, total, isinstance(step, ResetGpus | SetMemoryMode | LoadDriver))
        started = session.machine.clock.now()
        with doing(text):
            if isinstance(step, SetMemoryMode | LoadDriver):
                self._reload(step)
            else:
                session.worker.perform(step)
        self.steps += 1
        session.progress.end(session.machine.clock.now() - started)

    def _reload(self, step: SetMemoryMode | LoadDriver) -> None:
        session, earlier = self.session, self.session.journal
        requests = step.requests if isinstance(step, SetMemoryMode) else ()
        asked = {gpu: request.memory for request in requests for gpu in request.gpus}
        if asked and asked == earlier.left_to_kmm:
            session.record(left_to_kmm={})
            raise HardwareError("KMM has loaded amdgpu again, and the firmware kept its mode. Look for NPS in `dmesg`.")
        has_kmm = session.host.has_kmm  # then modprobe would load the wrong module, so no later run may try
        session.record(
            reloading=not has_kmm,
            left_to_kmm=asked if has_kmm else {},
            pending_memory=earlier.pending_memory | asked if asked else {},
            fatal_reloads=self.if_fatal or earlier.fatal_reloads,
        )
        try:
            session.worker.perform(step)
        except (Crashed, Hung):
            self.lost_a_reload = True
            raise  # nobody knows how far it got, so the journal stands
        except GpupartError as error:
            left = error.left_pending
            pending = {} if left is None else earlier.pending_memory | {gpu: asked[gpu] for gpu in left}
            left_to_kmm = asked if isinstance(error, Deferred) else {}
            session.record(pending_memory=pending, left_to_kmm=left_to_kmm, fatal_reloads=earlier.fatal_reloads)
            raise
        session.record(reloading=False, pending_memory={}, fatal_reloads=earlier.fatal_reloads)

    def _describe(self, step: Step) -> str:
        return f"{self.session.inventory.label(step.gpus)}: {step}"
