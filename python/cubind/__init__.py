"""Opens GPU memory and events that a Go program shares through cubind.

    with cubind.open_memory(key) as memory:
        weights = torch.from_dlpack(memory.array("bfloat16", (4096, -1)))

The exporter does not free the memory while this process has it open, or has any tensor made from it.
Everything here may be used from any thread.
"""

from ._array import Array
from ._errors import AbandonedError, BadKeyError, DriverError, Error, NoExporterError, RevokedError
from ._event import Event, open_event
from ._key import Key
from ._memory import Memory, open_memory

__all__ = [
    "AbandonedError",
    "Array",
    "BadKeyError",
    "DriverError",
    "Error",
    "Event",
    "Key",
    "Memory",
    "NoExporterError",
    "RevokedError",
    "open_event",
    "open_memory",
]
