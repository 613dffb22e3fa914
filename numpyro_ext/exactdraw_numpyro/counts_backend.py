"""The core's `CountsBackend` protocol in JAX."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from exactdraw.backend import Array, Key, Shape, State
from exactdraw_numpyro import threefry
from exactdraw_numpyro.backend import JaxBackend

# On rows this short, comparing all pairs fuses into one pass that beats a search or a scatter.
_SHORT_ROW = 32


class JaxCountsBackend(JaxBackend):
    """See `exactdraw.counts.backend.CountsBackend` for what each method means."""

    piece_coins = 2**13
    recomputed = staticmethod(partial(jax.checkpoint, prevent_cse=False))

    def searchsorted(self, edges: Array, values: Array) -> Array:
        if edges.shape[-1] <= _SHORT_ROW:
            return jnp.sum(edges[..., None, :] <= values[..., None], axis=-1, dtype=jnp.int32)
        return super().searchsorted(edges, values)

    def repeat(
        self,
        unfinished: Callable[[State], Array],
        step: Callable[[State], State],
        init: State,
        limit: int,
        *,
        differentiable: bool = False,
    ) -> State:
        if differentiable:
            # Without the checkpoint, even the steps that are skipped would each keep a workspace.
            guarded = self.recomputed(lambda s: lax.cond(unfinished(s), step, lambda s: s, s))
            return lax.fori_loop(0, limit, lambda _, state: guarded(state), init)
        return lax.while_loop(
            lambda loop: (loop[0] < limit) & unfinished(loop[1]),
            lambda loop: (loop[0] + 1, step(loop[1])),
            (0, init),
        )[1]

    def with_gradient_of(self, fn: Callable[[Array], Array], x: Array, value: Array) -> Array:
        result = fn(x)
        return _with_tangent(lax.stop_gradient(value), result)

    def bernoulli(self, key: Key, probs: Array, shape: Shape) -> Array:
        high, low = threefry.blocks(key, shape)
        scaled = probs * 2.0**31
        whole = jnp.floor(scaled)
        high_limit, low_limit = (x.astype(jnp.uint32) for x in (whole, (scaled - whole) * 2.0**32))
        return (high >> 1) < high_limit + (low < low_limit)

    def kth_largest(self, x: Array, k: Array) -> Array:
        if x.shape[-1] <= _SHORT_ROW:
            rank = jnp.sum(x[..., None] > x[..., None, :], axis=-2, dtype=jnp.int32)
            return jnp.min(jnp.where(rank < k[..., None], x, jnp.inf), axis=-1)
        return _select(x, k)

    def gather(self, x: Array, index: Array) -> Array:
        return jnp.take_along_axis(x, index, axis=-1, mode="clip")

    def start_at(self, flags: Array, first: Array, dtype: Any) -> Array:
        place = jnp.arange(flags.shape[-1], dtype=first.dtype) - first[..., None]
        return ((place == 0) | (flags & (place > 0))).astype(dtype)

    def indicator(self, positions: Array, size: int, dtype: Any) -> Array:
        if size <= _SHORT_ROW:
            return jnp.any(positions[..., None] == jnp.arange(size), axis=-2).astype(dtype)
        zeros = jnp.zeros((*positions.shape[:-1], size), dtype)
        outside = jnp.where(positions < 0, size, positions)
        return jnp.put_along_axis(zeros, outside, 1, axis=-1, inplace=False, mode="drop")


@jax.custom_jvp
def _with_tangent(value: Array, source: Array) -> Array:
    """`value`. Unless it is differentiated, XLA drops the work that led to `source`."""
    return value


@_with_tangent.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return _with_tangent(*primals), tangents[1]


def _select(x: Array, k: Array) -> Array:
    """Bisect on the bits of the k-th largest value, which on a CPU is far faster than a sort."""
    bits = jnp.finfo(x.dtype).bits
    words = lax.bitcast_convert_type(x, jnp.dtype(f"uint{bits}"))
    sign = words.dtype.type(1 << bits - 1)
    words = jnp.where(words >= sign, ~words, words | sign)

    def narrow(search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        bit, floor, above = search
        trial = jnp.sum(words >= (floor | bit)[..., None], axis=-1, dtype=above.dtype)
        return (
            bit >> 1,
            jnp.where(trial >= k, floor | bit, floor),
            jnp.where(trial >= k, trial, above),
        )

    start = sign, jnp.zeros(k.shape, words.dtype), jnp.full(k.shape, x.shape[-1], jnp.int32)
    _, floor, _ = lax.while_loop(lambda s: (s[0] > 0) & jnp.any(s[2] != k), narrow, start)
    return jnp.min(jnp.where(words >= floor[..., None], x, jnp.inf), axis=-1)


JAX = JaxCountsBackend()
