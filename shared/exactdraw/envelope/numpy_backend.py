"""The part of `Backend` that the work without gradients needs, in NumPy.

It serves log densities that no host can trace. It also serves Pyro: a search is hundreds of
operations on small arrays, and NumPy's cost a fifth of torch's.
"""

import math
import sys
from collections.abc import Callable
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from exactdraw.backend import Key, Shape, State
from exactdraw.envelope.target import Target

_LONG = 4096


def run(seed: Callable[[], Any], fn: Callable[..., Any], target: Target, *args: Any) -> Any:
    """`fn(backend, target, *args)` on NumPy arrays.

    `seed` returns unsigned integers from the host's generator. It is called only if `fn` draws.
    """
    with np.errstate(all="ignore"):
        return fn(_NumPyBackend(seed), target, *args)


def _where(test: Any, if_true: Any, otherwise: Any) -> Any:
    """`np.where`, whose branch for each element is slow on a long array."""
    if np.size(test) < _LONG:
        return np.where(test, if_true, otherwise)
    dtype = np.result_type(if_true, otherwise)
    result = np.empty(np.broadcast(test, if_true, otherwise).shape, dtype)
    passed = np.count_nonzero(test)
    if passed in (0, test.size):
        result[...] = if_true if passed else otherwise
        return result
    # Blend the bits: those that differ are flipped where the test passes.
    word = np.dtype(f"i{dtype.itemsize}")
    first, second = (np.asarray(x, dtype).view(word) for x in (if_true, otherwise))
    bits = np.bitwise_xor(first, second, out=result.view(word))
    bits *= test
    bits ^= second
    return result


def _clip(x: Any, min: Any = None, max: Any = None) -> Any:
    """`np.clip`, without the checks that take most of its time on a small array."""
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


class _NumPyBackend:
    """See `exactdraw.backend.Backend` for what each method means."""

    xp = SimpleNamespace(**vars(np) | {"where": _where, "clip": _clip})
    chunks = SimpleNamespace(drawn_lanes=sys.maxsize, draws=2**16)
    traces_loops = False

    def __init__(self, seed: Callable[[], Any]) -> None:
        self._seed = seed

    def asarray(self, x: Any, like: Any = None, dtype: Any = None) -> Any:
        return np.asarray(x, dtype or getattr(like, "dtype", None))

    def is_concrete(self, x: Any) -> bool:
        return True

    def stop_gradient(self, x: Any) -> Any:
        return x

    def without_gradients(self, fn: Callable[..., Any], target: Target, *args: Any) -> Any:
        return fn(self, target, *args)

    def scan(
        self, step: Callable[[State, Any], tuple[State, None]], state: State, xs: tuple[Any, ...]
    ) -> tuple[State, None]:
        for row in zip(*xs, strict=True):
            state, _ = step(state, row)
        return state, None

    def cond(
        self, test: Any, if_true: Callable[[], State], otherwise: Callable[[], State]
    ) -> State:
        return if_true() if test else otherwise()

    @cached_property
    def _generator(self) -> np.random.SFC64:
        return np.random.SFC64(self._seed())

    def split(self, key: Key, num: int = 2) -> tuple[None, ...]:
        return (None,) * num

    def bits(self, key: Key, shape: Shape, like: Any) -> Any:
        return self._words(shape, np.dtype(np.int32))

    def uniform(self, key: Key, shape: Shape, like: Any) -> Any:
        width = 8 * like.dtype.itemsize
        u = self._words(shape, np.dtype(f"int{width}")).astype(like.dtype)
        np.abs(u, out=u)
        u *= 2.0 ** (1 - width)
        return np.clip(u, 2.0**-width, 1 - np.finfo(like.dtype).epsneg, out=u)

    def _words(self, shape: Shape, dtype: np.dtype) -> Any:
        size = math.prod(shape)
        raw: Any = self._generator.random_raw(size * dtype.itemsize // 8 + 1)
        return raw.view(dtype)[:size].reshape(shape)

    def searchsorted(self, edges: Any, values: Any) -> Any:
        if edges.ndim == 1:
            return np.searchsorted(edges, values, side="right")
        return np.stack([self.searchsorted(*row) for row in zip(edges, values, strict=True)])

    def take(self, table: Any, index: Any) -> Any:
        return table.take(index, axis=-1)

    def gather(self, x: Any, index: Any, axis: int = -1) -> Any:
        return np.take_along_axis(x, index, axis)

    def positions(self, mask: Any, size: int) -> Any:
        return np.flatnonzero(mask)[:size]

    def scatter(self, array: Any, index: Any, values: Any) -> Any:
        kept = index < len(array)
        array[index[kept]] = values[kept]
        return array

    def reserve(self, array: Any, size: int) -> Any:
        return array

    def logsumexp(self, x: Any, axis: int = -1) -> Any:
        top = x.max(axis)
        return top + np.log(np.exp(x - np.expand_dims(top, axis)).sum(axis))
