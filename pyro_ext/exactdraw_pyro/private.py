"""Every use of an interface that torch or Pyro keeps private, each with a test."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.distributions import Distribution
from torch.utils._pytree import tree_map, tree_map_only

__all__ = [
    "ALL_VALID",
    "VALIDATORS",
    "is_recording",
    "is_transformed",
    "restoring_validation",
    "tree_map",
    "tree_map_only",
]

ALL_VALID = torch._is_all_true
"""The function by which a distribution asks whether a check has passed everywhere."""
VALIDATORS = (Distribution.__init__, Distribution._validate_sample)
"""The methods that check a distribution's parameters and values."""


def is_recording() -> bool:
    """Whether operations are being recorded, so that Python must not branch on their values."""
    return torch.jit.is_tracing() or torch._C._len_torch_dispatch_stack() > 0


def is_transformed(x: torch.Tensor) -> bool:
    """Whether `x` is being followed by `vmap` or another transform of `torch.func`."""
    return torch._C._functorch.is_functorch_wrapped_tensor(x)


@contextmanager
def restoring_validation() -> Iterator[None]:
    """Undo whatever the block does to torch's default for `validate_args`."""
    validating = Distribution._validate_args
    try:
        yield
    finally:
        Distribution.set_default_validate_args(validating)
