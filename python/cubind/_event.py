"""Another process's event."""

import operator
import threading
import time
from typing import Any

from . import _driver, _page
from ._driver import call
from ._errors import AbandonedError, BadKeyError, DriverError, NoExporterError
from ._holding import Import
from ._key import VERSION, Key
from ._lease import Deadline
from ._page import DRIVER_ONLY, NONE, Page, State
from ._wire import Message, Type

_PER_THREAD_STREAM = 2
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
        device = _driver.choose_device(device, key.gpu)
        super().__init__(key, device, VERSION if _waits_on_memory(device) else 1)
        self._page: Page | None = None  # not every exporter has one
        self._words = 0  # the page's address on the GPU
        self._doubts: dict[int, int] = {}  # for each lane, the last record that a stream was made to wait for
        self._open(deadline, self._map)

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
        lease.on_exporter_lost = page.exporter_ended  # this also keeps the page mapped until the lease is released
        lease.check()
        portable_and_mapped = 3
        call("cuMemHostRegister", page.address, _page.SIZE, portable_and_mapped)
        steps.callback(call, "cuMemHostUnregister", page.address)
        self._words = int(call("cuMemHostGetDevicePointer", page.address, 0))

    def _page_for(self, stream: int) -> Page | None:
        """Returns the page, unless the stream is being captured into a graph."""
        return None if self._page is None or call("cuStreamIsCapturing", stream) else self._page

    def record(self, stream: object) -> None:
        """Sets the event to the point after the work that is queued on a stream."""
        handle = _handle_of(stream)
        with self._using(), _driver.current(self.device):
            page = self._page_for(handle)
            if page is None or self._record_in(page, handle):
                call("cuEventRecord", self._handle, handle)

    def _record_in(self, page: Page, stream: int) -> bool:
        """Returns whether CUDA's event must be recorded too."""
        with page.recording:
            record = page.begin((stream, threading.get_ident() if stream == _PER_THREAD_STREAM else 0))
            if record != DRIVER_ONLY:
                word = self._words + _page.offset_of(record)
                try:
                    call("cuStreamWriteValue32", stream, word, _page.number_of(record), 0)
                except DriverError:
                    page.cancel(record)
                    raise
            page.publish(record)
        # Letting go of the lock is the memory barrier that must come between publishing and this.
        return record == DRIVER_ONLY or page.driver_in_use()

    def wait_on(self, stream: object) -> None:
        """Makes a stream's later work wait for the event. The caller does not wait.

        If the recording process ends first, the stream goes on. So call check() before you trust the work's results.
        """
        handle = _handle_of(stream)
        with self._using(), _driver.current(self.device):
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
            with self._lock:
                self._doubts[word] = max(self._doubts.get(word, 0), record)
        return driver_too and state != State.ABANDONED

    def check(self) -> None:
        """Raises AbandonedError, once, if a stream went on from wait_on() because the recording process had ended."""
        with self._lock:
            page = self._page
            lost = [word for word, record in self._doubts.items() if page and page.state(record) == State.ABANDONED]
            for word in lost:
                del self._doubts[word]
        if lost:
            raise AbandonedError(f"a stream went on without the event: {_ABANDONED}")

    def _latest(self) -> tuple[int, bool]:
        page = self._page
        return (NONE, True) if page is None else page.latest()

    def _reached(self, record: int, driver_too: bool) -> bool:
        with self._using():
            page = self._page
            state = State.REACHED if page is None else page.state(record)
            if state == State.ABANDONED:
                raise AbandonedError(_ABANDONED)
            with _driver.current(self.device):  # this also reports a failure of this process's GPU
                (status,) = _driver.api().cuEventQuery(self._handle)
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
        super().close()
        try:
            self.check()
        finally:
            self._page = None

    def __repr__(self) -> str:
        return f"<cubind.Event on GPU {self.device}>"
