"""The Python side: it talks to the Go program in lines of JSON on stdin and stdout."""

import ctypes
import json
import sys

try:
    import torch
except ImportError:
    sys.exit(77)
if not torch.cuda.is_available():
    sys.exit(77)

driver = ctypes.CDLL("libcuda.so.1")


class Handle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]


class Memory:
    """GPU memory in the form that PyTorch and CuPy wrap without a copy."""

    def __init__(self, address, n):
        self.__cuda_array_interface__ = {"shape": (n,), "typestr": "<i4", "data": (address, False), "version": 3}


def call(name, *args):
    if status := getattr(driver, name)(*args):
        sys.exit(f"{name} failed with status {status}")


def read_with_cupy(shared):
    try:
        import cupy
    except ImportError:
        return "not installed"
    base = cupy.cuda.runtime.ipcOpenMemHandle(bytes(shared["Handle"]))
    last = int(cupy.asarray(Memory(base + shared["Offset"], shared["N"]))[-1].get())
    cupy.cuda.runtime.ipcCloseMemHandle(base)
    assert last == shared["N"], last
    return "read it too"


shared = json.loads(input())
n = shared["N"]
mine = torch.arange(-2, n + 1, dtype=torch.int32, device="cuda") * 5  # this also makes the context current
print("CuPy:", read_with_cupy(shared), file=sys.stderr)

# Triple Go's numbers in place.
base = ctypes.c_uint64()
call("cuIpcOpenMemHandle_v2", ctypes.byref(base), Handle(tuple(shared["Handle"])), 1)
torch.as_tensor(Memory(base.value + shared["Offset"], n), device="cuda").mul_(3)
torch.cuda.synchronize()
call("cuIpcCloseMemHandle", base)

# Hand Go a slice of a tensor. A handle names the allocation that the tensor lies in.
address, handle = mine[3:].data_ptr(), Handle()
call("cuMemGetAddressRange_v2", ctypes.byref(base), None, ctypes.c_uint64(address))
call("cuIpcGetMemHandle", ctypes.byref(handle), base)
print(json.dumps({"Handle": list(handle.bytes), "Offset": address - base.value, "N": n}), flush=True)
sys.stdin.read()  # a bare handle has no lease, so keep the tensor until Go has finished
