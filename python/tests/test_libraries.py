"""PyTorch, CuPy and JAX, which need a real GPU."""

import ctypes
import gc
import importlib
import os
from typing import Any

import pytest
from support import KINDS, ON_GPU, Peer, until

import cubind
from cubind import _driver

pytestmark = pytest.mark.skipif(not ON_GPU, reason="no GPU")
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

# For each way in: the module, its function, and how its result gives its address.
WAYS = {
    "torch by DLPack": ("torch", lambda torch, a: torch.from_dlpack(a), lambda t: t.data_ptr()),
    "torch by the interface": ("torch", lambda torch, a: torch.as_tensor(a, device="cuda"), lambda t: t.data_ptr()),
    "cupy by DLPack": ("cupy", lambda cupy, a: cupy.from_dlpack(a), lambda t: t.data.ptr),
    "cupy by the interface": ("cupy", lambda cupy, a: cupy.asarray(a), lambda t: t.data.ptr),
    "jax by DLPack": ("jax.numpy", lambda jnp, a: jnp.from_dlpack(a), lambda t: t.unsafe_buffer_pointer()),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_library_takes_every_kind_with_no_copy(go: Peer, way: str) -> None:
    name, wrap, address_of = WAYS[way]
    for kind in [*KINDS, "growable"]:
        takes_flag = way != "torch by the interface" and kind not in ("plain", "pool")
        for read_only in [False, True] if takes_flag else [False]:
            with cubind.open_memory(go.offer(kind, 6, first=1, read_only=read_only)) as memory:
                array = memory.array("int32", (2, -1))
                tensor: Any = wrap(importlib.import_module(name), array)  # type: ignore[no-untyped-call]
            assert address_of(tensor) == array.address  # type: ignore[no-untyped-call]
            del array
            go.do("close all")
            gc.collect()
            assert go.holders() == [os.getpid()]
            assert (tensor * 2).tolist() == [[2, 4, 6], [8, 10, 12]]
            del tensor
            until(lambda: gc.collect() >= 0 and not go.holders(), "the lease ended")


def test_the_worker_of_the_manual(go: Peer, capsys: pytest.CaptureFixture[str]) -> None:
    import torch

    key = go.offer("striped", 1024, read_only=True)
    with cubind.open_memory(key) as memory:
        weights = torch.from_dlpack(memory.array(torch.float32, (-1, 256)))  # no copy
        print(weights.shape, weights.sum())
    assert capsys.readouterr().out.startswith("torch.Size([4, 256])")


def test_dtypes_that_numpy_lacks(go: Peer) -> None:
    import jax.numpy as jnp
    import torch

    with cubind.open_memory(go.offer("plain", 64)) as memory:
        for dtype in (torch.float8_e4m3fn, torch.float8_e5m2, torch.bfloat16):
            tensor = torch.from_dlpack(memory.array(dtype))
            assert tensor.dtype == dtype
        tensor.fill_(1.5)
        torch.cuda.synchronize()
        assert jnp.from_dlpack(memory.array(jnp.bfloat16)).tolist() == [1.5] * 128
        assert torch.from_dlpack(memory.array("int32", (0, 3), offset=0)).shape == (0, 3)


def test_the_streams_of_pytorch_and_cupy(go: Peer) -> None:
    import cupy
    import torch

    with cubind.open_memory(go.offer("pool", 2)) as memory, cubind.open_event(go.key("export event")) as ready:
        shared = torch.from_dlpack(memory.array("int32"))
        for stream in (torch.cuda.Stream(), torch.cuda.default_stream()):
            shared.sum()  # loading a kernel waits for the whole GPU
            torch.cuda.synchronize()
            go.do("record", Held=True, First=4)
            with torch.cuda.stream(stream):
                ready.wait_on(torch.cuda.current_stream())
                assert not stream.query()
                go.do("open")
                total = shared.sum().item()
                ready.check()
            assert total == 8
        ready.record(cupy.cuda.Stream())
        ready.wait(20)


def test_bare_handles_go_both_ways(go: Peer) -> None:
    import cupy
    import torch

    go.offer("plain", 8, first=1)
    bare = go.do("bare", Lo=2, Hi=8)["Bare"]
    base = cupy.cuda.runtime.ipcOpenMemHandle(bytes(bare["Handle"]))
    memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(base, 32, None), bare["Offset"])
    assert cupy.ndarray((2,), "int32", memory).tolist() == [3, 4]
    cupy.cuda.runtime.ipcCloseMemHandle(base)
    go.do("close all")

    tensor = torch.arange(9, dtype=torch.int32, device="cuda")
    torch.cuda.synchronize()
    with _driver.current(0):
        start, _ = _driver.call("cuMemGetAddressRange", tensor.data_ptr())
        handle = _driver.call("cuIpcGetMemHandle", start)
    offset = tensor[6:].data_ptr() - int(start)
    go.do("open bare", Bare={"Handle": list(ctypes.string_at(handle.getPtr(), 64)), "Offset": offset}, Hi=3)
    assert go.do("read", Hi=3)["Values"] == [6, 7, 8]
