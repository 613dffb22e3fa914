"""Compilation with as little wait as possible."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax

from exactdraw_numpyro.backend import JAX
from exactdraw_numpyro.private import is_tracing

# Our programs are a hundred small kernels. XLA's older code generator for the CPU compiles them
# in about half the time, and they run as fast.
_QUICK = {"xla_cpu_use_fusion_emitters": False}
_UNOPTIMISED = {"xla_backend_optimization_level": 0}


def jit(fn: Callable[..., Any], runs_rarely: bool = False, **settings: Any) -> Callable[..., Any]:
    """`jax.jit`, with the options that compile soonest. What `runs_rarely` is not optimised."""
    nested = jax.jit(fn, **settings)

    # Asking XLA for its options starts it, which must wait until the user has chosen the devices.
    @functools.cache
    def alone() -> Callable[..., Any]:
        options = _quick_options() | (_UNOPTIMISED if runs_rarely else {})
        return jax.jit(fn, compiler_options=options, **settings)

    def compiled(*args: Any, **kwargs: Any) -> Any:
        # Only a program of its own takes options.
        return (nested if is_tracing() else alone())(*args, **kwargs)

    return compiled


def call(fn: Callable[..., Any], *args: Any, **static: Any) -> Any:
    """`fn(JAX, *args, **static)`, compiled once for each shape and each value of `static`."""
    return _of_the_core(fn)(JAX, *args, **static)


@functools.cache
def _of_the_core(fn: Callable[..., Any]) -> Callable[..., Any]:
    return jit(fn, static_argnums=0, static_argnames=inspect.getfullargspec(fn).kwonlyargs)


@functools.cache
def _quick_options() -> dict[str, Any]:
    """Later versions of XLA have dropped the older generator."""
    try:
        jax.jit(lambda: 0, compiler_options=_QUICK).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return _QUICK
