"""The array API for torch: that of array-api-compat, less what `vmap` or `compile` refuses."""

from typing import Any

import torch
from array_api_compat.torch import *  # noqa: F403
from torch import Tensor

# Any attribute of this object loads a class, which breaks tools that inspect a module.
globals().pop("classes", None)

moveaxis = torch.movedim


def clip(x: Tensor, /, min: Any = None, max: Any = None) -> Tensor:
    """`x` between the bounds, without the assignments through masks of array-api-compat."""
    result = x if min is None else x.clamp(min=min)
    result = result if max is None else result.clamp(max=max)
    return result.to(x.dtype)


def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    return x.unbind(axis)


def cumulative_sum(
    x: Tensor, /, *, axis: int = -1, dtype: Any = None, include_initial: Any = False
) -> Tensor:
    sums = x.cumsum(axis, dtype=dtype)
    if not include_initial:
        return sums
    shape = list(sums.shape)
    shape[axis] = 1
    return torch.cat([sums.new_zeros(shape), sums], axis)
