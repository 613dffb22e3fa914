"""Keep a caller's `autocast` away from work that needs every digit."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

_DEVICE_TYPES = ("cpu", "cuda", "mps", "xpu")


@contextmanager
def full_precision() -> Iterator[None]:
    """A block, or a decorated function, in which this thread's `autocast` is off."""
    with ExitStack() as stack:
        for device_type in filter(torch.is_autocast_enabled, _DEVICE_TYPES):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        yield
