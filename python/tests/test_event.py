import contextlib
import threading
from collections.abc import Callable

import pytest
from support import PATIENCE, Peer, fill, held_up, read, synchronize

import cubind
from cubind import _driver, _signal


def idle(stream: int) -> bool:
    with _driver.current(0):
        return not _driver.api().cuStreamQuery(stream)[0]


def test_python_waits_for_go(go: Peer, stream: int) -> None:
    key = go.offer("pool", 2)
    with cubind.open_memory(key) as memory, cubind.open_event(go.key("export event")) as event:
        assert event.done(), "it has never been recorded"
        go.do("record", Held=True, First=7)
        event.wait_on(stream)
        fill(memory.array("int32", 1, offset=0), 8, stream)
        with pytest.raises(TimeoutError):
            event.wait(0.02)
        assert not event.done() and not idle(stream)
        go.do("open")
        event.wait(PATIENCE)
        synchronize(stream)
        assert list(read(memory.array("int32"))) == [8, 7]
    with pytest.raises(ValueError, match="has been closed"):
        event.done()


@pytest.fixture(params=["on the page", "on a mirror"])
def either_way(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    if request.param == "on a mirror":
        monkeypatch.setattr(_signal, "_waits_on_memory", lambda device: False)


@pytest.mark.usefixtures("either_way")
def test_go_waits_for_python(go: Peer, stream: int) -> None:
    with cubind.open_event(go.key("export event")) as event:
        waiter = threading.Thread(target=go.do, args=["wait"])
        with held_up(stream):
            event.record(stream)
            go.do("after")
            waiter.start()
            waiter.join(0.05)
            assert waiter.is_alive() and not event.done()
        event.wait(PATIENCE)
        waiter.join()

        go.do("record", Held=True)
        event.wait_on(stream)
        assert not event.done() and not idle(stream)
        go.do("open")


@pytest.mark.usefixtures("either_way")
def test_the_producers_death_lets_a_stream_go_on_and_is_reported(go: Peer, stream: int) -> None:
    key = go.key("export event")
    event, second = cubind.open_event(key), cubind.open_event(key)
    go.do("record", Held=True)
    event.wait_on(stream)
    second.wait_on(stream)
    event.check()
    killer = threading.Timer(0.05, go.kill)
    killer.start()
    with pytest.raises(cubind.AbandonedError, match="went on"):
        second.close()  # it waits for the stream, and must let this package's other threads run meanwhile
    killer.join()
    reports: list[Callable[[], object]] = [event.check, event.done, event.wait]
    for report in reports:
        with pytest.raises(cubind.AbandonedError):
            report()
    assert event.revoked
    event.close()


def test_another_importers_death_is_reported(go: Peer, spawn: Callable[[str], Peer], peer_program: str) -> None:
    key, worker = go.key("export event"), spawn(peer_program)
    with cubind.open_event(key) as event:
        worker.do("import event", Key=key)
        worker.do("record", Held=True)
        worker.kill()
        with pytest.raises(cubind.AbandonedError):
            event.wait(PATIENCE)
        assert not event.revoked
        event.record(0)
        event.wait(PATIENCE)
        with pytest.raises(TypeError, match="not a stream"):
            event.record("stream")


@pytest.mark.usefixtures("either_way")
def test_a_loss_passes_on_to_the_next_process(
    go: Peer, spawn: Callable[[str], Peer], peer_program: str, stream: int
) -> None:
    first = spawn(peer_program)
    with cubind.open_event(first.key("export event")) as before, cubind.open_event(go.key("export event")) as after:
        first.do("record", Held=True)
        before.wait_on(stream)
        after.record(stream)
        go.do("after")
        first.kill()
        assert "record" in go.attempt("wait")["Err"]
        with pytest.raises(cubind.AbandonedError):
            before.check()
        after.record(stream)
        go.do("after")
        go.do("wait")


def test_a_wait_beside_a_close_is_made_or_refused(go: Peer, stream: int) -> None:
    key = go.key("export event")
    for delay in range(20):
        event = cubind.open_event(key)
        go.do("record", Held=True)
        closer = threading.Timer(delay / 20_000, event.close)
        closer.start()
        with contextlib.suppress(ValueError):
            for _ in range(50):
                event.wait_on(stream)
                assert not idle(stream) and not event.done()
        go.do("open")
        closer.join()
