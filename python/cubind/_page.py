"""The shared memory through which processes signal an event. docs/ipc-protocol.md gives its layout and its rules."""

import ctypes
import fcntl
import mmap
import os
import threading
from enum import Enum

from ._errors import Error, NoExporterError

_SEATS, _LANES_PER_SEAT, _LANE_SIZE = 80, 96, 32
LANES = _SEATS * _LANES_PER_SEAT
SIZE = LANES * _LANE_SIZE
_MAX_NUMBER = (1 << 31) - 2
# Some builds of Python lack the names F_GET_SEALS, F_SEAL_SHRINK and F_SEAL_GROW.
_GET_SEALS, _FIXED_SIZE = 1034, 2 | 4

# A record is its lane times 2**32, plus its number. This one stands for no record.
_NONE = 0


class State(Enum):
    PENDING = 0
    UNJUDGED = 1  # it is reached, and its producer has yet to say whether the work before it failed
    REACHED = 2  # and sound
    LOST = 3  # its process ended first, or work before it failed


def lane_of(record: int) -> int:
    return record >> 32


def offset_of(record: int) -> int:
    return lane_of(record) * _LANE_SIZE


def number_of(record: int) -> int:
    return record & 0xFFFFFFFF


class _Lane(ctypes.Structure):
    cutoff: int  # 0, or the number of the first record that was abandoned
    spoilt_through: int
    _fields_ = tuple(
        (name, ctypes.c_uint32)
        for name in (
            "reached",
            "cutoff",
            "issued",
            "judged",
            "spoilt_from",
            "spoilt_through",
            "spoilt_before",
            "unused",
        )
    )

    def abandon(self) -> None:
        if self.cutoff == 0 and (complete := min(self.reached, self.judged)) < self.issued:
            self.cutoff = complete + 1

    def judge(self, number: int, sound: bool) -> None:
        if not sound:
            if self.spoilt_through == 0 or self.spoilt_through != number - 1:
                self.spoilt_before = self.spoilt_through
                self.spoilt_from = number
            self.spoilt_through = number
        self.judged = number

    def state(self, number: int) -> State:
        reached = self.reached  # read first, so that a dead process's late write cannot hide its loss
        if self.cutoff and number >= self.cutoff:
            return State.LOST
        if reached < number:
            return State.PENDING
        if self.judged < number:
            return State.UNJUDGED
        spoilt = number <= self.spoilt_through and (number >= self.spoilt_from or number <= self.spoilt_before)
        return State.LOST if spoilt else State.REACHED


class Page:
    """This process's view of the page. It is unmapped when the last reference to it goes."""

    def __init__(self, fd: int, seat: int) -> None:
        try:
            sound = fcntl.fcntl(fd, _GET_SEALS) & _FIXED_SIZE == _FIXED_SIZE and os.fstat(fd).st_size == SIZE
        except OSError:
            sound = False
        if not sound or not 0 < seat < _SEATS:
            raise NoExporterError(f"the exporter sent no event's page, or the impossible seat {seat}")
        memory = mmap.mmap(fd, SIZE)
        self._latest, self._lanes = ctypes.c_uint64.from_buffer(memory), (_Lane * LANES).from_buffer(memory)
        self.address = ctypes.addressof(self._latest)
        self._own = range(seat * _LANES_PER_SEAT, (seat + 1) * _LANES_PER_SEAT)
        self._streams: dict[int, int] = {}  # for each of those lanes, the id of the last stream to record in it
        self._orphaned = False
        self.recording = threading.Lock()  # held from begin() until publish() or cancel()

    def latest(self) -> int:
        """Returns the record that a wait is now for."""
        return self._latest.value

    def is_own(self, record: int) -> bool:
        return lane_of(record) in self._streams

    def state(self, record: int) -> State:
        if record == _NONE:
            return State.REACHED
        if not 0 < lane_of(record) < LANES or number_of(record) > _MAX_NUMBER:
            return State.LOST
        lane: _Lane = self._lanes[lane_of(record)]
        if self._orphaned and lane_of(record) not in self._own:
            lane.abandon()
        return lane.state(number_of(record))

    def begin(self, stream: int) -> int:
        """Numbers a record in the lane that the stream last used, or else in an idle one."""
        for n in [n for n, last in self._streams.items() if last == stream] + list(self._own):
            lane = self._lanes[n]
            free = self._streams.get(n) == stream or lane.reached >= lane.issued
            if free and not lane.cutoff and lane.issued < _MAX_NUMBER:
                self._streams[n] = stream
                lane.issued += 1
                return n << 32 | int(lane.issued)
        raise Error("too many streams have unreached records of this event; 64 always can")

    def cancel(self, record: int) -> None:
        self._lanes[lane_of(record)].issued -= 1

    def publish(self, record: int) -> None:
        self._latest.value = record

    def judge(self, record: int, sound: bool) -> bool:
        """A lane's records are judged in order. This returns False, and does nothing, if it is too early."""
        lane = self._lanes[lane_of(record)]
        if lane.judged < number_of(record) - 1:
            return False
        lane.judge(number_of(record), sound)
        return True

    def reach(self, record: int) -> None:
        """Notes that a record has been reached, for a GPU that cannot write the page."""
        lane = self._lanes[lane_of(record)]
        lane.reached = max(lane.reached, number_of(record))

    def abandon_own(self) -> None:
        for n in self._own:
            self._lanes[n].abandon()

    def exporter_ended(self) -> None:
        """Gives up other processes' unreached records, now and from now on."""
        self._orphaned = True
        for n in range(1, LANES):
            if n not in self._own:
                self._lanes[n].abandon()
