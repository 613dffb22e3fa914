"""The core's `Backend` protocol in JAX."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from exactdraw.backend import Array, Key, Shape
from exactdraw_numpyro import threefry

# Larger draws are better made where they are used than written to memory.
_BULK = 2**16


class JaxBackend:
    """See `exactdraw.backend.Backend` for what each method means."""

    xp = jnp
    vmap = staticmethod(jax.vmap)
    to_numpy = staticmethod(np.asarray)
    while_loop = staticmethod(lax.while_loop)
    cond = staticmethod(lax.cond)
    scan = staticmethod(lax.scan)
    stop_gradient = staticmethod(lax.stop_gradient)
    sigmoid = staticmethod(jax.nn.sigmoid)
    log_sigmoid = staticmethod(jax.nn.log_sigmoid)

    def asarray(self, x: Any, like: Array = None, dtype: Any = None) -> Array:
        return jnp.asarray(x, like.dtype if dtype is None and like is not None else dtype)

    def as_float(self, x: Any) -> Array:
        x = jnp.asarray(x)
        return x.astype(x.dtype if jnp.issubdtype(x.dtype, jnp.floating) else float)

    def is_concrete(self, x: Any) -> bool:
        return not isinstance(x, jax.core.Tracer)

    def split(self, key: Key, num: int = 2) -> Sequence[Key]:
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
        if edges.ndim > 1:
            return jax.vmap(self.searchsorted)(edges, values)
        return jnp.searchsorted(edges, values, side="right")

    def segment_sum(self, values: Array, ids: Array, size: int) -> Array:
        return jnp.zeros((*values.shape[:-1], size), values.dtype).at[..., ids].add(values)

    def put(self, array: Array, index: Array, values: Array) -> Array:
        return array.at[index].set(values)

    def logsumexp(self, x: Array, axis: int = -1) -> Array:
        return jax.nn.logsumexp(x, axis)


JAX = JaxBackend()
