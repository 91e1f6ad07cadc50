"""Queues the records of a shared event, and the waits for them.

Most GPUs write the event's page and wait on it themselves. One that cannot uses a mirror in this process's own pinned
memory, and a thread relays between the two. That thread also says of each record whether the waits before it held.
"""

import atexit
import ctypes
import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack

from . import _driver, _page
from ._driver import call
from ._errors import DriverError
from ._page import Page, State, lane_of, number_of

_PORTABLE_AND_MAPPED, _AT_LEAST = 3, 0
_NAP = 0.0001  # seconds

# _lock guards these two. A chore does not block, and returns whether it is done.
_lock = threading.RLock()
_chores: list[tuple["Signal", Callable[[], bool]]] = []
# The waits of this process's streams that are not known to have held, and that check() has not reported.
_waits: list[tuple["Signal", int]] = []
_polling = threading.Lock()  # held by the thread that runs the chores


@atexit.register
def flush() -> None:
    """Does the chores that can be done now."""
    with _lock:
        _chores[:] = [(signal, chore) for signal, chore in _chores if not chore()]


def _poll() -> None:
    while True:
        with _lock:
            flush()
            if not _chores:
                _polling.release()
                return
        time.sleep(_NAP)


def _after_fork() -> None:
    global _lock, _polling
    _lock, _polling = threading.RLock(), threading.Lock()
    _chores.clear()
    _waits.clear()


os.register_at_fork(after_in_child=_after_fork)


def _waits_on_memory(device: int) -> bool:
    names = ("HOST_REGISTER_SUPPORTED", "CAN_USE_64_BIT_STREAM_MEM_OPS")
    attributes = (getattr(_driver.api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}") for name in names)
    return all(call("cuDeviceGetAttribute", attribute, device) for attribute in attributes)


class Signal:
    """This process's end of a shared event. The methods that take a stream run with the context current."""

    def __init__(self, steps: ExitStack, page: Page, device: int) -> None:
        self._page: Page | None = page
        self._lost: set[int] = set()  # the records that were awaited in vain, for when the page is closed
        self._mirror: ctypes.Array[ctypes.c_uint32] | None = None
        steps.callback(setattr, self, "_page", None)
        if _waits_on_memory(device):
            call("cuMemHostRegister", page.address, _page.SIZE, _PORTABLE_AND_MAPPED)
            steps.callback(call, "cuMemHostUnregister", page.address)
            self._address = int(call("cuMemHostGetDevicePointer", page.address, 0))
        else:
            self._address = int(call("cuMemHostAlloc", 4 * _page.LANES, _PORTABLE_AND_MAPPED))
            steps.callback(call, "cuMemFreeHost", self._address)
            ctypes.memset(self._address, 0, 4 * _page.LANES)
            self._mirror = (ctypes.c_uint32 * _page.LANES).from_address(self._address)
        steps.callback(self._finish)

    @property
    def page(self) -> Page:
        assert self._page is not None
        return self._page

    def state(self, record: int) -> State:
        page = self._page
        if page is None:
            return State.LOST if record in self._lost else State.REACHED
        return page.state(record)

    def _word(self, record: int) -> int:
        return self._address + (_page.offset_of(record) if self._mirror is None else 4 * lane_of(record))

    def _later(self, chore: Callable[[], bool]) -> None:
        with _lock:
            if not chore():
                _chores.append((self, chore))
                if _polling.acquire(blocking=False):
                    threading.Thread(target=_poll, name="cubind events", daemon=True).start()

    def record(self, stream: int) -> None:
        page, mirror = self.page, self._mirror
        with page.recording:
            record = page.begin(int(call("cuStreamGetId", stream)))
            try:
                call("cuStreamWriteValue32", stream, self._word(record), number_of(record), 0)
            except DriverError:
                page.cancel(record)
                raise
            # Which streams follow which is not known here, so every wait of the process counts.
            before = _unsettled_waits()

            def relay_and_judge() -> bool:
                if mirror is not None and mirror[lane_of(record)] >= number_of(record):
                    page.reach(record)
                reached = page.state(record) != State.PENDING
                states = {signal.state(awaited) for signal, awaited in before}
                # A wait that is still pending once the record is reached did not come before it.
                known = State.UNJUDGED not in states and (reached or State.PENDING not in states)
                return known and (reached or mirror is None) and page.judge(record, State.LOST not in states)

            self._later(relay_and_judge)
            page.publish(record)

    def wait(self, stream: int) -> None:
        page, mirror = self.page, self._mirror
        record = page.latest()

        def relay() -> bool:
            over = page.state(record) != State.PENDING
            if over and mirror is not None:
                mirror[lane_of(record)] = max(mirror[lane_of(record)], number_of(record))
            return over

        if page.state(record) == State.PENDING:
            name = "cuStreamWaitValue64" if mirror is None else "cuStreamWaitValue32"
            call(name, stream, self._word(record), number_of(record), _AT_LEAST)
            if mirror is not None and not page.is_own(record):  # the GPU itself writes those
                self._later(relay)
        with _lock:
            _waits[:] = [*_unsettled_waits(), (self, record)]

    def take_loss(self) -> bool:
        """Reports, once, that a stream's wait was for a lost record. It waits for the verdicts on those reached."""
        while True:
            with _lock:
                flush()
                states = {record: self.state(record) for signal, record in _waits if signal is self}
                if State.UNJUDGED not in states.values():
                    _waits[:] = [wait for wait in _waits if wait[0] is not self or states[wait[1]] == State.PENDING]
                    self._lost |= {record for record, state in states.items() if state == State.LOST}
                    return State.LOST in states.values()
            time.sleep(_NAP)

    def _finish(self) -> None:
        """Runs once the GPU is idle, or has crashed. It lets the chores end, and keeps the waits' outcomes."""
        flush()
        while True:
            with _lock:
                states = {record: self.state(record) for signal, record in _waits if signal is self}
                if State.UNJUDGED not in states.values() and not any(signal is self for signal, _ in _chores):
                    self._lost |= {record for record, state in states.items() if state != State.REACHED}
                    return
            if not _driver.drain():  # after a crash no chore can be done, and no stream goes on
                self.page.abandon_own()
                with _lock:
                    _chores[:] = [chore for chore in _chores if chore[0] is not self]
            time.sleep(_NAP)


def _unsettled_waits() -> list[tuple[Signal, int]]:
    with _lock:
        return [(signal, record) for signal, record in dict.fromkeys(_waits) if signal.state(record) != State.REACHED]
