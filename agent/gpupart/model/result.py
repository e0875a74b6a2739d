"""How one `apply` or `boot` ended."""

from dataclasses import dataclass, field
from typing import Literal

from gpupart.model.errors import Outcome
from gpupart.model.holder import Holder
from gpupart.model.inventory import Inventory


@dataclass(frozen=True)
class Rollback:
    state: Literal["restored", "failed", "not-tried"]
    reason: str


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
    #: The hardware as it was last read.
    inventory: Inventory = field(default_factory=Inventory)
