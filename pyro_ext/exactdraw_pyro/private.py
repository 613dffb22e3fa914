"""Every use of an interface that torch or Pyro keeps private, each with a test."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import torch
from pyro.poutine.block_messenger import BlockMessenger
from pyro.poutine.enum_messenger import EnumMessenger
from pyro.poutine.runtime import _PYRO_STACK
from torch.distributions import Bernoulli, Distribution
from torch.utils._pytree import tree_map, tree_map_only

__all__ = [
    "ALL_VALID",
    "VALIDATORS",
    "constant_when_compiled",
    "given_parameter",
    "is_recording",
    "is_summing_out",
    "is_transformed",
    "is_transforming",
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
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._len_torch_dispatch_stack() > 0
    )


def is_transformed(x: torch.Tensor) -> bool:
    """Whether `x` is being followed by `vmap` or another transform of `torch.func`."""
    return torch._C._functorch.is_functorch_wrapped_tensor(x)


def is_transforming() -> bool:
    """Whether a transform of `torch.func` is at work, which may follow any new tensor."""
    return torch._C._are_functorch_transforms_active()


def is_summing_out() -> bool:
    """Whether the model runs under `infer_discrete`, or after its guide in an enumerating ELBO."""
    return any(
        isinstance(handler, EnumMessenger)
        and (isinstance(outer, BlockMessenger) or handler.first_available_dim is None)
        for outer, handler in pairwise([None, *_PYRO_STACK])
    )


def constant_when_compiled(fn: Any) -> Any:
    """`torch.compiler.assume_constant_result`, without the second that importing it takes."""
    fn._dynamo_marked_constant = True
    return fn


def given_parameter(bernoulli: Bernoulli) -> dict[str, torch.Tensor]:
    """Whichever of `probs` and `logits` it was built from, by name. The other one is clamped."""
    name = "logits" if vars(bernoulli).get("logits") is bernoulli._param else "probs"
    return {name: bernoulli._param}


@contextmanager
def restoring_validation() -> Iterator[None]:
    """Undo whatever the block does to torch's default for `validate_args`."""
    validating = Distribution._validate_args
    try:
        yield
    finally:
        Distribution.set_default_validate_args(validating)
