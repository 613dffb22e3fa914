"""The core's `CountsBackend` protocol in torch."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn.functional import embedding

from exactdraw.backend import Array, Key, Shape, State
from exactdraw_pyro.backend import TorchBackend

# From this many coins on, a detour through NumPy pays.
_BULK_COINS = 16_384
# Broadcasting along rows this short is several times slower than looking them up.
_SHORT_ROW = 128
_FEW_EDGES = 32


class TorchCountsBackend(TorchBackend):
    """See `exactdraw.counts.backend.CountsBackend` for what each method means."""

    piece_coins = 2**17

    def recomputed(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        return fn

    def searchsorted(self, edges: Array, values: Array) -> Array:
        if edges.shape[-1] > _FEW_EDGES or not self._is_bulk(values.shape[-1:], values):
            return super().searchsorted(edges, values)
        # Counting has no branches to mispredict.
        passed = edges.numpy()[..., None] <= values.numpy()[..., None, :]
        return torch.from_numpy(passed.sum(-2, dtype=np.uint8).astype(np.int64))

    def repeat(
        self,
        unfinished: Callable[[State], Array],
        step: Callable[[State], State],
        init: State,
        limit: int,
        *,
        differentiable: bool = False,
    ) -> State:
        state = init
        for _ in range(limit):
            test = unfinished(state)
            if self.is_concrete(test) and not test:
                break
            state = step(state)
        return state

    def with_gradient_of(self, fn: Callable[[Array], Array], x: Array, value: Array) -> Array:
        if self.is_concrete(x) and not (x.requires_grad and torch.is_grad_enabled()):
            return value
        result = fn(x)
        return value + (result - result.detach())

    def bernoulli(self, key: Key, probs: Array, shape: Shape) -> Array:
        size = math.prod(shape)
        if not self._is_bulk(shape, probs):
            probs = probs.double()
            return self.uniform(key, shape, probs) < probs
        # One random byte settles a coin, unless it ties with the probability's leading byte.
        digits = self.bits(key, (size // 4 + 1,), probs).view(torch.uint8)[:size]
        digits = digits.numpy().reshape(shape)
        scaled = probs * 256
        leading = scaled.floor().clamp_(max=255)
        limit = leading.to(torch.uint8).numpy()
        result, ties = map(torch.from_numpy, (digits < limit, np.flatnonzero(digits == limit)))
        remainder = (scaled - leading).expand(shape).take(ties)
        return result.put_(ties, self.bernoulli(key, remainder, remainder.shape))

    def kth_largest(self, x: Array, k: Array) -> Array:
        place = (x.shape[-1] - k).clamp(0, x.shape[-1] - 1)
        if self.is_concrete(k) and k.numel() and place.min() == place.max():
            return x.kthvalue(int(place.max()) + 1).values
        return x.sort().values.gather(-1, place.long()[..., None])[..., 0]

    def gather(self, x: Array, index: Array) -> Array:
        return x.gather(-1, index)

    def start_at(self, flags: Array, first: Array, dtype: Any) -> Array:
        place = torch.arange(flags.shape[-1], device=flags.device)
        if len(place) > _SHORT_ROW:
            flags = (place > first[..., None]).bitwise_and_(flags).scatter_(-1, first[..., None], 1)
        else:
            after, at = (
                embedding(first, m) for m in (place > place[:, None], place == place[:, None])
            )
            flags = after.bitwise_and_(flags).bitwise_or_(at)
        return self._zeros(flags.shape, dtype, flags).copy_(flags)

    def indicator(self, positions: Array, size: int, dtype: Any) -> Array:
        zeros = self._zeros((*positions.shape[:-1], size), dtype, positions)
        return zeros.scatter_add_(-1, positions.clamp(min=0), (positions >= 0).to(dtype))

    def _zeros(self, shape: Shape, dtype: Any, like: Array) -> Array:
        if not self._is_bulk(shape, like):
            return like.new_zeros(shape, dtype=dtype)
        # NumPy asks for huge pages, which take a third of the time to touch.
        memory = np.zeros(math.prod(shape) * dtype.itemsize, np.uint8)
        return torch.from_numpy(memory).view(dtype).view(shape)

    def _is_bulk(self, shape: Shape, like: Array) -> bool:
        return math.prod(shape) >= _BULK_COINS and like.is_cpu and self.is_concrete(like)


TORCH = TorchCountsBackend()
