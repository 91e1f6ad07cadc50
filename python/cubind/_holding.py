"""The lifetime that memory and events share: a lease, what was opened under it, and its users.

A finalizer or a signal handler can run in the middle of anything, on any thread. So users come and go with no lock,
by single operations on a dictionary, and what a finalizer needs done is done by a background thread.
"""

import contextlib
import itertools
import logging
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable

from . import _driver
from ._errors import DriverError
from ._lease import Lease

_RETRY_SECONDS = 1.0

_Chores = queue.SimpleQueue[Callable[[], None]]
_chores: dict[tuple[int, int], _Chores] = {}  # by process and GPU, so that a busy GPU holds up no other
_starting = threading.RLock()


def _work(chores: _Chores) -> None:
    while True:
        try:
            chores.get()()
        except Exception:
            logging.getLogger("cubind").exception("releasing shared memory or an event failed")
            time.sleep(_RETRY_SECONDS)


def _chores_of(device: int) -> _Chores:
    name = os.getpid(), device
    with _starting:
        if name not in _chores:
            chores = _Chores()
            threading.Thread(target=_work, args=[chores], name="cubind releaser", daemon=True).start()
            _chores[name] = chores
        return _chores[name]


class Holding:
    """A lease, and the steps that close what it granted. It is released after its last user has left."""

    def __init__(self, device: int) -> None:
        self.device = device
        self.lease = Lease()
        self.steps = contextlib.ExitStack()
        self.users: dict[int, int] = {}  # for each user's token, how many bytes it needs
        self.on_leave: Callable[[], None] = lambda: None  # runs when other users remain, and must not block
        self.chores = _chores_of(device)
        self.pid = os.getpid()
        self._tokens = itertools.count()
        self._unmapping = threading.RLock()
        self._released = self._releasing = False

    def add_user(self, owner: object = None, size: int = 0) -> int:
        """Returns a token for leave(). If an owner is given, leave() is also called when that is collected."""
        token = next(self._tokens)
        if owner is not None:
            weakref.finalize(owner, self.leave, token).atexit = False  # type: ignore[misc, unused-ignore]
        self.users[token] = size
        return token

    def leave(self, token: int) -> None:
        self.users.pop(token, None)
        if self.users:
            self.on_leave()
        elif not self._released:
            self.chores.put(self.release)

    def unless_released(self, unmap: Callable[[], None]) -> None:
        """Runs a function with the context current, and never beside or after the release."""
        if os.getpid() == self.pid:
            with self._unmapping:
                if not self._released:
                    with _driver.current(self.device):
                        unmap()

    def release(self) -> None:
        """If it fails or is interrupted before it has closed anything, the background thread tries again."""
        try:
            self.unless_released(self._release)
        except BaseException:
            if not self._released:
                self.chores.put(self.release)
            raise

    def abort(self) -> None:
        """Releases what no work can have used yet."""
        self.unless_released(lambda: self._close(crashed=False))

    def _release(self) -> None:
        if self._releasing:  # this is a signal handler, in the middle of the same call
            return
        try:
            self._releasing = True
            self._close(crashed=not _driver.drain())  # nobody knows which streams have used the memory
        finally:
            self._releasing = False

    def _close(self, crashed: bool) -> None:
        try:
            self._released, self.on_leave = True, lambda: None
            self.steps.close()
        except DriverError:
            if not crashed:  # a context that has crashed refuses everything
                raise
        finally:
            self.lease.release()
