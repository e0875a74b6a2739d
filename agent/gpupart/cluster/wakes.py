"""What ends a loop's wait: news from a watch, or a signal to stop."""

from contextlib import suppress
from queue import Empty, SimpleQueue


class Wakes:
    def __init__(self) -> None:
        #: A queue, because a signal handler may put into one.
        self._queue: SimpleQueue[None] = SimpleQueue()
        self.is_stopping = False

    def wake(self) -> None:
        self._queue.put(None)

    def stop(self) -> None:
        self.is_stopping = True
        self.wake()

    def wait(self, seconds: float) -> None:
        with suppress(Empty):
            self._queue.get(timeout=max(0, seconds))
            while True:
                self._queue.get_nowait()
