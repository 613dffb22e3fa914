"""Calls of the core's univariate functions, compiled with as little wait as possible."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from exactdraw_numpyro.backend import JAX

# These programs are a hundred small kernels. XLA's older code generator for the CPU compiles them
# in about half the time, and they run as fast.
_QUICK = {"xla_cpu_use_fusion_emitters": False}


def call(fn: Callable[..., Any], *args: Any, **static: Any) -> Any:
    """`fn(JAX, *args, **static)`, compiled once for each shape and each value of `static`."""
    # Only a program of its own takes options. Inside `jit`, even a new constant is traced.
    stands_alone = all(map(JAX.is_concrete, [jnp.array(0), *jax.tree.leaves(args)]))
    compiled = _compile_quickly(fn) if stands_alone and _has_quick_option() else JAX.compile(fn)
    return compiled(JAX, *args, **static)


@functools.cache
def _compile_quickly(fn: Callable[..., Any]) -> Callable[..., Any]:
    static_names = inspect.getfullargspec(fn).kwonlyargs
    return jax.jit(fn, static_argnums=0, static_argnames=static_names, compiler_options=_QUICK)


@functools.cache
def _has_quick_option() -> bool:
    """Whether this version of XLA knows the option."""
    try:
        jax.jit(lambda: 0, compiler_options=_QUICK).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
