"""Holds leases on an exporter's keys. It makes no driver call.

All leases of one exporter share a connection, which one thread reads and another writes.
So no caller blocks on an exporter that has stopped.
"""

import array
import contextlib
import copy
import itertools
import numbers
import os
import queue
import socket
import struct
import threading
import time
from collections.abc import Callable

from . import _wire
from ._errors import NoExporterError
from ._key import Key, check_host
from ._wire import Message, Type

_MAX_BACKLOG = 1 << 16

# _changed guards every link and lease, and is notified when any of them changes.
_changed = threading.Condition()
_links: dict[tuple[bytes, int, bytes], "_Link"] = {}
_connected: set["_Link"] = set()  # the broken ones too


class Deadline:
    """The end of a timeout in seconds. None means no limit."""

    def __init__(self, timeout: float | None) -> None:
        if timeout is not None and not (isinstance(timeout, numbers.Real) and float(timeout) >= 0):
            raise ValueError(f"the timeout is {timeout!r}, and must be None or at least 0 seconds")
        self._end = None if timeout is None else time.monotonic() + min(timeout, threading.TIMEOUT_MAX / 2)

    def left(self) -> float | None:
        return None if self._end is None else max(self._end - time.monotonic(), 0)


class Lease:
    """One key, from the request for it until release()."""

    def __init__(self) -> None:
        self.error: Exception | None = None  # why the lease has ended
        self.resized = False  # whether the exporter has resized the buffer since the last refresh
        self.on_exporter_lost: Callable[[], None] = lambda: None  # it must not block
        self._answer: Message | None = None
        self._owed = 1  # how many requests have had no answer; only the last one's is still wanted
        self._link: _Link | None = None
        self._number = 0

    def request(self, key: Key) -> None:
        """Call release() even if this fails."""
        check_host(key)
        origin = key._origin
        name = (origin.process, origin.exporter, origin.socket)
        with _changed:
            self._link = _links.get(name) or _Link(name)
            self._number = self._link.next_number()
            self._link.add(self._number, self, origin.uid)
            self._link.send(_wire.acquire(self._number, key))

    def wait(self, condition: Callable[[], bool], deadline: Deadline) -> bool:
        """Waits until a condition on the lease holds, or the lease has ended."""
        with _changed:
            return _changed.wait_for(lambda: self.error is not None or condition(), deadline.left())

    def check(self) -> None:
        if self.error is not None:
            raise copy.copy(self.error)  # a traceback on the original would keep its frames' tensors alive

    def answer(self, deadline: Deadline) -> Message:
        """Waits for the answer to the last request. The caller closes its descriptors."""
        with _changed:
            self.wait(lambda: self._answer is not None, deadline)
            self.check()
            if self._answer is None:
                raise TimeoutError("the exporter did not answer in time")
            message, self._answer = self._answer, None
            return message

    def extend(self, have: int, count: int) -> None:
        """Says how many of a growable buffer's stripes are mapped, and asks for up to count more."""
        with _changed:
            self.check()
            assert self._link is not None
            self._link.send(_wire.extend(self._number, have, count))
            self._drop_answer()
            self._owed += 1

    def release(self) -> None:
        """Tells the exporter, which may then free the memory."""
        with _changed:
            self._end(ValueError("it has been closed"))
            if self._link is not None:
                self._link.remove(self._number)
            self.on_exporter_lost = lambda: None

    def _end(self, error: Exception) -> None:
        self.error = self.error or error
        self._drop_answer()
        _changed.notify_all()

    def _drop_answer(self) -> None:
        if self._answer is not None:
            self._answer.close_fds()
            self._answer = None

    def _handle(self, message: Message) -> bool:
        """Returns whether it has kept the message's descriptors."""
        if message.type in (Type.REFUSED, Type.REVOKED):
            self._end(_wire.refusal(message.reason if message.type == Type.REFUSED else 1))
        elif message.type == Type.RESIZED:
            self.resized = True
        elif self._owed > 0:
            self._owed -= 1
            if self._owed == 0 and self.error is None:
                self._answer = message
        _changed.notify_all()
        return self._answer is message


def _connect(address: bytes, uid: int) -> socket.socket:
    abstract = address.startswith(b"@")
    with contextlib.ExitStack() as undo:
        connection = undo.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        connection.setblocking(False)
        try:
            connection.connect(b"\0" + address[1:] if abstract else address)
        except OSError as error:
            raise NoExporterError(f"the exporter has ended, or its socket is outside this container: {error}") from None
        connection.setblocking(True)
        # Anyone can take an abstract name once its exporter has gone.
        _, peer, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if abstract and peer != uid:
            raise NoExporterError(f"user {peer} listens at the exporter's socket, and user {uid} made the key")
        undo.pop_all()
    return connection


class _Link:
    """A connection. Closing it would end all its leases, so it stays open, even if broken, until the last has gone."""

    def __init__(self, name: tuple[bytes, int, bytes]) -> None:
        self._name = name
        self._leases: dict[int, Lease] = {}
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self.next_number = itertools.count(1).__next__

    def add(self, number: int, lease: Lease, uid: int) -> None:
        self._leases[number] = lease
        if self not in _connected:
            self._socket = _connect(self._name[2], uid)
            _connected.add(self)
            _links[self._name] = self
            threading.Thread(target=self._run, name="cubind writer", daemon=True).start()

    def send(self, request: bytes) -> None:
        if self._outbox.qsize() >= _MAX_BACKLOG:
            raise NoExporterError(f"the exporter has not read the last {_MAX_BACKLOG} requests")
        self._outbox.put(request)

    def remove(self, number: int) -> None:
        if self._leases.pop(number, None) is not None and self._leases:
            self._outbox.put(_wire.release(number))
        elif not self._leases and self in _connected:
            self._forget()
            _connected.remove(self)
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            self._outbox.put(None)

    def _forget(self) -> None:
        if _links.get(self._name) is self:
            del _links[self._name]

    def _run(self) -> None:
        reader = threading.Thread(target=self._read, name="cubind reader", daemon=True)
        reader.start()
        while (packet := self._outbox.get()) is not None:
            with contextlib.suppress(OSError):  # a broken connection shows on the reading side
                self._socket.send(packet, socket.MSG_NOSIGNAL)
        reader.join()
        self._socket.close()

    def _receive(self) -> Message:
        room = socket.CMSG_SPACE(4 * _wire.MAX_STRIPES)
        try:
            data, control, _, _ = self._socket.recvmsg(_wire.MAX_MESSAGE + 1, room, socket.MSG_CMSG_CLOEXEC)
        except OSError as error:
            raise NoExporterError(f"the exporter has ended: {error}") from None
        fds = [fd for _, kind, rights in control if kind == socket.SCM_RIGHTS for fd in array.array("i", rights)]
        try:
            if not data:
                raise NoExporterError("the exporter has ended")
            message = _wire.parse(data)
            message.fds, fds = fds, []
            return message
        finally:
            for fd in fds:
                os.close(fd)

    def _read(self) -> None:
        try:
            while True:
                message = self._receive()
                with _changed:
                    lease = self._leases.get(message.lease)
                    kept = lease is not None and lease._handle(message)
                if not kept:
                    message.close_fds()  # that can wait for the driver, so it is not done under the lock
                if message.type == Type.REFUSED and message.lease == 0:
                    raise _wire.refusal(message.reason)
        except Exception as error:
            with _changed:
                self._forget()
                for lease in self._leases.values():
                    lease.on_exporter_lost()
                    lease._end(error.with_traceback(None))


def _after_fork() -> None:
    """A child cannot use its parent's GPU memory. With the sockets open, it would keep a dead parent's leases."""
    global _changed
    _changed = threading.Condition()
    _links.clear()
    with _changed:
        while _connected:
            link = _connected.pop()
            link._socket.close()
            for lease in link._leases.values():
                lease._end(ValueError("the lease belongs to the parent process"))


os.register_at_fork(after_in_child=_after_fork)
