"""Follows a growable buffer."""

import contextlib
import threading

from . import _driver, _wire
from ._errors import NoExporterError, RevokedError
from ._holding import Holding
from ._lease import Deadline
from ._mapping import Stripes
from ._wire import Type


class Follower:
    """Keeps mapped what the buffer's size needs, and what any array does."""

    def __init__(self, holding: Holding, stripes: Stripes, capacity: int) -> None:
        self._holding, self._stripes, self._capacity = holding, stripes, capacity
        self.size = 0
        self.stale = False  # the last refresh failed
        self._peak = 0  # the largest size since a trim began
        self._changing = threading.Lock()  # held while stripes are mapped or unmapped
        self._trim_queued = False
        holding.on_leave = self.trim_soon

    def refresh(self, deadline: Deadline) -> None:
        """Runs with the context current."""
        left = deadline.left()
        if not self._changing.acquire(timeout=-1 if left is None else left):
            raise TimeoutError("another refresh did not end in time")
        try:
            self._holding.lease.resized, self.stale = False, True
            while (size := self._extend(deadline)) is None:
                pass
            self._peak = max(self._peak, size)
            self.size, self.stale = size, False
        finally:
            self._changing.release()

    def _extend(self, deadline: Deadline) -> int | None:
        """Maps the next few stripes. Returns the exporter's size, unless that needs still more."""
        lease, stripes = self._holding.lease, self._stripes
        lease.extend(stripes.count, _wire.MAX_STRIPES)
        answer = lease.answer(deadline)
        try:
            if answer.reason:
                raise _wire.refusal(answer.reason)
            answer.check_fds(answer.count)
            missing = max(stripes.count_for(answer.length) - stripes.count, 0)
            fitting = min(missing, 1) <= answer.count <= missing
            if answer.type != Type.STRIPES or answer.length > self._capacity or not fitting:
                raise NoExporterError(f"the exporter sent {answer.count} stripes for {answer.length} bytes")
            if answer.fds:
                stripes.map_next(answer.fds)
        finally:
            answer.close_fds()
        return answer.length if answer.count == missing else None

    def trim_soon(self) -> None:
        """Has the background thread unmap the stripes that nothing needs. That may mean waiting for the GPU."""
        if not self._trim_queued and self._stripes.count_for(self.size) < self._stripes.count:
            self._trim_queued = True
            self._holding.chores.put(lambda: self._holding.unless_released(self._trim))

    def _trim(self) -> None:
        self._trim_queued, stripes = False, self._stripes
        if not self._changing.acquire(blocking=False):
            return  # a refresh is under way, and the end of that call brings another trim
        self._peak = self.size
        self._changing.release()
        needed = stripes.count_for(max([self._peak, *self._holding.users.copy().values()]))
        if needed >= stripes.count or not _driver.drain() or not self._changing.acquire(blocking=False):
            return
        try:
            # If the buffer has grown meanwhile, new work may use more.
            stripes.unmap_from(max(needed, stripes.count_for(self._peak)))
            with contextlib.suppress(RevokedError, NoExporterError):  # then it frees them when the lease ends
                self._holding.lease.extend(stripes.count, 0)
        finally:
            self._changing.release()
