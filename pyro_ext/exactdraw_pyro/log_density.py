"""A user's log density as a function that gives one value for each element of x."""

from collections.abc import Callable, Sequence
from types import CellType, FunctionType
from typing import Any

import torch
from torch import Tensor as Array

from exactdraw.envelope import target as targets
from exactdraw.envelope.target import Target
from exactdraw_pyro.backend import TORCH


class LogDensity:
    """A function that is constant, or that sums over data, is mapped over single points."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn
        self._elementwise: bool | None = None

    def __call__(self, x: Array, *params: Array) -> Array:
        if self._elementwise is None:
            self._elementwise = self._probe(x, *params)
        if self._elementwise:
            return self._fn(x, *params).to(x.dtype).expand(x.shape)
        inputs = (part.reshape(-1) for part in torch.broadcast_tensors(x, *params))
        return torch.vmap(self._at_point)(*inputs).reshape(x.shape)

    def _probe(self, *inputs: Array) -> bool:
        """Whether one point keeps its shape, as no sum and no broadcast with data would."""
        with torch.no_grad():
            value = self._fn(*(part.reshape(-1)[:1, None] for part in inputs))
        return torch.is_tensor(value) and value.shape == (1, 1)

    def _at_point(self, x: Array, *params: Array) -> Array:
        value = TORCH.asarray(self._fn(x, *params), x)
        if value.numel() != 1:
            raise targets.not_elementwise(value.shape)
        return value.reshape(())


def as_it_is_now(fn: Any) -> Any:
    """`fn`, with the variables that it closes over bound to their present values.

    Pyro calls `log_prob` after the model has returned, when a loop variable has moved on.
    """
    if not isinstance(fn, FunctionType) or not fn.__closure__:
        return fn
    cells = tuple(c if c == CellType() else CellType(c.cell_contents) for c in fn.__closure__)
    bound = FunctionType(fn.__code__, fn.__globals__, fn.__name__, fn.__defaults__, cells)
    bound.__kwdefaults__ = fn.__kwdefaults__
    return bound


def make_target(log_density: Any, params: Sequence[Any], low: Any, high: Any) -> Target:
    target = targets.make(TORCH, log_density, params, low, high)
    return target._replace(log_density=LogDensity(log_density))
