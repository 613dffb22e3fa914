"""Every use of an interface that torch or Pyro keeps private, each with a test."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import torch
from pyro.infer import HMC, MCMC
from pyro.poutine.block_messenger import BlockMessenger
from pyro.poutine.enum_messenger import EnumMessenger
from pyro.poutine.runtime import _PYRO_STACK
from torch.distributions import Bernoulli, Distribution
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

__all__ = [
    "ALL_VALID",
    "VALIDATORS",
    "TorchDispatchMode",
    "constant_when_compiled",
    "given_parameter",
    "is_recording",
    "is_summing_out",
    "is_transformed",
    "is_transforming",
    "restoring_validation",
    "tree_leaves",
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


def schema_of(op: Any) -> Any:
    """The arguments of an ATen operation, and whether it writes to any."""
    return op._schema


def storage_of(x: torch.Tensor) -> int:
    """A number that is the same for all tensors that share memory."""
    return x.untyped_storage()._cdata


def version_of(x: torch.Tensor) -> int:
    """A number that grows whenever torch writes to `x`."""
    return 0 if x.is_inference() else x._version


def without_subclasses() -> Any:
    """A block in which a subclass of `Tensor` behaves as a plain one."""
    return torch._C.DisableTorchFunctionSubclass()


def mask_of(law: Any) -> Any:
    return law._mask


def record_of(mcmc: MCMC) -> tuple[Any, dict[str, Any], list[dict[str, Any]]] | None:
    """The model's arguments and each chain's diagnostics in the last run, if there was one."""
    return None if mcmc._samples is None else (mcmc._args, mcmc._kwargs, mcmc._diagnostics)


def init_strategy_of(kernel: HMC) -> Any:
    return kernel._init_strategy


def with_potential(kernel: HMC, potential: Callable[..., Any]) -> HMC:
    """A fresh kernel with the same settings, for this potential in place of a model."""
    fresh = copy.copy(kernel)
    fresh._adapter = copy.deepcopy(kernel._adapter)
    fresh.cleanup()
    fresh.model = None
    fresh.potential_fn = potential
    return fresh


def divergences_of(kernel: HMC) -> int:
    return len(kernel._divergences)
