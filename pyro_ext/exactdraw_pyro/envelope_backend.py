"""The core's `EnvelopeBackend` protocol in torch, and in NumPy for the work without gradients.

A search is hundreds of operations on small arrays, and NumPy's cost a fifth of torch's. The log
density itself always runs in torch, on the device of its inputs.
"""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from exactdraw.backend import Array, Key, Shape
from exactdraw.envelope.target import Target
from exactdraw_pyro.backend import TorchBackend

# Temporaries for this many draws, or for this many lanes of quadrature, stay in the cache and need
# no fresh pages from the system.
_BLOCK, _LANES = 2**16, 1024


class TorchEnvelopeBackend(TorchBackend):
    """See `exactdraw.envelope.backend.EnvelopeBackend` for what each method means."""

    def without_gradients(self, fn: Callable[..., Any], target: Target, *args: Any) -> Any:
        if not all(map(self.is_concrete, (target.low, target.high, *target.params))):
            raise RuntimeError(
                "LogConcave, ars and arms take as many steps as their target needs, which torch "
                "cannot trace or vmap. Use jit_compile=False, and batch through params."
            )
        device = target.low.device

        def log_density(x: Array, *params: Array) -> Array:
            with torch.set_grad_enabled(torch.is_tensor(x) and x.requires_grad):
                value = target.log_density(*(_tensor(part).to(device) for part in (x, *params)))
            return value.cpu() if torch.is_tensor(x) else self.to_numpy(value)

        fixed = target.map(self.to_numpy)._replace(log_density=log_density)
        with np.errstate(all="ignore"):
            result = fn(NUMPY, fixed, *tree_map_only(torch.Tensor, self.to_numpy, args))
        return tree_map_only((np.ndarray, np.generic), lambda x: _tensor(x).to(device), result)

    def take(self, table: Array, index: Array) -> Array:
        return table[..., index]

    def take_rows(self, table: Array, index: Array) -> Array:
        return table.gather(0, index.long())

    def positions(self, mask: Array, size: int) -> Array:
        return self.xp.nonzero(mask)[0][:size]

    def scatter(self, array: Array, index: Array, values: Array) -> Array:
        kept = index < len(array)
        array[index[kept]] = values[kept]
        return array

    def blockwise(self, draw: Callable[[Key, int], Array], key: Key, count: int) -> Array:
        first = draw(key, min(_BLOCK, count))
        result = self.xp.empty(count, dtype=first.dtype, device=first.device)
        for start in range(0, count, _BLOCK):
            result[start : start + _BLOCK] = (
                draw(key, min(_BLOCK, count - start)) if start else first
            )
        return result

    def by_lanes(self, fn: Callable[..., tuple[Array, ...]], target: Target, *arrays: Array) -> Any:
        def piece(start: int) -> tuple[Array, ...]:
            lanes = itemgetter((..., slice(start, start + _LANES)))
            return fn(target.map(lanes), *map(lanes, arrays))

        pieces = map(piece, range(0, len(target.low), _LANES))
        return tuple(self.xp.concat(parts, axis=-1) for parts in zip(*pieces, strict=True))

    def draw_by_lanes(self, draw: Callable[[Target, Key], Any], target: Target, key: Key) -> Any:
        return draw(target, key)

    def reserve(self, array: Array, size: int) -> Array:
        return array

    def map_rows(self, fn: Callable[..., Array], count: Array, *arrays: Array) -> Array:
        return fn(*arrays)


class NumPyBackend(TorchEnvelopeBackend):
    """Random numbers and derivatives still come from torch."""

    xp = np
    stop_gradient = staticmethod(np.asarray)

    def without_gradients(self, fn: Callable[..., Any], target: Target, *args: Any) -> Any:
        return fn(self, target, *args)

    def asarray(self, x: Any, like: Array = None, dtype: Any = None) -> Array:
        return np.asarray(x, dtype or like.dtype)

    def bits(self, key: Key, shape: Shape, like: Array) -> Array:
        return TORCH.bits(key, shape, _tensor(like)).numpy()

    def uniform(self, key: Key, shape: Shape, like: Array) -> Array:
        return TORCH.uniform(key, shape, _tensor(like)).numpy()

    def value_and_slope(self, fn: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
        x = _tensor(x)
        value, slope = map(TORCH.to_numpy, TORCH.value_and_grad(fn, x))
        # Forward mode is slower, but is safe from a NaN in a branch that `where` skips.
        if torch.is_inference_mode_enabled() or (np.isnan(slope) & np.isfinite(value)).any():
            with torch.inference_mode(False), torch.no_grad():
                slope = TORCH.to_numpy(torch.func.jvp(fn, (x.clone(),), (torch.ones_like(x),))[1])
        return value, slope

    def searchsorted(self, edges: Array, values: Array) -> Array:
        return TORCH.searchsorted(_tensor(edges), _tensor(values)).numpy()

    def take(self, table: Array, index: Array) -> Array:
        return table.take(index, axis=-1)

    def take_rows(self, table: Array, index: Array) -> Array:
        return np.take_along_axis(table, index, axis=0)

    def sigmoid(self, x: Array) -> Array:
        return 1 / (1 + np.exp(-x))

    def logsumexp(self, x: Array, axis: int = -1) -> Array:
        top = x.max(axis)
        return top + np.log(np.exp(x - np.expand_dims(top, axis)).sum(axis))


def _tensor(x: Array) -> Array:
    """`x` as a tensor, in the same memory where torch can take that."""
    if torch.is_tensor(x):
        return x
    shareable = isinstance(x, np.ndarray) and x.flags.writeable
    return torch.from_numpy(x if shareable else np.array(x))


TORCH, NUMPY = TorchEnvelopeBackend(), NumPyBackend()
