"""How a run can end, and the errors that end it that way."""

from enum import Enum


class Outcome(str, Enum):
    APPLIED = "applied"
    UNCHANGED = "unchanged"
    SKIPPED = "skipped"
    DEFERRED = "deferred"
    FAILED = "failed"
    INVALID = "invalid"
    BUSY = "busy"
    REBOOT_REQUIRED = "reboot-required"
    NO_DRIVER = "no-driver"

    @property
    def is_settled(self) -> bool:
        """Nothing is left to do or to wait for."""
        return self in (Outcome.APPLIED, Outcome.UNCHANGED, Outcome.SKIPPED)

    @property
    def exit_code(self) -> int:
        return {"failed": 1, "invalid": 2, "busy": 3, "reboot-required": 4, "no-driver": 5}.get(self.value, 0)


class GpupartError(Exception):
    """An expected failure. Its text is for the operator: the GPU, the cause and the next action."""

    outcome = Outcome.FAILED
    #: From a change of AMD memory mode that failed before the driver was unloaded: the GPUs that hold a request.
    left_pending: tuple[str, ...] | None = None

    def within(self, context: str) -> "GpupartError":
        """The same kind of error, saying where it happened."""
        return type(self)(f"{context}: {self}")


class HardwareError(GpupartError):
    """A driver call failed, or did not have its effect."""


class Crashed(HardwareError):
    """The worker died inside a driver call."""


class Hung(HardwareError):
    """A driver call did not return. It may still be running, so nothing more may be asked of the driver."""


class Interrupted(GpupartError):
    """A signal asked the run to stop."""


class BadInput(GpupartError):
    outcome = Outcome.INVALID


class Impossible(BadInput):
    """A well-formed profile that this hardware cannot hold."""


class NoMatch(Impossible):
    """A profile that is meant for other hardware."""


class Busy(GpupartError):
    outcome = Outcome.BUSY


class RebootRequired(GpupartError):
    outcome = Outcome.REBOOT_REQUIRED


class Deferred(GpupartError):
    """A change that goes on once a pod has loaded the driver again."""

    outcome = Outcome.DEFERRED


class NoDriver(GpupartError):
    outcome = Outcome.NO_DRIVER
