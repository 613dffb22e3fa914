"""The core's `Backend` protocol in JAX."""

import inspect
import math
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from exactdraw.backend import ChunkSizes, DType, Flows, Key, Shape
from exactdraw.envelope.target import Target
from exactdraw_numpyro import threefry
from exactdraw_numpyro.private import is_traced
from exactdraw_numpyro.staging import stage

# On rows this short, comparing all pairs fuses into one pass that beats a search or a scatter.
_SHORT_ROW = 32
_FEW_POSITIONS = 256
_ROWS_PER_BLOCK = 16
# Larger draws are better made where they are used than written to memory.
_BULK_DRAWS = 2**16


class JaxBackend:
    """See `exactdraw.backend.Backend` for what each method means."""

    xp = jnp
    array_type = Array
    chunks = ChunkSizes(coins=2**13, lanes=256, drawn_lanes=2**14, draws=sys.maxsize, points=2048)
    sort_cost = 100
    traces_loops = True

    # Arrays

    def asarray(self, x: Any, like: Array | None = None, dtype: DType = None) -> Array:
        return jnp.asarray(x, like.dtype if dtype is None and like is not None else dtype)

    def as_float(self, x: Any) -> Array:
        x = jnp.asarray(x)
        return x.astype(x.dtype if jnp.issubdtype(x.dtype, jnp.floating) else float)

    def is_concrete(self, x: Any) -> bool:
        return not is_traced(x)

    def to_numpy(self, x: Array) -> Any:
        return np.asarray(x)

    # Control flow

    scan = staticmethod(lax.scan)
    while_loop = staticmethod(lax.while_loop)
    cond = staticmethod(lax.cond)
    vmap = staticmethod(jax.vmap)

    def prefix(self, combine: Callable[..., Any], first: Any, rest: Any) -> Any:
        # XLA runs a short loop body as native code, which beats a parallel scan's extra work.
        def step(last: Any, item: Any) -> tuple[Any, Any]:
            combined = combine(last, item)
            return combined, combined

        later = lax.scan(step, first, rest)[1]
        return jax.tree.map(lambda head, tail: jnp.concatenate([head[None], tail]), first, later)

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

    # Compilation

    @staticmethod
    @cache
    def compile(fn: Callable[..., Any]) -> Callable[..., Any]:
        keyword_only = inspect.getfullargspec(fn).kwonlyargs
        return jax.jit(fn, static_argnums=0, static_argnames=keyword_only)

    def stage(self, fn: Callable[[Any], Array], example: Any) -> Callable[[Any], Array]:
        return lax.stop_gradient(stage(fn, example))

    def stage_rows(
        self, fn: Callable[[Array], Array], point: Array, *, broadcasts: bool
    ) -> Callable[[Array], Array]:
        return Partial(_map_rows, self.stage(fn, point))

    # Random numbers

    def split(self, key: Array, num: int = 2) -> Sequence[Key]:
        data = jax.random.key_data(key)
        blocks = threefry.blocks(key, (num, data.size // 2))
        words = jnp.stack(blocks, axis=-1).reshape(num, -1)
        is_raw_key = key.dtype == data.dtype
        if is_raw_key:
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
        if u.size > _BULK_DRAWS:
            return u * 2.0**-31
        # XLA repeats the cipher inside every kernel that reads these numbers, unless they come
        # out of a true division. The divisor rounds to 2^31, which the compiler cannot know.
        return u / (2.0**31 + u * 2.0**-60)

    def normal(self, key: Key, shape: Shape, like: Array) -> Array:
        # As `jax.random.normal` does, but on our uniforms, which need no loop of their own.
        centred = 2 * self.uniform(key, shape, like) - 1
        lowest = float(jnp.finfo(like.dtype).epsneg) - 1
        return math.sqrt(2) * lax.erf_inv(jnp.maximum(centred, lowest))

    def bernoulli(self, key: Key, probs: Array, shape: Shape) -> Array:
        high, low = threefry.blocks(key, shape)
        scaled = probs * 2.0**31
        whole = jnp.floor(scaled)
        high_limit = whole.astype(jnp.uint32)
        low_limit = ((scaled - whole) * 2.0**32).astype(jnp.uint32)
        # A comparison of two 63-bit numbers, a word at a time.
        return (high >> 1) < high_limit + (low < low_limit)

    def sample(self, distribution: Any, key: Key, shape: Shape) -> Array:
        return distribution.sample(key, shape)

    # Derivatives

    stop_gradient = staticmethod(lax.stop_gradient)
    vjp = staticmethod(jax.vjp)
    recomputed = staticmethod(partial(jax.checkpoint, prevent_cse=False))

    def value_and_grad(self, fn: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
        value, pull_back = jax.vjp(fn, x)
        return value, pull_back(jnp.ones_like(value))[0]

    def flat_at(self, x: Array, value: float) -> Array:
        return jnp.where(x == value, lax.stop_gradient(x), x)

    def with_gradient_of(
        self, fn: Callable[[Array], Array], x: Array, value: Array, pullback: Any = None
    ) -> Array:
        result = fn(x)
        # Under `vmap`, a value and its tangent must be mapped alike, which `where` sees to.
        return _with_tangent(lax.stop_gradient(jnp.where(True, value, result)), result)

    def without_gradients(self, fn: Callable[..., Any], target: Target, *args: Any) -> Any:
        return fn(self, *lax.stop_gradient((target, *args)))

    # Indexing

    def take(self, table: Array, index: Array) -> Array:
        return jnp.take(table, index, axis=-1, mode="clip")

    def gather(self, x: Array, index: Array, axis: int = -1) -> Array:
        return jnp.take_along_axis(x, index, axis, mode="clip")

    def put(self, array: Array, index: Array, values: Array) -> Array:
        return array.at[index].set(values)

    @staticmethod
    @partial(jax.jit, donate_argnums=0)
    def scatter(array: Array, index: Array, values: Array) -> Array:
        return array.at[index].set(values, mode="drop", wrap_negative_indices=False)

    def segment_sum(self, values: Array, ids: Array, size: int) -> Array:
        return jnp.zeros((*values.shape[:-1], size), values.dtype).at[..., ids].add(values)

    def positions(self, mask: Array, size: int) -> Array:
        if size <= min(_FEW_POSITIONS, mask.shape[0]):
            # Ties come in order. This is one call into XLA's library, with nothing to compile.
            found, first = lax.top_k(mask.astype(jnp.float32), size)
            return jnp.where(found > 0, first, mask.shape[0])
        index = jnp.arange(mask.shape[0], dtype=jnp.int32)
        rank = jnp.where(mask, jnp.cumsum(mask, dtype=jnp.int32) - 1, size)
        return self.scatter(jnp.full(size, mask.shape[0], jnp.int32), rank, index)

    def start_at(self, flags: Array, first: Array, dtype: DType) -> Array:
        place = jnp.arange(flags.shape[-1], dtype=first.dtype) - first[..., None]
        return ((place == 0) | (flags & (place > 0))).astype(dtype)

    def indicator(self, positions: Array, size: int, dtype: DType) -> Array:
        if size <= _SHORT_ROW:
            return jnp.any(positions[..., None] == jnp.arange(size), axis=-2).astype(dtype)
        zeros = jnp.zeros((*positions.shape[:-1], size), dtype)
        outside = jnp.where(positions < 0, size, positions)
        return jnp.put_along_axis(zeros, outside, 1, axis=-1, inplace=False, mode="drop")

    # Order

    def searchsorted(self, edges: Array, values: Array) -> Array:
        if edges.shape[-1] <= _SHORT_ROW:
            edges = edges if edges.ndim == 1 else edges[..., None, :]
            return jnp.sum(edges <= values[..., None], axis=-1, dtype=jnp.int32)
        if edges.ndim > 1:
            return jax.vmap(self.searchsorted)(edges, values)
        return jnp.searchsorted(edges, values, side="right")

    def argsort(self, x: Array) -> Array:
        return jnp.argsort(x, axis=-1)

    def kth_largest(self, x: Array, k: Array) -> Array:
        if x.shape[-1] <= _SHORT_ROW:
            rank = jnp.sum(x[..., None] > x[..., None, :], axis=-2, dtype=jnp.int32)
            return jnp.min(jnp.where(rank < k[..., None], x, jnp.inf), axis=-1)
        return _kth_largest_by_bits(x, k)

    # Special functions

    sigmoid = staticmethod(jax.nn.sigmoid)
    log_sigmoid = staticmethod(jax.nn.log_sigmoid)
    lgamma = staticmethod(lax.lgamma)
    erfc = staticmethod(lax.erfc)
    ndtri = staticmethod(jax.scipy.special.ndtri)

    def logsumexp(self, x: Array, axis: int = -1) -> Array:
        return jax.nn.logsumexp(x, axis)

    # Linear algebra

    def matmul(self, a: Array, b: Array) -> Array:
        return jnp.matmul(a, b, precision="highest")

    def inverse_cholesky(self, matrices: Array) -> Array:
        root = lax.linalg.cholesky(matrices, symmetrize_input=False)
        identity = jnp.broadcast_to(jnp.eye(root.shape[-1], dtype=root.dtype), root.shape)
        return lax.linalg.triangular_solve(root, identity, left_side=True, lower=True)

    # Optional libraries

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


class _Bisection(NamedTuple):
    bit: Array
    floor: Array
    """The leading bits of the answer, down to `bit`."""
    at_least_floor: Array
    """How many values are at least `floor`."""


def _kth_largest_by_bits(x: Array, k: Array) -> Array:
    """Bisect on the bits of the k-th largest value, which on a CPU is far faster than a sort."""
    # Unsigned words that are in the same order as the floats.
    width = jnp.finfo(x.dtype).bits
    words = lax.bitcast_convert_type(x, jnp.dtype(f"uint{width}"))
    sign = words.dtype.type(1 << (width - 1))
    words = jnp.where(words >= sign, ~words, words | sign)

    def unfinished(search: _Bisection) -> Array:
        return (search.bit > 0) & jnp.any(search.at_least_floor != k)

    def narrow(search: _Bisection) -> _Bisection:
        trial = search.floor | search.bit
        at_least_trial = jnp.sum(words >= trial[..., None], axis=-1, dtype=jnp.int32)
        enough = at_least_trial >= k
        return _Bisection(
            search.bit >> 1,
            jnp.where(enough, trial, search.floor),
            jnp.where(enough, at_least_trial, search.at_least_floor),
        )

    everything = jnp.full(k.shape, x.shape[-1], jnp.int32)
    start = _Bisection(sign, jnp.zeros(k.shape, words.dtype), everything)
    floor = lax.while_loop(unfinished, narrow, start).floor
    return jnp.min(jnp.where(words >= floor[..., None], x, jnp.inf), axis=-1)


def _map_rows(fn: Callable[[Array], Array], points: Array) -> Array:
    return lax.map(fn, points, batch_size=JAX.chunks.points)


JAX = JaxBackend()
