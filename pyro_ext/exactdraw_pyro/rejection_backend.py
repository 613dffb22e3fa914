"""The core's `RejectionBackend` protocol in torch."""

import functools
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

import pyro
import torch
from torch.overrides import TorchFunctionMode

from exactdraw.backend import Array, Key, Shape
from exactdraw.rejection.trials import ROWS_AT_ONCE
from exactdraw_pyro.backend import TorchBackend


class TorchRejectionBackend(TorchBackend):
    """See `exactdraw.rejection.backend.RejectionBackend` for what each method means."""

    def compile(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        return fn

    def stage(self, fn: Callable[[Any], Array], example: Any) -> Callable[[Any], Array]:
        return functools.partial(_without_validation, fn)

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


class _AllValid(TorchFunctionMode):
    """Passes the checks of distributions that hold their own flag, as `expand` makes them do."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return True if func is torch._is_all_true else func(*args, **(kwargs or {}))


def _without_validation(fn: Callable[[Any], Array], x: Any) -> Array:
    # Validation raises for a whole batch if one point is outside a support.
    with pyro.validation_enabled(False), _AllValid():
        return fn(x)


def _flows() -> ModuleType:
    return import_module("exactdraw_pyro.flows")


TORCH = TorchRejectionBackend()
