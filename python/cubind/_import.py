"""What Memory and Event have in common."""

import contextlib
import os
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import NoReturn, TypeVar

from . import _driver
from ._holding import Holding
from ._key import Key
from ._lease import Deadline
from ._wire import Message

_Self = TypeVar("_Self")
_Import = TypeVar("_Import", bound="Import")


class Unique:
    """Something that keeps a lease by being alive. A copy would have the address and not the lease."""

    def __copy__(self: _Self) -> _Self:
        return self

    def __deepcopy__(self: _Self, memo: object) -> _Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a cubind.{type(self).__name__} cannot be pickled: send its key instead")


class Import(Unique):
    def __init__(self, key: Key, device: int | None) -> None:
        self.key = key
        self.device = _driver.choose_device(device, key.gpu)  # its ordinal in this process
        self._closed = False
        self._holding = Holding(self.device)
        self._token = self._holding.add_user(self)

    def _open(self, deadline: Deadline, opener: Callable[[Message], None]) -> None:
        """Asks for the lease, and has opener open what is granted. A failure leaves nothing behind."""
        try:
            self._holding.lease.request(self.key)
            grant = self._holding.lease.answer(deadline)
            try:
                with _driver.current(self.device):
                    opener(grant)
            finally:
                grant.close_fds()
        except BaseException:
            self._holding.abort()
            raise

    def _check_open(self) -> None:
        name = type(self).__name__.lower()
        if self._closed:
            raise ValueError(f"the {name} has been closed")
        if os.getpid() != self._holding.pid:
            raise ValueError(f"the {name} was opened before a fork, and belongs to the parent")

    @contextlib.contextmanager
    def _using(self, size: int = 0) -> Iterator[None]:
        """Keeps a close on another thread from releasing anything meanwhile.

        This adds a user and then reads _closed, and close() does the reverse. So one of them sees the other.
        """
        token = self._holding.add_user(size=size)
        try:
            self._check_open()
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
        self._closed = True
        self._holding.users.pop(self._token, None)
        if not self._holding.users:
            self._holding.release()

    def __enter__(self: _Import) -> _Import:
        self._check_open()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()
