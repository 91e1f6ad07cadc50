"""Writes an importer's messages and reads an exporter's, as docs/ipc-protocol.md describes them."""

import os
import struct
from dataclasses import dataclass, field
from enum import IntEnum

from ._errors import NoExporterError, RevokedError
from ._key import VERSION, Key

MAX_MESSAGE, MAX_STRIPES = 4096, 128

_MAGIC = b"CBIP"
_HEADER = struct.Struct("<4sHBBQ")


class Type(IntEnum):
    ACQUIRE = 1
    RELEASE = 2
    GRANTED = 3
    REFUSED = 4
    REVOKED = 5
    RECALL = 6
    GRANTED_EVENT = 7
    GRANTED_GROWABLE = 8
    EXTEND = 9
    STRIPES = 10
    RESIZED = 11


@dataclass
class Message:
    """A packet from an exporter. A field that its type lacks is zero."""

    type: Type
    reason: int
    lease: int
    pool: int = 0
    handle: bytes = b""
    seat: int = 0
    stripe_size: int = 0
    length: int = 0
    count: int = 0
    stripes: list[bytes] = field(default_factory=list)
    fds: list[int] = field(default_factory=list)

    def close_fds(self) -> None:
        while self.fds:
            os.close(self.fds.pop())

    def check_fds(self, want: int) -> None:
        if len(self.fds) != want:
            raise NoExporterError(f"{len(self.fds)} descriptors arrived, not {want}; this process may be out of them")


# The body of each type that an exporter sends: its format, its fields, and whether a list of stripes follows.
_BODIES: dict[int, tuple[str, tuple[str, ...], bool]] = {
    Type.GRANTED: ("<16xQ64s", ("pool", "handle"), True),
    Type.REFUSED: ("", (), False),
    Type.REVOKED: ("", (), False),
    Type.RECALL: ("", (), False),
    Type.GRANTED_EVENT: ("<I", ("seat",), False),
    Type.GRANTED_GROWABLE: ("<16xQ", ("stripe_size",), True),
    Type.STRIPES: ("<QI", ("length", "count"), False),
    Type.RESIZED: ("", (), False),
}


def _header(kind: Type, lease: int) -> bytes:
    return _HEADER.pack(_MAGIC, VERSION, kind, 0, lease)


def acquire(lease: int, key: Key) -> bytes:
    return _header(Type.ACQUIRE, lease) + key._origin.binary


def release(lease: int) -> bytes:
    return _header(Type.RELEASE, lease)


def extend(lease: int, have: int, count: int) -> bytes:
    return _header(Type.EXTEND, lease) + struct.pack("<II", have, count)


def parse(data: bytes) -> Message:
    if not _MAGIC.startswith(data[:4]):
        raise NoExporterError("the exporter sent something that is not a cubind message")
    if len(data) >= 6 and (version := int.from_bytes(data[4:6], "little")) != VERSION:
        raise NoExporterError(f"the exporter's message has version {version}, and this package reads only {VERSION}")
    try:
        _, _, kind, reason, lease = _HEADER.unpack_from(data)
        if kind not in _BODIES:
            raise NoExporterError(f"the exporter sent the type {kind}, which no exporter sends")
        layout, names, has_stripes = _BODIES[kind]
        values = struct.unpack_from(layout, data, _HEADER.size)
        message = Message(Type(kind), reason, lease, **dict(zip(names, values, strict=True)))
        end = _HEADER.size + struct.calcsize(layout)
        if has_stripes:
            (count,) = struct.unpack_from("B", data, end)
            message.stripes = list(struct.unpack_from("16s" * count, data, end + 1))
            end += 1 + 16 * count
    except struct.error:
        raise NoExporterError("the exporter's message is cut short") from None
    if len(data) > end or len(message.stripes) > MAX_STRIPES:
        raise NoExporterError("the exporter's message is oversized")
    return message


def refusal(reason: int) -> Exception:
    if reason == 1:
        return RevokedError("the exporter has withdrawn the key, or never made it")
    if reason == 2:
        return PermissionError(f"the exporter does not allow user {os.geteuid()}: see its ExporterOptions.AllowUIDs")
    causes = {
        4: "does not know this version of the protocol",
        5: "is at its limit of connections, of leases, of an event's importers, or of unread descriptors",
        6: "could not get its driver to share the memory; it may be out of descriptors",
    }
    return NoExporterError(f"the exporter {causes.get(reason, 'did not understand the request')}")
