"""Run the core's work on a univariate target in NumPy, with the log density still in torch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from exactdraw.envelope import numpy_backend
from exactdraw.envelope.plain import PlainDensity
from exactdraw.envelope.target import Target
from exactdraw_pyro.private import is_recording, is_transformed, tree_map_only


def run(fn: Callable[..., Any], target: Target, *args: Any) -> Any:
    """`fn(backend, target, *args)` as a constant, with tensors in and tensors out."""
    if is_recording() or any(map(is_transformed, (target.low, target.high, *target.params))):
        raise RuntimeError(
            "LogConcave, ars and arms take as many steps as their target needs, which torch "
            "cannot trace or vmap. Use jit_compile=False, and batch through params."
        )
    device = target.low.device
    density: Any = target.log_density
    if not isinstance(density, PlainDensity):
        density = NumPyView(density, device)
    target = target.map(_to_numpy)._replace(log_density=density)
    result = numpy_backend.run(_seed, fn, target, *tree_map_only(Tensor, _to_numpy, args))
    return tree_map_only((np.ndarray, np.generic), lambda x: _to_tensor(x, device), result)


class NumPyView:
    """The core's `LogDensity` on NumPy arrays, for a function that runs in torch on `device`."""

    def __init__(self, fn: Callable[..., Tensor], device: torch.device) -> None:
        self._fn = fn
        self._device = device

    def __call__(self, *inputs: Any) -> Any:
        with torch.no_grad():
            return _to_numpy(self._fn(*self._tensors(*inputs)))

    def differentiate(self, x: Any, *params: Any, step: Any = None) -> tuple[Any, Any]:
        if step is not None:
            return self._forward(x, params, step)
        value, slope = self._backward(x, params)
        # Forward mode is slower, but is safe from a NaN in a branch that `where` skips.
        if np.isnan(slope).any() and (np.isnan(slope) & np.isfinite(value)).any():
            return self._forward(x, params, np.ones_like(x))
        return value, slope

    def _backward(self, x: Any, params: tuple[Any, ...]) -> tuple[Any, Any]:
        if torch.is_inference_mode_enabled():
            return self._forward(x, params, np.ones_like(x))
        point, *tensors = self._tensors(x, *params)
        with torch.enable_grad():
            value = self._fn(point.requires_grad_(), *tensors)
        if not value.requires_grad:
            return _to_numpy(value), np.zeros_like(x)
        (slope,) = torch.autograd.grad(value, point, torch.ones_like(value), materialize_grads=True)
        return _to_numpy(value), _to_numpy(slope)

    def _forward(self, x: Any, params: tuple[Any, ...], step: Any) -> tuple[Any, Any]:
        try:
            with torch.inference_mode(False), torch.no_grad():
                point, direction, *tensors = self._tensors(x, step, *params)
                pair = torch.func.jvp(lambda x: self._fn(x, *tensors), (point,), (direction,))
        except (NotImplementedError, RuntimeError):
            # Some operations, and most `autograd.Function`s, have only a backward rule.
            if torch.is_inference_mode_enabled():
                raise
            value, slope = self._backward(x, params)
            return value, slope * step
        return _to_numpy(pair[0]), _to_numpy(pair[1])

    def _tensors(self, *arrays: Any) -> list[Tensor]:
        return [_to_tensor(x, self._device) for x in arrays]


def _seed() -> Any:
    return torch.randint(2**62, (2,), device="cpu").numpy()


def _to_numpy(x: Tensor) -> Any:
    return x.numpy(force=True)


def _to_tensor(x: Any, device: torch.device) -> Tensor:
    """`x` as a tensor, in the same memory where torch can take that."""
    shareable = isinstance(x, np.ndarray) and x.flags.writeable
    return torch.from_numpy(x if shareable else np.array(x)).to(device)
