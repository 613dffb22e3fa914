"""The core's `Backend` protocol in torch."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import array_api_compat.torch as xp
import numpy as np
import torch
from torch.utils._pytree import tree_map

from exactdraw.backend import Array, Key, Shape, State

# From this many bytes on, seeding NumPy's SFC64 from torch and drawing there takes half the time.
_BULK_BYTES = 2**17


def _tracing() -> bool:
    return torch.jit.is_tracing() or torch._C._len_torch_dispatch_stack() > 0


def _words(shape: Shape, dtype: torch.dtype, device: torch.device) -> Array:
    """Signed integers in which every bit is random."""
    size = math.prod(shape)
    if size * dtype.itemsize >= _BULK_BYTES and device.type == "cpu" and not _tracing():
        generator = np.random.SFC64(_words((2,), torch.int64, device).numpy().view(np.uint64))
        raw = generator.random_raw(size * dtype.itemsize // 8 + 1).view(np.int64)
        return torch.from_numpy(raw).view(dtype)[:size].view(shape)
    return torch.empty(shape, dtype=dtype, device=device).random_(torch.iinfo(dtype).min, None)


class TorchBackend:
    """See `exactdraw.backend.Backend` for what each method means."""

    xp = xp
    vmap = staticmethod(torch.vmap)
    stop_gradient = staticmethod(torch.detach)
    sigmoid = staticmethod(torch.sigmoid)
    log_sigmoid = staticmethod(torch.nn.functional.logsigmoid)

    def asarray(self, x: Any, like: Array = None, dtype: Any = None) -> Array:
        if like is None:
            return torch.as_tensor(x, dtype=dtype)
        return torch.as_tensor(x, dtype=dtype or like.dtype, device=like.device)

    def as_float(self, x: Any) -> Array:
        x = torch.as_tensor(x)
        return x if x.is_floating_point() else x.to(torch.get_default_dtype())

    def is_concrete(self, x: Any) -> bool:
        if not torch.is_tensor(x):
            return True
        return not (_tracing() or torch._C._functorch.is_functorch_wrapped_tensor(x))

    def to_numpy(self, x: Array) -> Any:
        return x.numpy(force=True)

    def scan(
        self,
        step: Callable[[State, Any], tuple[State, Any]],
        init: State,
        xs: Any = None,
        *,
        length: int | None = None,
        reverse: bool = False,
    ) -> tuple[State, Any]:
        if xs is None:
            items: list[Any] = [None] * (length or 0)
        else:
            items = list(zip(*xs, strict=True) if isinstance(xs, tuple) else xs)
        order = -1 if reverse else 1
        state, outputs = init, []
        for item in items[::order]:
            state, output = step(state, item)
            outputs.append(output)
        if not outputs or outputs[0] is None:
            return state, None
        return state, tree_map(lambda *parts: torch.stack(parts), *outputs[::order])

    def while_loop(
        self, unfinished: Callable[[State], Array], step: Callable[[State], State], init: State
    ) -> State:
        state = init
        while unfinished(state):
            state = step(state)
        return state

    def cond(
        self, test: Array, if_true: Callable[[], State], otherwise: Callable[[], State]
    ) -> State:
        if self.is_concrete(test):
            return if_true() if test else otherwise()
        return tree_map(lambda a, b: torch.where(test, a, b), if_true(), otherwise())

    def split(self, key: Key, num: int = 2) -> Sequence[Key]:
        return (None,) * num

    def bits(self, key: Key, shape: Shape, like: Array) -> Array:
        return _words(shape, torch.int32, like.device)

    def uniform(self, key: Key, shape: Shape, like: Array) -> Array:
        dtype, width = (torch.int64, 63) if like.dtype == torch.float64 else (torch.int32, 31)
        u = _words(shape, dtype, like.device).to(like.dtype).abs_().mul_(2.0**-width)
        return u.clamp_(2.0 ** -(width + 1), 1 - torch.finfo(like.dtype).eps / 2)

    def normal(self, key: Key, shape: Shape, like: Array) -> Array:
        return torch.randn(shape, dtype=like.dtype, device=like.device)

    def value_and_grad(self, fn: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            value = fn(x)
            if not value.requires_grad:
                return value, torch.zeros_like(x)
            (grad,) = torch.autograd.grad(value, x, torch.ones_like(value), materialize_grads=True)
        return value.detach(), grad

    value_and_slope = value_and_grad

    def searchsorted(self, edges: Array, values: Array) -> Array:
        return torch.searchsorted(edges.contiguous(), values.contiguous(), right=True)

    def segment_sum(self, values: Array, ids: Array, size: int) -> Array:
        return values.new_zeros((*values.shape[:-1], size)).index_add(-1, ids, values)

    def put(self, array: Array, index: Array, values: Array) -> Array:
        return array.index_put((index,), values)

    def logsumexp(self, x: Array, axis: int = -1) -> Array:
        return torch.logsumexp(x, axis)


TORCH = TorchBackend()
