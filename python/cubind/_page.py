"""The shared memory through which processes signal an event. docs/ipc-protocol.md gives its layout and its rules."""

import ctypes
import fcntl
import mmap
import os
import threading
from enum import Enum

from ._errors import NoExporterError

_SEATS, _LANES_PER_SEAT, _LANE_SIZE = 64, 16, 16
_LANES = _SEATS * _LANES_PER_SEAT
SIZE = _LANES * _LANE_SIZE
_MAX_NUMBER = (1 << 31) - 2
# Some builds of Python lack the names F_GET_SEALS, F_SEAL_SHRINK and F_SEAL_GROW.
_GET_SEALS, _FIXED_SIZE = 1034, 2 | 4

# A record is its lane times 2**32, plus its number. Two values are special.
NONE, DRIVER_ONLY = 0, 1


class State(Enum):
    PENDING = 0
    REACHED = 1
    ABANDONED = 2


def offset_of(record: int) -> int:
    return (record >> 32) * _LANE_SIZE


def number_of(record: int) -> int:
    return record & 0xFFFFFFFF


class _Lane(ctypes.Structure):
    cutoff: int  # 0, or the number of the first record that was abandoned
    _fields_ = tuple((name, ctypes.c_uint32) for name in ("reached", "cutoff", "issued", "unused"))

    def abandon(self) -> None:
        if self.cutoff == 0 and (reached := self.reached) < self.issued:
            self.cutoff = reached + 1


class _Header(ctypes.Structure):
    _fields_ = (("latest", ctypes.c_uint64), ("old_importers", ctypes.c_uint32), ("exposed", ctypes.c_uint32))


class Page:
    """This process's view of the page. After close(), only take_loss() and exporter_ended() may be called."""

    def __init__(self, fd: int, seat: int) -> None:
        try:
            sound = fcntl.fcntl(fd, _GET_SEALS) & _FIXED_SIZE == _FIXED_SIZE and os.fstat(fd).st_size == SIZE
        except OSError:
            sound = False
        if not sound or not 0 < seat <= _SEATS:
            raise NoExporterError(f"the exporter sent no event's page, or the impossible seat {seat}")
        memory = mmap.mmap(fd, SIZE)
        self._header, self._lanes = _Header.from_buffer(memory), (_Lane * _LANES).from_buffer(memory)
        self.address = ctypes.addressof(self._header)
        self._own = range(seat * _LANES_PER_SEAT, min((seat + 1) * _LANES_PER_SEAT, _LANES))
        self._streams: dict[int, int] = {}  # the id of the last stream to record in each of those lanes
        self._orphaned = False
        self._awaited: dict[int, int] = {}  # for each lane, the last record that a stream was made to wait for
        self._lost = False  # one of those was abandoned
        self._checking = threading.RLock()
        self.recording = threading.Lock()  # held from begin() until publish() or cancel()

    def driver_in_use(self) -> bool:
        """Whether somebody who knows nothing of the page may record CUDA's event, or wait for it."""
        return bool(self._header.old_importers or self._header.exposed)

    def latest(self) -> tuple[int, bool]:
        """Returns the record that a wait is now for, and whether the wait must be for CUDA's event too."""
        record: int = self._header.latest
        return (record, self.driver_in_use()) if record == NONE or 0 < record >> 32 < _LANES else (NONE, True)

    def state(self, record: int) -> State:
        if record == NONE:
            return State.REACHED
        lane = self._lanes[record >> 32]
        if self._orphaned and record >> 32 not in self._own:
            lane.abandon()
        reached = lane.reached  # read first, so that a dead process's late write cannot hide its loss
        if lane.cutoff and number_of(record) >= lane.cutoff:
            return State.ABANDONED
        return State.REACHED if reached >= number_of(record) else State.PENDING

    def begin(self, stream: int) -> int:
        usable = [n for n in self._own if not self._lanes[n].cutoff and self._lanes[n].issued < _MAX_NUMBER]
        choices = [n for n in usable if self._streams.get(n) == stream]
        choices += [n for n in usable if self._lanes[n].reached >= self._lanes[n].issued]
        if not choices:
            return DRIVER_ONLY
        self._streams[choices[0]] = stream
        self._lanes[choices[0]].issued += 1
        return choices[0] << 32 | int(self._lanes[choices[0]].issued)

    def cancel(self, record: int) -> None:
        self._lanes[record >> 32].issued -= 1

    def publish(self, record: int) -> None:
        self._header.latest = record

    def exporter_ended(self) -> None:
        """Gives up other processes' unreached records, now and from now on."""
        self._orphaned = True
        for n, lane in enumerate(getattr(self, "_lanes", ())):  # another thread may be closing the page
            if n != 0 and n not in self._own:
                lane.abandon()

    def note_wait(self, record: int) -> None:
        with self._checking:
            self._awaited[record >> 32] = max(self._awaited.get(record >> 32, 0), record)

    def take_loss(self) -> bool:
        """Reports, once, that a stream's wait was for a record that has been abandoned."""
        with self._checking:
            lost = [lane for lane, record in self._awaited.items() if self.state(record) == State.ABANDONED]
            for lane in lost:
                del self._awaited[lane]
            earlier, self._lost = self._lost, False
            return earlier or bool(lost)

    def close(self) -> None:
        with self._checking:
            self._lost = self.take_loss()
            self._awaited.clear()
            del self._header, self._lanes  # that unmaps it
