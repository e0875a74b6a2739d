"""A local copy of some objects, kept current through dropped connections, expired versions and outages."""

import random
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from gpupart.cluster.api import Api, ApiError, Json

T = TypeVar("T")

_GONE = 410
_WATCH_SECONDS = (120, 240)


def back_off(failures: int, first: float = 0.25, longest: float = 15.0) -> float:
    """Spread out, so that a fleet does not return to a recovering server all at once."""
    return min(longest, first * 2.0 ** min(failures - 1, 30)) * random.uniform(0.5, 1)


class Watch(Generic[T]):
    def __init__(self, api: Api, path: str, parse: Callable[[Json], T], **selectors: str) -> None:
        self._api, self._path, self._parse, self._selectors = api, path, parse, selectors
        #: Replaced whole, so that other threads need no lock. None until the first list.
        self._by_uid: dict[str, T] | None = None
        self.is_current = False

    @property
    def has_listed(self) -> bool:
        return self._by_uid is not None

    @property
    def items(self) -> list[T]:
        return list((self._by_uid or {}).values())

    def read_now(self) -> list[T]:
        """From the server, for a decision that must not rest on a copy."""
        return [self._parse(item) for item in self._api.items(self._path, **self._selectors)]

    def start(self, on_change: Callable[[], None], on_error: Callable[[ApiError], None]) -> None:
        threading.Thread(target=self._follow, args=(on_change, on_error), daemon=True).start()

    def _follow(self, on_change: Callable[[], None], on_error: Callable[[ApiError], None]) -> None:
        version, failures = None, 0
        while True:
            started = time.monotonic()
            try:
                version = version or self._list(on_change)
                seconds = random.randint(*_WATCH_SECONDS)
                for event in self._api.watch(self._path, seconds, resourceVersion=version, **self._selectors):
                    version = event["object"]["metadata"]["resourceVersion"]
                    self._take(event, on_change)
            except Exception as fault:  # a thread that ended would leave a stale copy, and no one the wiser
                error = fault if isinstance(fault, ApiError) else ApiError(f"cannot read {self._path}: {fault!r}")
                version = None  # a list also tells that the server is back, which a quiet watch would not
                if error.status != _GONE:
                    self.is_current = False
                    on_error(error)
            # Also after a watch that ends at once without an error, which would otherwise spin.
            failures = failures + 1 if time.monotonic() - started < 10 else 1
            time.sleep(back_off(failures))

    def _list(self, on_change: Callable[[], None]) -> str:
        found, version = dict[str, T](), ""
        for page in self._api.pages(self._path, **self._selectors):
            version = page["metadata"]["resourceVersion"]
            found |= {item["metadata"]["uid"]: self._parse(item) for item in page.get("items") or ()}
        self._by_uid, self.is_current = found, True
        on_change()
        return version

    def _take(self, event: Json, on_change: Callable[[], None]) -> None:
        if event["type"] == "BOOKMARK":
            return
        uid, items = event["object"]["metadata"]["uid"], dict(self._by_uid or {})
        if event["type"] == "DELETED":
            items.pop(uid, None)
        else:
            items[uid] = self._parse(event["object"])
        if items != self._by_uid:
            self._by_uid = items
            on_change()
