"""The core's `Backend` protocol in JAX."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from exactdraw.backend import ChunkSizes, Flows, Key, Shape
from exactdraw.envelope.target import Target
from exactdraw_numpyro import threefry
from exactdraw_numpyro.private import is_traced
from exactdraw_numpyro.staging import stage

# On rows this short, comparing all pairs fuses into one pass that beats a search or a scatter.
_SHORT_ROW = 32
_FEW_POSITIONS = 256
_ROWS_PER_BLOCK = 16


# Larger draws are better made where they are used than written to memory.
_BULK = 2**16


class JaxBackend:
    """See `exactdraw.backend.Backend` for what each method means."""

    xp = jnp
    chunks = ChunkSizes(coins=2**13, lanes=256, drawn_lanes=2**14, draws=sys.maxsize, points=2048)
    array_type = Array
    traces_loops = True
    vmap = staticmethod(jax.vmap)
    while_loop = staticmethod(lax.while_loop)
    cond = staticmethod(lax.cond)
    scan = staticmethod(lax.scan)
    stop_gradient = staticmethod(lax.stop_gradient)
    sigmoid = staticmethod(jax.nn.sigmoid)
    log_sigmoid = staticmethod(jax.nn.log_sigmoid)
    vjp = staticmethod(jax.vjp)
    lgamma = staticmethod(lax.lgamma)
    erfc = staticmethod(lax.erfc)
    ndtri = staticmethod(jax.scipy.special.ndtri)

    def prefix(self, combine: Callable[..., Any], first: Any, rest: Any) -> Any:
        # XLA runs a short loop body as native code, which beats a parallel scan's extra work.
        def step(last: Any, item: Any) -> tuple[Any, Any]:
            combined = combine(last, item)
            return combined, combined

        later = lax.scan(step, first, rest)[1]
        return jax.tree.map(lambda head, tail: jnp.concatenate([head[None], tail]), first, later)

    def inverse_cholesky(self, matrices: Array) -> Array:
        root = lax.linalg.cholesky(matrices, symmetrize_input=False)
        identity = jnp.broadcast_to(jnp.eye(root.shape[-1], dtype=root.dtype), root.shape)
        return lax.linalg.triangular_solve(root, identity, left_side=True, lower=True)

    def asarray(self, x: Any, like: Array | None = None, dtype: Any = None) -> Array:
        return jnp.asarray(x, like.dtype if dtype is None and like is not None else dtype)

    def as_float(self, x: Any) -> Array:
        x = jnp.asarray(x)
        return x.astype(x.dtype if jnp.issubdtype(x.dtype, jnp.floating) else float)

    def is_concrete(self, x: Any) -> bool:
        return not is_traced(x)

    def to_numpy(self, x: Array) -> Any:
        return np.asarray(x)

    def split(self, key: Array, num: int = 2) -> Sequence[Key]:
        data = jax.random.key_data(key)
        words = jnp.stack(threefry.blocks(key, (num, data.size // 2)), axis=-1).reshape(num, -1)
        if key.dtype == data.dtype:
            return words
        return jax.random.wrap_key_data(words, impl=jax.random.key_impl(key))

    def bits(self, key: Key, shape: Shape, like: Array) -> Array:
        high, low = threefry.blocks(key, shape)
        return lax.bitcast_convert_type(high ^ low, jnp.int32)

    def uniform(self, key: Key, shape: Shape, like: Array) -> Array:
        high, low = threefry.blocks(key, shape)
        u = (high >> 1).astype(jnp.int32).astype(like.dtype)
        if like.dtype == jnp.float64:
            u = u + low.astype(like.dtype) * 2.0**-32 + 2.0**-33
        else:
            u = u + 0.5
        u = jnp.minimum(u, 2.0**31 * (1 - float(jnp.finfo(like.dtype).epsneg)))
        if u.size > _BULK:
            return u * 2.0**-31
        # XLA repeats the cipher inside every kernel that reads these numbers, unless they come
        # out of a true division. The divisor rounds to 2^31, which the compiler cannot know.
        return u / (2.0**31 + u * 2.0**-60)

    def normal(self, key: Key, shape: Shape, like: Array) -> Array:
        return jax.random.normal(key, shape, like.dtype)

    def value_and_grad(self, fn: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
        value, pull_back = jax.vjp(fn, x)
        return value, pull_back(jnp.ones_like(value))[0]

    def value_and_slope(self, fn: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
        return jax.jvp(fn, (x,), (jnp.ones_like(x),))

    def searchsorted(self, edges: Array, values: Array) -> Array:
        if edges.shape[-1] <= _SHORT_ROW:
            edges = edges if edges.ndim == 1 else edges[..., None, :]
            return jnp.sum(edges <= values[..., None], axis=-1, dtype=jnp.int32)
        if edges.ndim > 1:
            return jax.vmap(self.searchsorted)(edges, values)
        return jnp.searchsorted(edges, values, side="right")

    def segment_sum(self, values: Array, ids: Array, size: int) -> Array:
        return jnp.zeros((*values.shape[:-1], size), values.dtype).at[..., ids].add(values)

    def put(self, array: Array, index: Array, values: Array) -> Array:
        return array.at[index].set(values)

    def logsumexp(self, x: Array, axis: int = -1) -> Array:
        return jax.nn.logsumexp(x, axis)

    # Coins

    recomputed = staticmethod(partial(jax.checkpoint, prevent_cse=False))

    def with_gradient_of(
        self, fn: Callable[[Array], Array], x: Array, value: Array, pullback: Any = None
    ) -> Array:
        result = fn(x)
        # Under `vmap`, a value and its tangent must be mapped alike, which `where` sees to.
        return _with_tangent(lax.stop_gradient(jnp.where(True, value, result)), result)

    def bernoulli(self, key: Key, probs: Array, shape: Shape) -> Array:
        high, low = threefry.blocks(key, shape)
        scaled = probs * 2.0**31
        whole = jnp.floor(scaled)
        high_limit, low_limit = (x.astype(jnp.uint32) for x in (whole, (scaled - whole) * 2.0**32))
        return (high >> 1) < high_limit + (low < low_limit)

    def matmul(self, a: Array, b: Array) -> Array:
        return jnp.matmul(a, b, precision="highest")

    sort_cost = 100

    def argsort(self, x: Array) -> Array:
        return jnp.argsort(x, axis=-1)

    def kth_largest(self, x: Array, k: Array) -> Array:
        if x.shape[-1] <= _SHORT_ROW:
            rank = jnp.sum(x[..., None] > x[..., None, :], axis=-2, dtype=jnp.int32)
            return jnp.min(jnp.where(rank < k[..., None], x, jnp.inf), axis=-1)
        return _select(x, k)

    def gather(self, x: Array, index: Array, axis: int = -1) -> Array:
        return jnp.take_along_axis(x, index, axis, mode="clip")

    def start_at(self, flags: Array, first: Array, dtype: Any) -> Array:
        place = jnp.arange(flags.shape[-1], dtype=first.dtype) - first[..., None]
        return ((place == 0) | (flags & (place > 0))).astype(dtype)

    def indicator(self, positions: Array, size: int, dtype: Any) -> Array:
        if size <= _SHORT_ROW:
            return jnp.any(positions[..., None] == jnp.arange(size), axis=-2).astype(dtype)
        zeros = jnp.zeros((*positions.shape[:-1], size), dtype)
        outside = jnp.where(positions < 0, size, positions)
        return jnp.put_along_axis(zeros, outside, 1, axis=-1, inplace=False, mode="drop")

    # Envelopes

    def without_gradients(self, fn: Callable[..., Any], target: Target, *args: Any) -> Any:
        return fn(self, *lax.stop_gradient((target, *args)))

    def take(self, table: Array, index: Array) -> Array:
        return jnp.take(table, index, axis=-1, mode="clip")

    def positions(self, mask: Array, size: int) -> Array:
        if size <= min(_FEW_POSITIONS, mask.shape[0]):
            # Ties come in order. This is one call into XLA's library, with nothing to compile.
            found, first = lax.top_k(mask.astype(jnp.float32), size)
            return jnp.where(found > 0, first, mask.shape[0])
        index = jnp.arange(mask.shape[0], dtype=jnp.int32)
        rank = jnp.where(mask, jnp.cumsum(mask, dtype=jnp.int32) - 1, size)
        return self.scatter(jnp.full(size, mask.shape[0], jnp.int32), rank, index)

    @staticmethod
    @partial(jax.jit, donate_argnums=0)
    def scatter(array: Array, index: Array, values: Array) -> Array:
        return array.at[index].set(values, mode="drop", wrap_negative_indices=False)

    def reserve(self, array: Array, size: int) -> Array:
        return jnp.concatenate([array, jnp.repeat(array[-1:], size - array.shape[0], axis=0)])

    def map_rows(self, fn: Callable[..., Array], count: Array, *arrays: Array) -> Array:
        blocks = [x.reshape(-1, _ROWS_PER_BLOCK, *x.shape[1:]) for x in arrays]
        shape = jax.eval_shape(fn, *(x[0] for x in blocks))

        # Recomputed in the backward pass, so that a skipped block stores nothing.
        @jax.checkpoint
        def block(inputs: tuple[Array, list[Array]]) -> Array:
            start, rows = inputs
            return lax.cond(start < count, lambda: fn(*rows), lambda: jnp.zeros_like(shape))

        starts = jnp.arange(0, arrays[0].shape[0], _ROWS_PER_BLOCK)
        return lax.map(block, (starts, blocks)).reshape(-1, *shape.shape[1:])

    # Compilation and flows

    @staticmethod
    @functools.cache
    def compile(fn: Callable[..., Any]) -> Callable[..., Any]:
        return jax.jit(fn, static_argnums=0, static_argnames=inspect.getfullargspec(fn).kwonlyargs)

    def stage(self, fn: Callable[[Any], Array], example: Any) -> Callable[[Any], Array]:
        return jax.lax.stop_gradient(stage(fn, example))

    def stage_rows(
        self, fn: Callable[[Array], Array], point: Array, *, broadcasts: bool
    ) -> Callable[[Array], Array]:
        return Partial(_map_rows, self.stage(fn, point))

    def sample(self, distribution: Any, key: Key, shape: Shape) -> Array:
        return distribution.sample(key, shape)

    @property
    def flows(self) -> Flows:
        return cast(Flows, import_module("exactdraw_numpyro.flows"))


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


def _map_rows(fn: Callable[[Array], Array], points: Array) -> Array:
    return jax.lax.map(fn, points, batch_size=JAX.chunks.points)


JAX = JaxBackend()
