"""Exporters that do not answer as they should."""

import contextlib
import os
import socket
import struct
import threading
import zlib
from collections.abc import Iterator

import pytest
from support import Peer

import cubind


def header(kind: int, reason: int = 0, lease: int = 1, version: int = 3) -> bytes:
    return b"CBIP" + struct.pack("<HBBQ", version, kind, reason, lease)


def rewritten(key: str, address: bytes | None = None, at: int = 0, to: bytes = b"") -> bytes:
    data = cubind.Key.parse(key)._origin.binary
    body = data[:at] + to + data[at + len(to) : -4]
    if address is not None:
        body = body[:123] + bytes([len(address)]) + address
    return body + struct.pack("<I", zlib.crc32(body))


@contextlib.contextmanager
def impostor(like: str, answer: bytes, descriptors: int) -> Iterator[bytes]:
    name = f"cubind-test-{os.getpid()}".encode()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener, open(os.devnull) as nothing:
        listener.bind(b"\0" + name)
        listener.listen()

        def serve() -> None:
            with listener.accept()[0] as connection:
                connection.recv(4096)
                socket.send_fds(connection, [answer], [nothing.fileno()] * descriptors)
                connection.recv(4096)

        server = threading.Thread(target=serve)
        server.start()
        yield rewritten(like, b"@" + name)
        server.join()


@pytest.mark.parametrize(
    ("kind", "answer", "descriptors", "error", "cause"),
    [
        ("plain", b"nonsense", 2, cubind.NoExporterError, "not a cubind message"),
        ("plain", header(3, version=2), 0, cubind.NoExporterError, "version 2"),
        ("plain", header(2), 0, cubind.NoExporterError, "no exporter sends"),
        ("plain", header(3) + bytes(30), 1, cubind.NoExporterError, "cut short"),
        ("plain", header(3) + bytes(9000), 0, cubind.NoExporterError, "oversized"),
        ("plain", header(3) + bytes(89), 0, cubind.DriverError, "cuIpcOpenMemHandle"),
        ("plain", header(4, 2, 0), 0, PermissionError, "AllowUIDs"),
        ("plain", header(4, 5), 0, cubind.NoExporterError, "at its limit"),
        ("pool", header(3) + bytes(89), 3, cubind.NoExporterError, "3 descriptors arrived"),
        ("striped", header(3) + bytes(89), 1, cubind.DriverError, "cuMemImportFromShareableHandle"),
        ("growable", header(3) + bytes(89), 0, cubind.NoExporterError, "with GRANTED"),
        ("growable", header(8) + bytes(25), 0, cubind.NoExporterError, "stripes of 0 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_answer_is_an_error_that_leaks_nothing(
    go: Peer, kind: str, answer: bytes, descriptors: int, error: type[Exception], cause: str
) -> None:
    with impostor(go.offer(kind, 1), answer, descriptors) as key, pytest.raises(error, match=cause):
        cubind.open_memory(key)


def test_an_altered_key_is_refused(go: Peer) -> None:
    key = go.offer("striped", 1, read_only=True)
    with pytest.raises(cubind.RevokedError):
        cubind.open_memory(rewritten(key, at=6, to=b"\x03"))  # the same, without being read-only
    with pytest.raises(cubind.BadKeyError, match="another host"):
        cubind.open_memory(rewritten(key, at=7, to=b"elsewhere"))
    with pytest.raises(cubind.NoExporterError, match="listens at"):
        cubind.open_memory(rewritten(key, at=71, to=b"\x07\x07"))
