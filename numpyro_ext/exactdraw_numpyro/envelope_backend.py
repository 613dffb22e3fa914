"""The core's `EnvelopeBackend` protocol in JAX."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from exactdraw.backend import Array, Key
from exactdraw.envelope.target import Target
from exactdraw_numpyro.backend import JaxBackend

_ROWS_PER_BLOCK, _LANES_PER_PIECE, _DRAWN_LANES_PER_PIECE = 16, 256, 8192


class JaxEnvelopeBackend(JaxBackend):
    """See `exactdraw.envelope.backend.EnvelopeBackend` for what each method means."""

    def without_gradients(self, fn: Callable[..., Any], target: Target, *args: Any) -> Any:
        return fn(self, *lax.stop_gradient((target, *args)))

    def take(self, table: Array, index: Array) -> Array:
        return jnp.take(table, index, axis=-1, mode="clip")

    def take_rows(self, table: Array, index: Array) -> Array:
        return jnp.take_along_axis(table, index, axis=0, mode="clip")

    def positions(self, mask: Array, size: int) -> Array:
        index = jnp.arange(mask.shape[0], dtype=jnp.int32)
        rank = jnp.where(mask, jnp.cumsum(mask, dtype=jnp.int32) - 1, size)
        return self.scatter(jnp.full(size, mask.shape[0], jnp.int32), rank, index)

    def scatter(self, array: Array, index: Array, values: Array) -> Array:
        return array.at[index].set(values, mode="drop", wrap_negative_indices=False)

    def blockwise(self, draw: Callable[[Key, int], Array], key: Key, count: int) -> Array:
        return draw(key, count)

    def by_lanes(self, fn: Callable[..., tuple[Array, ...]], target: Target, *arrays: Array) -> Any:
        return self._in_pieces(lambda _, *piece: fn(*piece), _LANES_PER_PIECE, target, *arrays)

    def draw_by_lanes(self, draw: Callable[[Target, Key], Any], target: Target, key: Key) -> Any:
        def piece(first: Array, lanes: Target) -> Any:
            return draw(lanes, key if first is None else jax.random.fold_in(key, first))

        return self._in_pieces(piece, _DRAWN_LANES_PER_PIECE, target)

    def _in_pieces(self, fn: Callable[..., Any], width: int, target: Target, *arrays: Array) -> Any:
        """`fn` of the number of a piece's first lane (None for a lone piece), and of the piece."""
        size = len(target.low)
        if size <= 2 * width:
            return fn(None, target, *arrays)
        # The last lane is repeated to fill the last piece.
        index = jnp.arange(size + -size % width).reshape(-1, width)

        def piece(lanes: Array) -> tuple[Array, ...]:
            pick = partial(self.take, index=lanes)
            return fn(lanes[0], target.map(pick), *map(pick, arrays))

        pieces = (jnp.moveaxis(x, 0, -2) for x in lax.map(piece, index))
        return tuple(x.reshape(*x.shape[:-2], -1)[..., :size] for x in pieces)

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


JAX = JaxEnvelopeBackend()
