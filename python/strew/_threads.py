"""Keeps Ctrl-C and fork working around long calls into C."""

import atexit
import contextvars
import ctypes as c
import os
import queue
import threading
import weakref
from collections.abc import Callable
from typing import Any

from ._native import Error

# A signal that another thread receives does not wake the main one.
_SECONDS_BETWEEN_LOOKS = 0.05
_SECONDS_TO_STOP = 0.2


class _Job[T]:
    def __init__(self, work: Callable[[], T]) -> None:
        self._work, self._variables = work, contextvars.copy_context()
        self._results: list[T] = []
        self._failures: list[BaseException] = []
        self.unfinished = threading.Lock()
        self.unfinished.acquire()

    def run(self) -> None:
        try:
            self._results.append(self._variables.run(self._work))
        except BaseException as failure:
            self._failures.append(failure)

    def outcome(self) -> T:
        if self._failures:
            raise self._failures.pop()
        return self._results.pop()


type _Inbox = queue.SimpleQueue[_Job[Any]]

# Helpers are kept, since each has a team of OpenMP threads that is slow to start.
_idle: list[_Inbox] = []
_busy: set[_Job[Any]] = set()


def _help(inbox: _Inbox) -> None:
    while True:
        job = inbox.get()
        job.run()
        _idle.append(inbox)
        _busy.discard(job)
        job.unfinished.release()
        del job


def _find_helper() -> _Inbox:
    if _idle:
        return _idle.pop()
    inbox: _Inbox = queue.SimpleQueue()
    threading.Thread(target=_help, args=(inbox,), name="strew", daemon=True).start()
    return inbox


def interruptibly[T](work: Callable[[], T], cancel: Callable[[], None] = lambda: None) -> T:
    """Does `work` so that signal handlers can run meanwhile, and raise.

    Python runs them only on its main thread, and never inside C, so that thread hands the work to a
    helper and waits. After an exception and `cancel`, the helper may go on for a while alone.
    """
    main = threading.main_thread()
    if threading.current_thread() is not main or not main.is_alive():
        return work()
    job, inbox = _Job(work), _find_helper()
    try:
        _busy.add(job)
        inbox.put(job)
        while not job.unfinished.acquire(timeout=_SECONDS_BETWEEN_LOOKS):
            pass
    except BaseException:
        cancel()
        job.unfinished.acquire(timeout=_SECONDS_TO_STOP)
        raise
    return job.outcome()


class Turns:
    """A lock. In a process that was forked while it was held, taking it fails and does not hang."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.is_orphaned = False
        _all_turns.add(self)

    def __enter__(self) -> None:
        if self.is_orphaned:
            raise Error("this process was forked during a call of the program; load it again")
        self.lock.acquire()

    def __exit__(self, *_: object) -> None:
        self.lock.release()


_all_turns: weakref.WeakSet[Turns] = weakref.WeakSet()


def _forget_other_threads() -> None:
    _idle.clear()
    _busy.clear()
    for turns in _all_turns:
        turns.is_orphaned = turns.lock.locked()


@atexit.register
def _skip_destructors_under_helpers() -> None:
    """Exiting would destroy the globals of LLVM and oneDNN while a helper is still using them."""
    if _busy:
        libc = c.CDLL(None)
        libc.on_exit(libc["_exit"], None)


os.register_at_fork(after_in_child=_forget_other_threads)
