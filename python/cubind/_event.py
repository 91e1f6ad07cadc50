"""Another process's event."""

import contextlib
import operator
import os
import threading
import time
from collections.abc import Iterator
from typing import Any

from . import _driver
from ._driver import call
from ._errors import AbandonedError, BadKeyError, NoExporterError
from ._import import Import
from ._key import Key
from ._lease import Deadline
from ._page import Page, State
from ._signal import Signal
from ._wire import Message, Type

_ABANDONED = "the process that recorded the event has ended, or its work before the record has failed"


def open_event(key: str | bytes | Key, device: int | None = None, timeout: float | None = 30) -> "Event":
    """Opens the event of a key. The arguments are those of open_memory."""
    return Event(Key.parse(key), device, Deadline(timeout))


def _handle_of(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    try:
        handle = operator.index(getattr(stream, "cuda_stream", getattr(stream, "ptr", stream)))
    except TypeError:
        raise TypeError(f"{stream!r} is not a stream of PyTorch or CuPy, or a stream's handle") from None
    if not 0 <= handle < 1 << 64:
        raise ValueError(f"{handle} is not a stream's handle")
    return handle


class Event(Import):
    """An event from open_event. A wait is for the record that is the latest when the wait begins.

    So the producer must record first, and then tell the consumer. A stream is one of PyTorch or CuPy, an object with
    __cuda_stream__, or a handle, and must be of the event's device.
    """

    def __init__(self, key: Key, device: int | None, deadline: Deadline) -> None:
        if key.kind != "event":
            raise BadKeyError(f"the key is of {key.kind} memory: use open_memory")
        super().__init__(key, device)
        self._callers: list[int] = []  # the threads that are in a call
        self._open(deadline, self._map)

    def _map(self, grant: Message) -> None:
        if grant.type != Type.GRANTED_EVENT:
            raise NoExporterError(f"the exporter answered a key of an event with {grant.type.name}")
        grant.check_fds(1)
        steps, lease = self._holding.steps, self._holding.lease
        page = Page(grant.fds[0], grant.seat)
        lease.on_exporter_lost = page.exporter_ended
        lease.check()
        self._health = call("cuEventCreate", 0)  # it is never recorded, so a query fails only if the GPU has
        steps.callback(call, "cuEventDestroy", self._health)
        self._signal = Signal(steps, page, self.device)

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        self._callers.append(threading.get_ident())
        try:
            with self._using(), _driver.current(self.device):
                yield
        finally:
            self._callers.remove(threading.get_ident())

    @contextlib.contextmanager
    def _queueing(self, stream: object) -> Iterator[int]:
        handle = _handle_of(stream)
        with self._calling():
            if call("cuStreamIsCapturing", handle):
                raise ValueError("the stream is being captured into a graph, which cannot use a shared event")
            yield handle

    def record(self, stream: object) -> None:
        """Sets the event to the point after the work that is queued on a stream.

        If an earlier wait_on() of this process is lost, and check() has not reported that, the record is lost too.
        """
        with self._queueing(stream) as handle:
            self._signal.record(handle)

    def wait_on(self, stream: object) -> None:
        """Makes a stream's later work wait for the event. The caller does not wait.

        If the recording process fails first, the stream goes on. So call check() before you trust the work's results.
        """
        with self._queueing(stream) as handle:
            self._signal.wait(handle)

    def check(self) -> None:
        """Raises AbandonedError, once, if a stream went on from wait_on() although the recording process had failed."""
        if self._signal.take_loss():
            raise AbandonedError(f"a stream went on without the event: {_ABANDONED}")

    def _latest(self) -> int:
        with self._calling():
            return self._signal.page.latest()

    def _reached(self, record: int) -> bool:
        with self._calling():
            state = self._signal.state(record)
            if state == State.LOST:
                raise AbandonedError(_ABANDONED)
            call("cuEventQuery", self._health)
            return state == State.REACHED

    def done(self) -> bool:
        """Returns whether the event has been reached. It raises AbandonedError if it never will be."""
        return self._reached(self._latest())

    def wait(self, timeout: float | None = None) -> None:
        """Waits until the event is reached. It raises TimeoutError, or AbandonedError if it never will be."""
        deadline, latest, began = Deadline(timeout), self._latest(), time.monotonic()
        while not self._reached(latest):
            if deadline.left() == 0:
                raise TimeoutError(f"the event was not reached within {timeout} s")
            time.sleep(min((time.monotonic() - began) / 32, 0.005))

    def close(self) -> None:
        """Waits for all of this process's work on the GPU, ends the lease, and calls check()."""
        self._closed = True
        while set(self._callers) - {threading.get_ident()} and os.getpid() == self._holding.pid:
            time.sleep(0.0001)  # they may be queueing waits, whose outcome must be checked
        super().close()
        self.check()

    def __repr__(self) -> str:
        return f"<cubind.Event on GPU {self.device}>"
