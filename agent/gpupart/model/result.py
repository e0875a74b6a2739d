"""How one `apply` or `boot` ended."""

from dataclasses import dataclass, field
from typing import Literal

from gpupart.model.errors import Outcome
from gpupart.model.holder import Holder
from gpupart.model.inventory import Inventory

#: Those that change a running node, all or nothing.
LIVE_COMMANDS = ("apply", "agent")


@dataclass(frozen=True)
class Rollback:
    state: Literal["restored", "failed", "not-tried"]
    reason: str


@dataclass(frozen=True)
class Verdict:
    """Whether this boot has got its partitions. The cordon and kubelet's gate follow it."""

    outcome: Outcome
    reason: str
    profile: str | None = None
    source: str | None = None


@dataclass(frozen=True, kw_only=True)
class Result:
    outcome: Outcome
    reason: str
    command: str
    profile: str | None = None
    hash: str | None = None
    source: str | None = None
    boot_id: str = ""
    #: Steps that were carried out, not counting a rollback's.
    steps: int = 0
    seconds: float = 0.0
    rollback: Rollback | None = None
    #: What blocked a run that ended as busy.
    holders: tuple[Holder, ...] = ()
    warnings: tuple[str, ...] = ()
    #: Handed on from run to run within a boot.
    verdict: Verdict | None = None
    #: The hardware as it was last read.
    inventory: Inventory = field(default_factory=Inventory)

    def verdict_after(self, earlier: Verdict | None) -> Verdict | None:
        """A refusal changes nothing, and a failed `apply` is rolled back, so neither overturns a verdict."""
        is_refusal = self.outcome in (Outcome.INVALID, Outcome.BUSY)
        if self.command in LIVE_COMMANDS:
            counts = self.outcome.is_settled or (self.command, self.outcome) == ("agent", Outcome.REBOOT_REQUIRED)
        else:
            counts = not is_refusal or (earlier is None and self.command == "boot")
        return Verdict(self.outcome, self.reason, self.profile, self.source) if counts else earlier
