"""Another process's GPU memory."""

from collections.abc import Sequence

from . import _driver, _mapping
from ._array import Array, plan
from ._errors import BadKeyError, NoExporterError
from ._growth import Follower
from ._import import Import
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

    def __init__(self, key: Key, device: int | None, deadline: Deadline) -> None:
        if key.kind == "event":
            raise BadKeyError("the key is of an event: use open_event")
        if key.read_only and key.kind in ("plain", "pool"):
            raise BadKeyError(
                f"the key is read-only, but the GPU cannot protect {key.kind} memory from PyTorch or CuPy:"
                " export striped memory, or use a writable key"
            )
        super().__init__(key, device)
        self._follower: Follower | None = None
        self._open(deadline, lambda grant: self._map(grant, deadline))

    def _map(self, grant: Message, deadline: Deadline) -> None:
        key, steps = self.key, self._holding.steps
        if grant.type != (Type.GRANTED_GROWABLE if key.kind == "growable" else Type.GRANTED):
            raise NoExporterError(f"the exporter answered a key of {key.kind} memory with {grant.type.name}")
        if key.kind == "growable":
            stripes = _mapping.Stripes(steps, key, self.device, grant.stripe_size)
            self._address, self._follower = stripes.base, Follower(self._holding, stripes, key.size)
            self._follower.refresh(deadline)
        else:
            self._address = _MAPPERS[key.kind](steps, key, grant, self.device) + key._origin.offset

    @property
    def size(self) -> int:
        """In bytes. Only refresh() changes it."""
        return self.key.size if self._follower is None else self._follower.size

    @property
    def read_only(self) -> bool:
        return self.key.read_only

    def array(self, dtype: object, shape: int | Sequence[int] = -1, offset: int | None = None) -> Array:
        """Describes the memory as a row-major array, for torch.from_dlpack and its kind.

        dtype is a name such as "bfloat16", or a type of NumPy, PyTorch or JAX. One number of shape may be -1, for as
        many as there are. The array must fill the memory exactly, unless it is given an offset in bytes to start at.
        """
        with self._using(self.key.size):  # nothing is trimmed until the array is a user
            layout = plan(dtype, shape, offset, self._address, self.size)
            array = Array(layout, self.device, self.read_only)
            self._holding.add_user(array, layout.end - self._address)
            return array

    def wait_changed(self, timeout: float | None = None) -> bool:
        """Waits until refresh() has something new to say, or for some seconds, and returns whether it has."""
        lease = self._holding.lease
        return lease.wait(lambda: lease.resized or bool(self._follower and self._follower.stale), Deadline(timeout))

    def refresh(self, timeout: float | None = 30) -> int:
        """Takes on a growable buffer's present size, and returns it. Only the new part is mapped.

        Arrays keep their addresses and stay valid, even if the buffer has shrunk. Once neither the buffer nor any
        array needs a stripe, a thread of this package waits for this process's work on the GPU and lets go of it.
        """
        deadline = Deadline(timeout)
        with self._using():
            self._holding.lease.check()
            if self._follower is not None:
                with _driver.current(self.device):
                    self._follower.refresh(deadline)
        return self.size

    def __repr__(self) -> str:
        access = ", read-only" if self.read_only else ""
        return f"<cubind.Memory: {self.key.kind}{access}, {self.size} bytes on GPU {self.device}>"
