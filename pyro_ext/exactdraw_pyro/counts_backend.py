"""The core's `CountsBackend` protocol in torch."""

import math
from collections.abc import Callable
from typing import Any

import torch

from exactdraw.backend import Array, Key, Shape, State
from exactdraw_pyro.backend import TorchBackend

# From this many coins on, a random byte each and a second look at the ties is the faster way.
_BULK_COINS = 16_384


class TorchCountsBackend(TorchBackend):
    """See `exactdraw.counts.backend.CountsBackend` for what each method means."""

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
        if size < _BULK_COINS or not self.is_concrete(probs):
            probs = probs.double()
            return self.uniform(key, shape, probs) < probs
        digits = self.bits(key, (size // 4 + 1,), probs).view(torch.uint8)[:size].view(shape)
        scaled = probs * 256
        leading = scaled.floor().clamp_(max=255)
        limit = leading.to(torch.uint8)
        result, ties = digits < limit, (digits == limit).nonzero(as_tuple=True)
        remainder = (scaled - leading).expand(shape)[ties]
        result[ties] = self.bernoulli(key, remainder, remainder.shape)
        return result

    def kth_largest(self, x: Array, k: Array) -> Array:
        place = (x.shape[-1] - k).clamp(0, x.shape[-1] - 1)
        if self.is_concrete(k) and k.numel() and place.min() == place.max():
            return x.kthvalue(int(place.max()) + 1).values
        return x.sort().values.gather(-1, place.long()[..., None])[..., 0]

    def indicator(self, positions: Array, size: int, dtype: Any) -> Array:
        zeros = positions.new_zeros((*positions.shape[:-1], size), dtype=dtype)
        return zeros.scatter_add_(-1, positions.clamp(min=0), (positions >= 0).to(dtype))


TORCH = TorchCountsBackend()
