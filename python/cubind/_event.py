"""Another process's event."""

import contextlib
import operator
import os
import threading
import time
from collections.abc import Iterator
from typing import Any

from . import _driver, _page
from ._driver import call
from ._errors import AbandonedError, BadKeyError, DriverError, NoExporterError
from ._import import Import
from ._key import VERSION, Key
from ._lease import Deadline
from ._page import DRIVER_ONLY, NONE, Page, State
from ._wire import Message, Type

_ABANDONED = "the process that recorded the event ended before the record was reached"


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


def _waits_on_memory(device: int) -> bool:
    names = ("HOST_REGISTER_SUPPORTED", "CAN_USE_64_BIT_STREAM_MEM_OPS")
    attributes = (getattr(_driver.api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}") for name in names)
    return all(call("cuDeviceGetAttribute", attribute, device) for attribute in attributes)


class Event(Import):
    """An event from open_event. A wait is for the record that is the latest when the wait begins.

    So the producer must record first, and then tell the consumer. A stream is one of PyTorch or CuPy, an object with
    __cuda_stream__, or a handle, and must be of the event's device.
    """

    def __init__(self, key: Key, device: int | None, deadline: Deadline) -> None:
        if key.kind != "event":
            raise BadKeyError(f"the key is of {key.kind} memory: use open_memory")
        super().__init__(key, device)
        self._page: Page | None = None  # not every exporter has one
        self._words = 0  # the page's address on the GPU
        self._callers: list[int] = []  # the threads that are in a call
        self._open(deadline, self._map, VERSION if _waits_on_memory(self.device) else 1)

    def _map(self, grant: Message) -> None:
        if grant.type not in (Type.GRANTED, Type.GRANTED_EVENT):
            raise NoExporterError(f"the exporter answered a key of an event with {grant.type.name}")
        grant.check_fds(int(grant.type == Type.GRANTED_EVENT))
        steps, lease = self._holding.steps, self._holding.lease
        self._handle = call("cuIpcOpenEventHandle", _driver.opaque("CUipcEventHandle", grant.handle))
        steps.callback(call, "cuEventDestroy", self._handle)
        if not grant.fds:
            return
        page = self._page = Page(grant.fds[0], grant.seat)
        steps.callback(page.close)
        lease.on_exporter_lost = page.exporter_ended
        lease.check()
        portable_and_mapped = 3
        call("cuMemHostRegister", page.address, _page.SIZE, portable_and_mapped)
        steps.callback(call, "cuMemHostUnregister", page.address)
        self._words = int(call("cuMemHostGetDevicePointer", page.address, 0))

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        self._callers.append(threading.get_ident())
        try:
            with self._using(), _driver.current(self.device):
                yield
        finally:
            self._callers.remove(threading.get_ident())

    def _page_for(self, stream: int) -> Page | None:
        if self._page is not None and call("cuStreamIsCapturing", stream):
            raise ValueError("the stream is being captured into a graph, which cannot use a shared event")
        return self._page

    def record(self, stream: object) -> None:
        """Sets the event to the point after the work that is queued on a stream."""
        handle = _handle_of(stream)
        with self._calling():
            page = self._page_for(handle)
            if page is None or self._record_in(page, handle):
                call("cuEventRecord", self._handle, handle)

    def _record_in(self, page: Page, stream: int) -> bool:
        """Returns whether CUDA's event must be recorded too."""
        with page.recording:
            record = page.begin(int(call("cuStreamGetId", stream)))
            if record != DRIVER_ONLY:
                word = self._words + _page.offset_of(record)
                try:
                    call("cuStreamWriteValue32", stream, word, _page.number_of(record), 0)
                except DriverError:
                    page.cancel(record)
                    raise
            page.publish(record)
        # Whoever puts CUDA's event in use sets its flag, and then reads the latest record. This does the reverse, so
        # that one of the two records it there. Letting go of the lock is the memory barrier in between.
        return record == DRIVER_ONLY or page.driver_in_use()

    def wait_on(self, stream: object) -> None:
        """Makes a stream's later work wait for the event. The caller does not wait.

        If the recording process ends first, the stream goes on. So call check() before you trust the work's results.
        """
        handle = _handle_of(stream)
        with self._calling():
            page = self._page_for(handle)
            if page is None or self._wait_in(page, handle):
                call("cuStreamWaitEvent", handle, self._handle, 0)

    def _wait_in(self, page: Page, stream: int) -> bool:
        """Returns whether the stream must wait for CUDA's event too."""
        record, driver_too = page.latest()
        state = page.state(record)
        if state != State.REACHED:
            word, at_least = self._words + _page.offset_of(record), 0
            call("cuStreamWaitValue64", stream, word, _page.number_of(record), at_least)
            page.note_wait(record)
        return driver_too and state != State.ABANDONED

    def check(self) -> None:
        """Raises AbandonedError, once, if a stream went on from wait_on() because the recording process had ended."""
        if self._page is not None and self._page.take_loss():
            raise AbandonedError(f"a stream went on without the event: {_ABANDONED}")

    def _latest(self) -> tuple[int, bool]:
        with self._calling():
            return (NONE, True) if self._page is None else self._page.latest()

    def _reached(self, record: int, driver_too: bool) -> bool:
        with self._calling():
            page = self._page
            state = State.REACHED if page is None else page.state(record)
            if state == State.ABANDONED:
                raise AbandonedError(_ABANDONED)
            (status,) = _driver.api().cuEventQuery(self._handle)  # this also reports a failure of this process's GPU
            if status and status != _driver.api().CUresult.CUDA_ERROR_NOT_READY:
                raise DriverError(f"cuEventQuery failed with {status.name}")
            return state == State.REACHED and not (driver_too and status)

    def done(self) -> bool:
        """Returns whether the event has been reached. It raises AbandonedError if it never will be."""
        return self._reached(*self._latest())

    def wait(self, timeout: float | None = None) -> None:
        """Waits until the event is reached. It raises TimeoutError, or AbandonedError if it never will be."""
        deadline, latest, began = Deadline(timeout), self._latest(), time.monotonic()
        while not self._reached(*latest):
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
