"""A machine, with the folders that gpupart uses on it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from gpupart.hardware.machine import Machine
from gpupart.host.settings import Settings, load_settings
from gpupart.host.state import State
from gpupart.profiles.library import Library

CONFIG_DIR = "/etc/gpupart"
STATE_DIR = "/var/lib/gpupart"


@dataclass(frozen=True)
class Host:
    machine: Machine
    config_dir: Path
    state: State
    #: From the command line, in place of the setting.
    timeout: float | None = None
    #: Where the machine's files are, for libraries that open them themselves.
    root: Path = Path("/")

    @property
    def settings_file(self) -> Path:
        return self.config_dir / "config.yaml"

    def settings(self) -> Settings:
        return self.with_overrides(load_settings(self.settings_file))

    def with_overrides(self, settings: Settings) -> Settings:
        return replace(settings, timeout=self.timeout) if self.timeout else settings

    def library(self, files: Iterable[str] = ()) -> Library:
        return Library.load(self.config_dir / "profiles.d", files)
