import base64
import random
import struct
import zlib

import pytest
from support import ROOT

import cubind
from cubind import _wire
from cubind._wire import Message, Type

GOLDEN = ROOT / "highlevel/internal/ipcwire/testdata"
KEYS = (GOLDEN / "keys.txt").read_text().split()
MESSAGES = [bytes.fromhex(line) for line in (GOLDEN / "messages.txt").read_text().split()]
PLAIN = cubind.Key.parse(KEYS[0])._origin.binary


def changed(at: int, to: bytes) -> bytes:
    """Returns the plain key with other bytes at an offset, and a right checksum."""
    body = PLAIN[:at] + to + PLAIN[at + len(to) : -4]
    return body + struct.pack("<I", zlib.crc32(body))


def test_the_golden_keys_are_read() -> None:
    keys = [cubind.Key.parse(text) for text in KEYS]
    assert [key.kind for key in keys] == [
        "plain",
        "pool",
        "striped",
        "event",
        "plain",
        "pool",
        "striped",
        "growable",
        "growable",
    ]
    assert [key.read_only for key in keys] == [False] * 4 + [True] * 3 + [False, True]
    for key in keys:
        origin = key._origin
        assert (key.size, key.gpu, origin.host, origin.process) == (4096, b"\x33" * 16, b"\x11" * 16, b"\x22" * 16)
        assert (origin.uid, origin.exporter, origin.allocation) == (1000, 3, 5)
        assert (origin.allocation_size, origin.offset, origin.socket) == (1 << 20, 256, b"@cubind-sample")
        assert cubind.Key.parse(origin.binary) == key
        assert "DDDD" not in f"{key!r} {key} {origin!r}", "that is the token"


def test_the_golden_messages_are_read_and_written() -> None:
    handle, stripes = b"\xaa" + bytes(62) + b"\xbb", [b"\x33" * 16, bytes(16)]
    assert [_wire.parse(MESSAGES[i]) for i in (2, 3, 4, 5, 6, 7, 9, 10, 11)] == [
        Message(Type.GRANTED, 0, 3, pool=9, handle=handle, stripes=stripes),
        Message(Type.REFUSED, 2, 0),
        Message(Type.REVOKED, 0, 5),
        Message(Type.RECALL, 0, 0),
        Message(Type.GRANTED_EVENT, 0, 2, seat=9),
        Message(Type.GRANTED_GROWABLE, 0, 3, stripe_size=2 << 20, stripes=stripes),
        Message(Type.STRIPES, 0, 5, length=3 << 20, count=2),
        Message(Type.STRIPES, 6, 6),
        Message(Type.RESIZED, 0, 7),
    ]
    assert _wire.release(2) == MESSAGES[1]
    assert _wire.acquire(1, cubind.Key.parse(KEYS[0])) == MESSAGES[0]
    assert _wire.extend(4, 5, 128) == MESSAGES[8]


@pytest.mark.parametrize("form", [" {} ", "{}\n", "\t{}\r\n", "\ufeff{}\r\n", "\u00a0{}"])
def test_a_pasted_key_works(form: str) -> None:
    text = form.format(KEYS[0])
    assert cubind.Key.parse(text) == cubind.Key.parse(text.encode()) == cubind.Key.parse(PLAIN)


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("", "not a cubind key"),
        ("cubind:" + base64.urlsafe_b64encode(b"hello!").decode(), "not a cubind key"),
        (b"\xff\xfe", "not a cubind key"),
        (KEYS[0][:50] + "*" + KEYS[0][51:], "character"),
        ("x" * 5000, "oversized"),
        (PLAIN + b"\0", "oversized by 1"),
        (PLAIN[:-1] + b"\0", "checksum"),
        (b"CBKY\x04\x00", "has version 4"),
        (changed(4, b"\x01"), "has version 1"),
        (changed(4, b"\x02"), "has version 2"),
        (changed(6, b"\x84"), "cannot be read-only"),
        (changed(6, b"\x09"), "unknown kind 9"),
        (changed(115, b"\xff" * 8), "claims 18446744073"),
        (changed(124, b"x"), "absolute path"),
    ],
)
def test_a_bad_key_is_refused_by_its_cause(key: str | bytes, cause: str) -> None:
    with pytest.raises(cubind.BadKeyError, match=cause):
        cubind.open_memory(key)


def test_every_cut_of_a_key_is_refused() -> None:
    for n in range(len("cubind:"), len(KEYS[0])):
        with pytest.raises(cubind.BadKeyError, match="cut short"):
            cubind.Key.parse(KEYS[0][:n])
    with pytest.raises(TypeError, match="not NoneType"):
        cubind.Key.parse(None)  # type: ignore[arg-type]


def test_the_parsers_survive_mutations() -> None:
    chance, refused = random.Random(1), 0
    for _ in range(5000):
        data = bytearray(chance.choice(MESSAGES))
        data[chance.randrange(len(data))] = chance.randrange(256)
        try:
            _wire.parse(bytes(data[: chance.randint(0, 2 * len(data))]))
            cubind.Key.parse(changed(chance.randrange(len(PLAIN) - 4), chance.randbytes(1)))
        except (cubind.NoExporterError, cubind.BadKeyError):
            refused += 1
    assert 1000 < refused < 4900
