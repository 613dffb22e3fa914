"""Samplers on a log density that JAX cannot trace. They run in NumPy, and need no compilation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from exactdraw.backend import Key
from exactdraw.envelope import numpy_backend
from exactdraw.envelope.plain import PlainDensity
from exactdraw.envelope.target import Target
from exactdraw_numpyro.backend import JAX


@jax.tree_util.register_static
@dataclass(frozen=True)
class CallbackDensity:
    """The core's `LogDensity` on JAX arrays, for a plain function."""

    plain: PlainDensity

    def __call__(self, x: Array) -> Array:
        return self.differentiate(x)[0]

    def differentiate(self, x: Array, step: Array | None = None) -> tuple[Array, Array]:
        @np.errstate(all="ignore")
        def call(*arrays: Array | None) -> tuple[Any, Any]:
            return self.plain.differentiate(*jax.tree.map(np.asarray, arrays))

        return jax.pure_callback(call, (x, x), x, step, vmap_method="broadcast_all")


def run(draw: Callable[..., Any], target: Target, key: Key, *args: Any) -> Any:
    """`draw(backend, target, key, *args)` for a target with a `CallbackDensity`.

    A key gives the same result inside `jit` and outside.
    """
    density: Any = target.log_density

    def in_numpy(*inputs: Any) -> Any:
        seed, target, args = jax.tree.map(np.array, inputs)
        target = target._replace(log_density=density.plain)
        result = numpy_backend.run(lambda: seed, draw, target, None, *args)
        return jax.tree.map(_in_jax_dtype, result)

    inputs = jax.random.key_data(key), jax.lax.stop_gradient(target), args
    if all(map(JAX.is_concrete, jax.tree.leaves(inputs))):
        return jax.device_put(in_numpy(*inputs))
    shapes = jax.eval_shape(partial(draw, JAX), target, key, *args)
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, _dtype(x.dtype)), shapes)
    return jax.pure_callback(in_numpy, shapes, *inputs, vmap_method="sequential")


def _dtype(dtype: Any) -> Any:
    return np.int32 if np.issubdtype(dtype, np.integer) else dtype


def _in_jax_dtype(x: Any) -> Any:
    return np.asarray(x, _dtype(np.result_type(x)))
