"""Reads keys, as docs/ipc-protocol.md describes them."""

import base64
import binascii
import os
import re
import struct
import zlib
from dataclasses import dataclass, field

from ._errors import BadKeyError

VERSION = 3  # of keys and of messages

_MAGIC, _PREFIX = b"CBKY", "cubind:"
_KINDS = {1: "plain", 2: "pool", 3: "striped", 4: "event", 5: "growable"}
_READ_ONLY = 0x80
_FIXED = struct.Struct("<4sHB16s16s16s16sI6QB")
_MAX_TEXT, _MAX_SOCKET, _MAX_SIZE = 4096, 107, 1 << 48


@dataclass(frozen=True)
class Origin:
    """The fields of a key that only this package needs."""

    host: bytes
    process: bytes
    uid: int
    exporter: int
    allocation: int
    allocation_size: int
    offset: int
    socket: bytes
    binary: bytes = field(repr=False)


@dataclass(frozen=True)
class Key:
    """What a Go exporter hands out. It holds a secret token, which printing it leaves out."""

    kind: str  # plain, pool, striped, growable or event
    size: int  # in bytes; of a growable buffer, its capacity
    read_only: bool
    gpu: bytes  # its UUID
    _origin: Origin = field(repr=False)

    @staticmethod
    def parse(key: "str | bytes | Key") -> "Key":
        """Reads a key's text, in which surrounding white space is ignored, or its bytes."""
        if isinstance(key, Key):
            return key
        if not isinstance(key, str | bytes | bytearray):
            raise TypeError(f"a key is text or bytes, not {type(key).__name__}")
        if len(key) > _MAX_TEXT:
            raise BadKeyError(f"the key is oversized: its length is {len(key)}, and the limit is {_MAX_TEXT}")
        if isinstance(key, str):
            return _parse_text(key)
        if key.startswith(_MAGIC):
            return _parse_binary(bytes(key))
        return _parse_text(key.decode(errors="replace"))


def _parse_text(text: str) -> Key:
    text = text.removeprefix("\ufeff").strip()
    if not text.startswith(_PREFIX):
        raise BadKeyError(f'it is not a cubind key: it does not start with "{_PREFIX}"')
    # A line that was wrapped on its way is no different in Go.
    encoded = re.sub(r"[\r\n]", "", text.removeprefix(_PREFIX))
    if not re.fullmatch(r"[A-Za-z0-9_-]*", encoded):
        raise BadKeyError("the key is damaged: it has a character that no key has")
    try:
        return _parse_binary(base64.urlsafe_b64decode(encoded + "=" * (-len(encoded) % 4)))
    except binascii.Error:
        raise BadKeyError("the key is cut short") from None


def _check_frame(data: bytes) -> None:
    if not _MAGIC.startswith(data[:4]):
        raise BadKeyError("it is not a cubind key")
    version = int.from_bytes(data[4:6], "little")
    if len(data) >= 6 and version != VERSION:
        raise BadKeyError(
            f"the key has version {version}, and this package reads only version {VERSION}:"
            " take the package and the exporter from the same cubind"
        )
    if len(data) < _FIXED.size or (excess := len(data) - _FIXED.size - data[_FIXED.size - 1] - 4) < 0:
        raise BadKeyError("the key is cut short")
    if excess:
        raise BadKeyError(f"the key is oversized by {excess} bytes")
    if zlib.crc32(data[:-4]) != int.from_bytes(data[-4:], "little"):
        raise BadKeyError("the key is damaged: its checksum is wrong")


def _parse_binary(data: bytes) -> Key:
    _check_frame(data)
    fields = _FIXED.unpack_from(data)
    _, _, flags, host, process, gpu, _, uid, exporter, _, allocation, size, offset, length, _ = fields
    number, read_only, socket = flags & ~_READ_ONLY, bool(flags & _READ_ONLY), data[_FIXED.size : -4]
    kind = _KINDS.get(number)
    if kind is None:
        raise BadKeyError(f"the key has the unknown kind {number}")
    if kind == "event" and read_only:
        raise BadKeyError("the key is of an event, which cannot be read-only")
    if size > _MAX_SIZE or offset + length > size:
        raise BadKeyError(f"the key claims {length} bytes at offset {offset} of an allocation of {size}")
    if not 2 <= len(socket) <= _MAX_SOCKET or socket[:1] not in (b"/", b"@") or b"\0" in socket:
        raise BadKeyError(f"the key's socket {os.fsdecode(socket)!r} is not an absolute path or an @name")
    return Key(
        kind, length, read_only, gpu, Origin(host, process, uid, exporter, allocation, size, offset, socket, data)
    )


def check_host(key: Key) -> None:
    """Fails if a key is known to be from another host, or from before a reboot."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            here = bytes.fromhex(file.read().strip().replace("-", ""))
    except (OSError, ValueError):
        return
    if any(key._origin.host) and key._origin.host != here:
        raise BadKeyError("the key is from another host, or from before a reboot")
