"""The state folder: versioned JSON, each file replaced whole or not at all, and the lock."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from gpupart.host.records import Journal, Mirror, Saved
from gpupart.model.codec import decode, encode
from gpupart.model.errors import BadInput, Busy, GpupartError
from gpupart.model.result import Result

VERSION = 1
MIRROR_FILE = "cluster-profiles.json"

Record = TypeVar("Record", Saved, Journal, Result, Mirror)

#: Each record's file, and what is lost by setting a damaged one aside.
_FILES = {
    Saved: ("profile.json", "then run `gpupart apply` again"),
    Journal: ("journal.json", "then check that the GPUs' services are running"),
    Result: ("result.json", "it holds only the last run's outcome"),
    Mirror: (MIRROR_FILE, "the agent writes it again"),
}


@dataclass(frozen=True)
class State:
    folder: Path

    def read(self, kind: type[Record]) -> Record | None:
        name, loss = _FILES[kind]
        path = self.folder / name
        remedy = f"Restore it, or set it aside with `mv {path} {path}.bad`; {loss}."
        try:
            document = json.loads(path.read_bytes())
            version = decode(int, document.get("version") if isinstance(document, dict) else None)
            if version <= VERSION:
                return decode(kind, document)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise BadInput(f"cannot read {path}: {error.strerror}. {_advice(error)}") from None
        except (ValueError, RecursionError, BadInput) as error:
            raise BadInput(f"{path} is damaged ({error}). {remedy}") from None
        raise BadInput(
            f"{path} is in format {version}, from a newer gpupart; this one reads up to {VERSION}. "
            f"Upgrade gpupart, or set the file aside with `mv {path} {path}.newer`; {loss}."
        )

    def write(self, record: Saved | Journal | Result | Mirror) -> None:
        """Needs the lock; for the Mirror, the survey's."""
        self._store(type(record), None if isinstance(record, Journal) and record.is_empty else record)

    def replace_saved(self, saved: Saved | None) -> None:
        self._store(Saved, saved)

    def _store(self, kind: type, record: object) -> None:
        path = self.folder / _FILES[kind][0]
        try:
            if record is None:
                path.unlink(missing_ok=True)
            else:
                draft = path.with_name(f".{path.name}.new")
                with draft.open("w") as file:
                    file.write(json.dumps({"version": VERSION} | encode(record), indent=1) + "\n")
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(path)
            _sync(self.folder)
        except OSError as error:
            raise GpupartError(f"cannot write {path}: {error.strerror}. {_advice(error)}") from None

    @contextmanager
    def lock(self, name: str = "lock") -> Iterator[int]:
        """Yields the lock's descriptor. The lock lasts until every process that shares it has gone."""
        path = self.folder / name
        try:
            if not self.folder.is_dir():
                self.folder.mkdir(parents=True, exist_ok=True)
                _sync(self.folder.parent)
            # Private, because whoever can open the file can hold the lock.
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise BadInput(f"cannot use {self.folder}: {error.strerror}. {_advice(error)}") from None
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Busy(
                    "another gpupart is running, or one of its driver calls has yet to return. "
                    f"Wait and try again; `fuser -v {path}` names the process."
                ) from None
            yield descriptor
        finally:
            os.close(descriptor)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _advice(error: OSError) -> str:
    if isinstance(error, PermissionError):
        return "Run gpupart as root."
    return "Make it a writable folder with free space, or set GPUPART_STATE_DIR to one."
