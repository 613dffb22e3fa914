"""The core's `EnvelopeBackend` protocol in torch."""

from collections.abc import Callable
from typing import Any

import torch

from exactdraw.backend import Array, State
from exactdraw_pyro.backend import TorchBackend


class TorchEnvelopeBackend(TorchBackend):
    """See `exactdraw.envelope.backend.EnvelopeBackend` for what each method means."""

    def while_loop(
        self, unfinished: Callable[[State], Array], step: Callable[[State], State], init: State
    ) -> State:
        def checked(state: State) -> Array:
            if not self.is_concrete(test := unfinished(state)):
                raise RuntimeError(
                    "LogConcave, ars and arms take as many steps as their target needs, which "
                    "torch cannot trace or vmap. Use jit_compile=False, and batch through params."
                )
            return test

        return super().while_loop(checked, step, init)

    def value_and_slope(self, fn: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
        if not torch.is_inference_mode_enabled():
            value, slope = self.value_and_grad(fn, x)
            if not slope.sum().isnan() or not (slope.isnan() & value.isfinite()).any():
                return value, slope
        # Forward mode is slower, but a NaN in the branch that `where` leaves out cannot reach it.
        with torch.inference_mode(False), torch.no_grad():
            return torch.func.jvp(fn, (x.clone(),), (torch.ones_like(x),))

    def constant_function(self, fn: Any) -> Any:
        return fn

    def take(self, table: Array, index: Array) -> Array:
        return table.index_select(-1, index)

    def take_rows(self, table: Array, index: Array) -> Array:
        return table.gather(0, index.long())

    def positions(self, mask: Array, size: int) -> Array:
        return mask.nonzero()[:size, 0]

    def scatter(self, array: Array, index: Array, values: Array) -> Array:
        kept = (index < len(array)).nonzero()[:, 0]
        return array.index_copy_(0, self.take(index, kept).long(), self.take(values, kept))

    def reserve(self, array: Array, size: int) -> Array:
        return array

    def map_rows(self, fn: Callable[..., Array], count: Array, *arrays: Array) -> Array:
        return fn(*arrays)


TORCH = TorchEnvelopeBackend()
