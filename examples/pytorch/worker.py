"""A worker: it reads two keys from its standard input, and then a line each time that the daemon has added numbers."""

import sys

sys.path.append("python")  # so that it runs from a checkout, without pip install ./python

try:
    import torch

    import cubind
except ImportError:
    sys.exit(77)
if not torch.cuda.is_available():
    sys.exit(77)

with cubind.open_memory(input()) as memory, cubind.open_event(input()) as ready:
    for _ in sys.stdin:
        memory.refresh()  # this maps only the new part
        numbers = torch.from_dlpack(memory.array(torch.int32))  # no copy
        ready.wait_on(torch.cuda.current_stream())
        expected = torch.arange(1, len(numbers) + 1, dtype=torch.int32, device=numbers.device)
        right = (numbers == expected).sum().item()
        ready.check()  # it fails if the daemon died before the numbers were there
        print(right, flush=True)

    # The key is read-only, so the GPU refuses this. That ends this process's use of the GPU, and nobody else's.
    try:
        numbers.zero_()
        torch.cuda.synchronize()
        print("written", flush=True)
    except RuntimeError:
        print("refused", flush=True)
