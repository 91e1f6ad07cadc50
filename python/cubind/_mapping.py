"""Maps each kind of memory. Every function here runs with the context current, and adds the steps that undo it."""

import contextlib
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from . import _driver
from ._driver import call
from ._errors import BadKeyError, NoExporterError
from ._key import Key
from ._wire import Message

Steps = contextlib.ExitStack


@dataclass
class _Shared:
    value: int
    steps: Steps
    users: int = 0


_shared: dict[Hashable, _Shared] = {}
_sharing = threading.RLock()


def _share(steps: Steps, name: Hashable, make: Callable[[Steps], int]) -> int:
    """Makes something once for the whole process, and undoes that after its last user."""
    with _sharing:
        if name not in _shared:
            with Steps() as undo:
                _shared[name] = _Shared(make(undo), undo.pop_all())
        shared = _shared[name]
        shared.users += 1

    @steps.callback
    def leave() -> None:
        with _sharing:
            shared.users -= 1
            if shared.users == 0:
                _shared.pop(name).steps.close()

    return shared.value


def _check_extent(key: Key, base: int) -> None:
    start, size = call("cuMemGetAddressRange", base)
    if key._origin.offset + key.size > (mapped := int(start) + size - base):
        raise BadKeyError(f"the key claims {key.size} bytes at offset {key._origin.offset}, and {mapped} are mapped")


def map_plain(steps: Steps, key: Key, grant: Message, device: int) -> int:
    grant.check_fds(0)
    lazy_peer_access = 1
    base = int(call("cuIpcOpenMemHandle", _driver.opaque("CUipcMemHandle", grant.handle), lazy_peer_access))
    steps.callback(call, "cuIpcCloseMemHandle", base)
    _check_extent(key, base)
    return base


def map_pool(steps: Steps, key: Key, grant: Message, device: int) -> int:
    """The driver gives a process one handle for a pool and one pointer for a buffer, with no count of references."""
    grant.check_fds(1)
    process = key._origin.process

    def import_pool(undo: Steps) -> int:
        handle = int(call("cuMemPoolImportFromShareableHandle", grant.fds[0], _driver.descriptor_type(), 0))
        undo.callback(call, "cuMemPoolDestroy", handle)
        return handle

    def allow(undo: Steps) -> int:
        call("cuMemPoolSetAccess", pool, _driver.access(device, 3), 1)
        if _driver.uuid_of(device) != key.gpu:  # the next pool could inherit another GPU's access to this one
            undo.callback(call, "cuMemPoolSetAccess", pool, _driver.access(device, 0), 1)
        return 0

    def import_buffer(undo: Steps) -> int:
        pointer = int(call("cuMemPoolImportPointer", pool, _driver.opaque("CUmemPoolPtrExportData", grant.handle)))
        undo.callback(call, "cuMemFree", pointer)
        return pointer

    pool = _share(steps, ("pool", process, grant.pool), import_pool)
    _share(steps, ("grant", process, grant.pool, device), allow)
    base = _share(steps, ("buffer", process, key._origin.allocation), import_buffer)
    _check_extent(key, base)
    return base


class Stripes:
    """An address range, of which the first count stripes are mapped."""

    def __init__(self, steps: Steps, key: Key, device: int, size: int) -> None:
        total = key._origin.allocation_size
        if size == 0 or total % size != 0:
            raise NoExporterError(f"the exporter's stripes of {size} bytes do not make up {total}")
        self.size, self.count = size, 0
        self._access = _driver.access(device, 1 if key.read_only else 3)
        # The base must be a multiple of the stripe's size. The driver aligns only to powers of two,
        # so for any other size this reserves one stripe more, and rounds the base up.
        alignment = min(size & -size, 1 << 30)
        unit = alignment if size & (size - 1) == 0 else size
        reserved = total if unit == alignment else total + unit
        start = int(call("cuMemAddressReserve", reserved, alignment, 0, 0))
        steps.callback(call, "cuMemAddressFree", start, reserved)
        steps.callback(self.unmap_from, 0)
        self.base = -(-start // unit) * unit

    def count_for(self, size: int) -> int:
        return -(-size // self.size)

    def map_next(self, fds: list[int]) -> None:
        """Maps one more stripe for each descriptor, or none."""
        before = self.count
        try:
            for fd in fds:
                handle = call("cuMemImportFromShareableHandle", fd, _driver.descriptor_type())
                try:
                    call("cuMemMap", self.base + self.count * self.size, self.size, 0, handle, 0)
                    self.count += 1
                finally:
                    call("cuMemRelease", handle)  # the mapping alone keeps the memory
            call("cuMemSetAccess", self.base + before * self.size, len(fds) * self.size, self._access, 1)
        except BaseException:
            self.unmap_from(before)
            raise

    def unmap_from(self, count: int) -> None:
        while self.count > count:
            self.count -= 1
            call("cuMemUnmap", self.base + self.count * self.size, self.size)


def map_striped(steps: Steps, key: Key, grant: Message, device: int) -> int:
    grant.check_fds(max(len(grant.stripes), 1))
    origin = key._origin

    def map_all(undo: Steps) -> int:
        stripes = Stripes(undo, key, device, origin.allocation_size // len(grant.fds))
        stripes.map_next(grant.fds)
        return stripes.base

    return _share(
        steps, ("stripes", origin.process, origin.allocation, origin.allocation_size, device, key.read_only), map_all
    )
