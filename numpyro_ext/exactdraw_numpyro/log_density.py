"""A user's log density of one point, as an elementwise function that is a pytree."""

import contextlib
import math
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from exactdraw.envelope import arguments
from exactdraw.envelope.plain import PlainDensity
from exactdraw.envelope.target import Target
from exactdraw_numpyro.backend import JAX
from exactdraw_numpyro.callback import CallbackDensity
from exactdraw_numpyro.staging import Staged, keyed_on_slopes, stage
from exactdraw_numpyro.thresholds import thresholds

_LEFT_JAX = (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError)


@dataclass(frozen=True)
class _Source:
    """What a density was traced from. A jaxpr cannot be pickled, so it is traced again."""

    log_density: Callable[..., Array] | None = field(compare=False)
    dtypes: tuple[Any, ...]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TracedDensity:
    """The core's `LogDensity` for a function that JAX can trace."""

    value: Staged
    derivative: Staged | None
    """The user's, if any."""
    source: _Source = field(metadata={"static": True})
    stacked: bool = field(default=False, metadata={"static": True})
    """Whether the last parameter picks among constants that have an extra leading axis."""

    def __call__(self, x: Array, *params: Array) -> Array:
        return jnp.vectorize(partial(self._at_point, Staged.__call__))(x, *params)

    def differentiate(
        self, x: Array, *params: Array, step: Array | None = None
    ) -> tuple[Array, Array]:
        direction = jnp.ones_like(x) if step is None else step
        if self.derivative is None:
            return jax.jvp(lambda x: self(x, *params), (x,), (direction,))
        if step is not None:
            # Only JAX's own derivative carries a step through, if the function has one.
            with contextlib.suppress(ValueError, TypeError, NotImplementedError):
                return jax.jvp(self, (x,), (step,))
        return self(x), jnp.vectorize(self.derivative.__call__)(x) * direction

    def thresholds(self, x: Array, *params: Array) -> Array:
        signature = ",".join(["()"] * (1 + len(params))) + "->(n)"
        return jnp.vectorize(partial(self._at_point, thresholds), signature=signature)(x, *params)

    def _at_point(self, fn: Callable[..., Array], *args: Array) -> Array:
        """`fn(staged function, x, *params)` for scalars."""
        if not self.stacked:
            return fn(self.value, *args)
        *own_args, index = args
        return fn(jax.tree.map(lambda constant: constant[index], self.value), *own_args)

    def __deepcopy__(self, memo: dict[int, Any]) -> "TracedDensity":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if self.source.log_density is None or self.derivative is not None:
            raise pickle.PicklingError(
                "A log density cannot be pickled with derivative=, or if it closed over traced "
                "values. Pass those as params of LogConcave."
            )
        return _retrace, (self.source, self.value.constants, self.stacked)


def make_target(
    log_density: Any, params: Sequence[Any], low: Any, high: Any, derivative: Any = None
) -> Target:
    """Check a user's arguments, and trace the functions among them."""
    target = arguments.make_target(JAX, log_density, params, low, high)
    arguments.check_bounds(JAX, low, high)
    dtypes = tuple(x.dtype for x in (target.low, *target.params))
    density: Any
    if derivative is None:
        try:
            density = _trace(log_density, None, dtypes)
        except _LEFT_JAX as error:
            raise arguments.ForeignFunctionError("JAX") from error
    else:
        arguments.check_function("derivative", derivative)
        try:
            density = _trace(log_density, derivative, dtypes)
        except TypeError:
            density = CallbackDensity(PlainDensity(log_density, derivative))
    return Target(density, target.params, _if_known(low, target.low), _if_known(high, target.high))


def unstack(target: Target, ndim: int) -> Target:
    """A target that had `ndim` axes before `scan` or `vmap` put more in front of all its leaves."""
    leading = target.low.shape[: target.low.ndim - ndim]
    if not leading:
        return target
    size = math.prod(leading)
    density = jax.tree.map(lambda x: x.reshape(size, *x.shape[len(leading) :]), target.log_density)
    index = jnp.broadcast_to(jnp.arange(size).reshape(leading + (1,) * ndim), target.low.shape)
    return Target(replace(density, stacked=True), (*target.params, index), target.low, target.high)


def _if_known(given: Any, converted: Array) -> Array:
    """A bound, kept concrete under `jit`: NumPyro checks NumPy data against it in NumPy."""
    known = arguments.known(JAX, given)
    if known is None or JAX.is_concrete(converted):
        return converted
    return np.broadcast_to(known.astype(converted.dtype), converted.shape)


def _trace(
    log_density: Callable[..., Array],
    derivative: Callable[..., Array] | None,
    dtypes: tuple[Any, ...],
) -> TracedDensity:
    examples = [jax.ShapeDtypeStruct((), dtype) for dtype in dtypes]

    def at_point(fn: Callable[..., Array]) -> Staged:
        return stage(lambda x, *params: _one_number(fn(x, *params), x), *examples)

    value = at_point(log_density)
    # Holding on to a function that closes over a tracer would leak the tracer.
    is_closed = all(map(JAX.is_concrete, value.constants))
    source = _Source(log_density if is_closed else None, dtypes)
    if derivative is None:
        return TracedDensity(keyed_on_slopes(value, *examples), None, source)
    return TracedDensity(value, at_point(derivative), source)


def _one_number(value: Any, like: Array) -> Array:
    value = jnp.asarray(value, like.dtype)
    if value.size != 1:
        raise arguments.not_one_number(value.shape)
    return value.reshape(())


def _retrace(source: _Source, constants: list[Array], stacked: bool) -> TracedDensity:
    """A pickled density, with the data that it had when it was first traced."""
    assert source.log_density is not None
    density = _trace(source.log_density, None, source.dtypes)
    return replace(density, value=replace(density.value, constants=constants), stacked=stacked)
