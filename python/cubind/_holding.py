"""The lifetime that memory and events share: a lease, what was opened under it, and its users."""

import contextlib
import itertools
import logging
import os
import queue
import threading
import weakref
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import TypeVar

from . import _driver
from ._errors import DriverError
from ._key import VERSION, Key
from ._lease import Deadline, Lease
from ._wire import Message

# A finalizer can run on any thread, in the middle of anything. So it only puts a release here, for one thread to make.
_releases: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
_releaser: threading.Thread | None = None
_starting = threading.Lock()


def _release_forever() -> None:
    while True:
        try:
            _releases.get()()
        except Exception:
            logging.getLogger("cubind").exception("releasing an import failed")


def _start_releaser() -> None:
    global _releaser
    with _starting:
        if _releaser is None or not _releaser.is_alive():  # a fork ends it
            _releaser = threading.Thread(target=_release_forever, name="cubind releaser", daemon=True)
            _releaser.start()


class Holding:
    """A lease, and the steps that close what it granted. It is released after its last user."""

    def __init__(self, key: Key, device: int, version: int) -> None:
        _start_releaser()
        self.device = device
        self.steps = contextlib.ExitStack()
        self.users: dict[int, int] = {}  # how many bytes each one needs
        self._tokens = itertools.count()
        self._releasing = threading.Lock()
        self._released = False
        self._pid = os.getpid()
        self.lease = Lease(key, version)

    def open(self, deadline: Deadline, opener: Callable[[Message], None]) -> None:
        """Waits for the grant, and has opener open it. A failure leaves nothing behind."""
        try:
            grant = self.lease.answer(deadline)
            try:
                with _driver.current(self.device), contextlib.ExitStack() as undo:
                    undo.push(self.steps)
                    opener(grant)
                    undo.pop_all()
            finally:
                grant.close_fds()
        except BaseException:
            self.lease.release()
            raise

    def add_user(self, size: int, user: object = None) -> int:
        """Keeps the holding until leave() is called with the result, or until any user that is given is collected."""
        token = next(self._tokens)
        self.users[token] = size
        if user is not None:
            weakref.finalize(user, self.leave, token).atexit = False  # type: ignore[misc, unused-ignore]
        return token

    def leave(self, token: int) -> None:
        """It takes no lock, and does not block."""
        if self.users.pop(token, None) is not None and not self.users:
            _releases.put(self.release)

    def release(self) -> None:
        """Nobody knows which streams have used the memory, so this waits for all of the GPU's."""
        if os.getpid() != self._pid:
            return
        with self._releasing:
            if self._released:
                return
            with _driver.current(self.device):
                healthy = _driver.drain()  # if that fails, everything is kept
                self._released = True
                try:
                    self.steps.close()
                except DriverError:
                    if healthy:  # a context that has crashed refuses everything
                        raise
                finally:
                    self.lease.release()


_Self = TypeVar("_Self", bound="Import")


class Import:
    """What Memory and Event have in common."""

    def __init__(self, key: Key, device: int | None, version: int = VERSION) -> None:
        self.key = key
        self.device = _driver.choose_device(device, key.gpu)  # its ordinal in this process
        self._lock = threading.Lock()  # makes closing and adding a user take turns
        self._closed = False
        self._holding = Holding(key, self.device, version)

    def _open(self, deadline: Deadline, opener: Callable[[Message], None]) -> None:
        self._holding.open(deadline, opener)
        self._token = self._holding.add_user(0, self)

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError(f"the {type(self).__name__.lower()} has been closed")

    @contextlib.contextmanager
    def _using(self) -> Iterator[None]:
        """Keeps a close on another thread from releasing anything meanwhile."""
        with self._lock:
            self._check_open()
            token = self._holding.add_user(0)
        try:
            yield
        finally:
            self._holding.leave(token)

    @property
    def revoked(self) -> bool:
        """Whether the exporter wants the key back, or has ended. It is also true once the lease has been given back."""
        return self._holding.lease.error is not None

    def wait_revoked(self, timeout: float | None = None) -> bool:
        """Waits until revoked is true, or for some seconds, and returns it."""
        return self._holding.lease.wait(lambda: False, Deadline(timeout))

    def close(self) -> None:
        """Waits for all of this process's work on the GPU, and ends the lease.

        While any array or tensor is left, close does neither. A thread of this package does both after the last.
        """
        with self._lock:
            self._closed = True
            self._holding.users.pop(self._token, None)
        if not self._holding.users:
            self._holding.release()

    def __enter__(self: _Self) -> _Self:
        self._check_open()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()
