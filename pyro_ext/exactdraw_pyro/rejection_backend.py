"""The core's `RejectionBackend` protocol in torch."""

import functools
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

from exactdraw.backend import Array, Key, Shape
from exactdraw.rejection.trials import ROWS_AT_ONCE
from exactdraw_pyro.backend import TorchBackend
from exactdraw_pyro.validation import leniently


class TorchRejectionBackend(TorchBackend):
    """See `exactdraw.rejection.backend.RejectionBackend` for what each method means."""

    def compile(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        return fn

    def stage(self, fn: Callable[[Any], Array], example: Any) -> Callable[[Any], Array]:
        return functools.partial(leniently, fn)

    def stage_rows(
        self, fn: Callable[[Array], Array], point: Array, *, broadcasts: bool
    ) -> Callable[[Array], Array]:
        return self.stage(fn if broadcasts else self.vmap(fn, chunk_size=ROWS_AT_ONCE), point)

    def sample(self, distribution: Any, key: Key, shape: Shape) -> Array:
        return distribution.sample(shape)

    def overwrite(self, array: Array, index: Array, values: Array) -> Array:
        return array.index_put_((index,), values)

    def flow_weights(self, like: Array) -> Array:
        return _flows().initial_weights(like)

    def flow_to_base(self, weights: Array, points: Array) -> tuple[Array, Array]:
        return _flows().to_base(weights, points)

    def flow_from_base(self, weights: Array, images: Array) -> Array:
        return _flows().from_base(weights, images)


def _flows() -> ModuleType:
    return import_module("exactdraw_pyro.flows")


TORCH = TorchRejectionBackend()
