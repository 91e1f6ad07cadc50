"""Another process's GPU memory."""

import contextlib
import threading
from collections.abc import Sequence

from . import _driver, _mapping, _wire
from ._array import Array, plan
from ._errors import BadKeyError, NoExporterError, RevokedError
from ._holding import Import
from ._key import Key
from ._lease import Deadline
from ._wire import Message, Type

_MAPPERS = {"plain": _mapping.map_plain, "pool": _mapping.map_pool, "striped": _mapping.map_striped}


def open_memory(key: str | bytes | Key, device: int | None = None, timeout: float | None = 30) -> "Memory":
    """Maps the memory of a key, of any kind. Nothing is copied, and nothing waits for the exporter's streams.

    device is a GPU's ordinal in this process. By default it is the memory's own GPU, or 0 if that is hidden.
    timeout is how many seconds the exporter has to answer.
    """
    return Memory(Key.parse(key), device, Deadline(timeout))


class Memory(Import):
    """Memory from open_memory. After a revocation it stays valid, and the exporter waits for it to be closed.

    If the exporter ends, its contents are undefined.
    """

    size: int  # in bytes; only refresh() changes it

    def __init__(self, key: Key, device: int | None, deadline: Deadline) -> None:
        if key.kind == "event":
            raise BadKeyError("the key is of an event: use open_event")
        super().__init__(key, device)
        self.size = 0 if key.kind == "growable" else key.size
        self._stripes: _mapping.Stripes | None = None
        self._refreshing = threading.Lock()
        self._stale = False  # a refresh has failed
        self._open(deadline, lambda grant: self._map(grant, deadline))

    def _map(self, grant: Message, deadline: Deadline) -> None:
        key, steps = self.key, self._holding.steps
        if grant.type != (Type.GRANTED_GROWABLE if key.kind == "growable" else Type.GRANTED):
            raise NoExporterError(f"the exporter answered a key of {key.kind} memory with {grant.type.name}")
        if key.kind == "growable":
            self._stripes = _mapping.Stripes(steps, key, self.device, grant.stripe_size)
            self._address = self._stripes.base
            self.size = self._follow(self._stripes, deadline)
        else:
            self._address = _MAPPERS[key.kind](steps, key, grant, self.device) + key._origin.offset

    @property
    def read_only(self) -> bool:
        return self.key.read_only

    def array(self, dtype: object, shape: int | Sequence[int] = -1, offset: int | None = None) -> Array:
        """Describes the memory as a row-major array, for torch.from_dlpack and its kind.

        dtype is a name such as "bfloat16", or a type of NumPy, PyTorch or JAX. One number of shape may be -1, for as
        many as there are. The array must fill the memory exactly, unless it is given an offset in bytes to start at.
        """
        with self._lock:
            self._check_open()
            layout = plan(dtype, shape, offset, self._address, self.size)
            array = Array(layout, self.device, self.read_only)
            self._holding.add_user(layout.end - self._address, array)
            return array

    def wait_changed(self, timeout: float | None = None) -> bool:
        """Waits until refresh() has something new to say, or for some seconds, and returns whether it has."""
        lease = self._holding.lease
        return lease.wait(lambda: lease.resized or self._stale, Deadline(timeout))

    def refresh(self, timeout: float | None = 30) -> int:
        """Takes on a growable buffer's present size, and returns it. Only the new part is mapped.

        Arrays keep their addresses and stay valid, even if the buffer has shrunk. If there are stripes that neither
        the buffer nor any array needs, refresh waits for all of this process's work on the GPU and lets go of them.
        """
        deadline, holding = Deadline(timeout), self._holding
        with contextlib.ExitStack() as undo:
            left = deadline.left()
            if not self._refreshing.acquire(timeout=-1 if left is None else left):
                raise TimeoutError("another refresh did not end in time")
            undo.callback(self._refreshing.release)
            undo.enter_context(self._using())
            holding.lease.check()
            if self._stripes is not None:
                with _driver.current(self.device):
                    size = self._follow(self._stripes, deadline)
                    with self._lock:
                        self.size = size
                    self._trim(self._stripes)
        return self.size

    def _follow(self, stripes: _mapping.Stripes, deadline: Deadline) -> int:
        lease = self._holding.lease
        lease.resized, self._stale = False, True
        while True:
            lease.extend(stripes.count, _wire.MAX_STRIPES)
            answer = lease.answer(deadline)
            try:
                if answer.reason:
                    raise _wire.refusal(answer.reason)
                answer.check_fds(answer.count)
                missing = max(stripes.count_for(answer.length) - stripes.count, 0)
                fitting = min(missing, 1) <= answer.count <= missing
                if answer.type != Type.STRIPES or answer.length > self.key.size or not fitting:
                    raise NoExporterError(f"the exporter sent {answer.count} stripes for {answer.length} bytes")
                if answer.fds:
                    stripes.map_next(answer.fds)
            finally:
                answer.close_fds()
            if answer.count == missing:
                self._stale = False
                return answer.length

    def _trim(self, stripes: _mapping.Stripes) -> None:
        needed = stripes.count_for(max([self.size, *self._holding.users.copy().values()]))
        if needed < stripes.count and _driver.drain():
            stripes.unmap_from(needed)
            with contextlib.suppress(RevokedError, NoExporterError):  # the end of the lease says the same
                self._holding.lease.extend(needed, 0)

    def __repr__(self) -> str:
        access = ", read-only" if self.read_only else ""
        return f"<cubind.Memory: {self.key.kind}{access}, {self.size} bytes on GPU {self.device}>"
