"""Every use of an interface that JAX or NumPyro keeps private or unstable, each with a test."""

from typing import Any

import jax


def is_traced(x: Any) -> bool:
    """Whether `x` is being followed by `jit`, `vmap`, `grad` or another transform."""
    return isinstance(x, jax.core.Tracer)
