"""Many calls at once, for work that only waits for a server."""

import queue
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from typing import Self

from qe_ray.console import say
from qe_ray.formatting import counted

_GRACE_SECONDS = 60  # for the calls that are under way when the work ends early
_stopping: ContextVar[threading.Event] = ContextVar("stopping")


class _Stopped(BaseException):
    """Ends a call whose work was given up. It is no Exception, so that nothing takes it for a row's fault."""


def pause(seconds: float) -> None:
    """Sleeps. On a thread of `Workers` that are stopping, it ends the call instead."""
    if _stopping.get(threading.Event()).wait(seconds):
        raise _Stopped


class Workers[Item, Result]:
    """Threads that call `function` on each item, from when the `with` block begins.

    The first error stops them all. However the block ends, no new call starts, and those under way get time to
    finish, so that `arrived` can still give their results. The threads are daemons, unlike an executor's, so
    that a server that hangs cannot keep the process alive.
    """

    def __init__(self, function: Callable[[Item], Result], items: Iterable[Item], count: int) -> None:
        self._function, self._items, self._count = function, iter(items), count
        self._results: queue.SimpleQueue[Result] = queue.SimpleQueue()
        self._errors: list[BaseException] = []
        self._items_lock, self._stopping = threading.Lock(), threading.Event()
        self._running = 0
        self._changed = threading.Condition()

    def __enter__(self) -> Self:
        try:
            for _ in range(self._count):
                with self._changed:
                    threading.Thread(target=self._work, daemon=True).start()
                    self._running += 1
        except BaseException:
            self._stopping.set()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        with self._changed:
            if not self._changed.wait_for(lambda: not self._running, 1):
                say(f"Waiting for the answers to {counted(self._running, 'request')}. Ctrl-C gives them up.")
                self._changed.wait_for(lambda: not self._running, _GRACE_SECONDS)

    def wait(self, seconds: float | None = None) -> bool:
        """Whether the work ended within that time. Raises the first error of any call."""
        with self._changed:
            has_ended = self._changed.wait_for(lambda: bool(self._errors) or not self._running, seconds)
        if self._errors:
            raise self._errors[0]
        return has_ended

    def arrived(self) -> list[Result]:
        """The results since this was last called, in no particular order."""
        return [self._results.get() for _ in range(self._results.qsize())]

    def _work(self) -> None:
        _stopping.set(self._stopping)
        try:
            with suppress(_Stopped):
                while not self._stopping.is_set():
                    with self._items_lock:
                        try:
                            item = next(self._items)
                        except StopIteration:
                            return
                    self._results.put(self._function(item))
        except BaseException as error:
            self._errors.append(error)
            self._stopping.set()
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()
