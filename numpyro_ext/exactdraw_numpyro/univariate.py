"""Samplers for one univariate log density."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from exactdraw.backend import Key
from exactdraw.envelope import arguments, results
from exactdraw.envelope import arms as core_arms
from exactdraw.envelope import ars as core_ars
from exactdraw.envelope.arms import Chain
from exactdraw.envelope.faults import raise_any
from exactdraw.envelope.results import Draws
from exactdraw.envelope.target import Target
from exactdraw_numpyro import callback, compiling
from exactdraw_numpyro.backend import JAX
from exactdraw_numpyro.implicit import reparametrize
from exactdraw_numpyro.log_density import make_target


@jax.tree_util.register_pytree_node_class
class Envelope(results.Envelope):
    backend = JAX

    def tree_flatten(self) -> tuple[tuple[Any, ...], None]:
        return (self._target, self._tangents), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[Any, ...]) -> "Envelope":
        return cls(*children)


def ars(
    key: Key,
    log_density: Callable[[Any], Any],
    num_samples: int,
    *,
    low: Any = -math.inf,
    high: Any = math.inf,
    derivative: Callable[[Any], Any] | None = None,
    envelope: Envelope | None = None,
) -> Draws:
    """Exact independent draws from the density proportional to exp(log_density), if it is concave.

    Tangents bound `log_density` from above, and chords bound it from below. A proposal from the
    tangents' hull needs an evaluation only if it falls between the two, and each evaluation adds a
    tangent. No starting point, derivative or scale is needed.

    Evidence that the target is not concave, not integrable or beyond the dtype's precision raises
    `ValueError`. Under `jit` or `vmap` it makes all the draws from that target NaN.

    Args:
        key: A random key.
        log_density: A function of a scalar, known up to a constant. It may be NaN or -inf outside
            the support.
        num_samples: The number of draws, a Python integer.
        low: The lower bound of the support.
        high: The upper bound of the support.
        derivative: That of `log_density`. With it, both may be plain NumPy or SciPy functions.
        envelope: That of an earlier call on the same target, to go on tightening it.

    Returns:
        `samples`; the counts `num_evals`, `num_proposals` and `num_probes`; and `envelope`, with
        its `points`, `upper(x)` and `squeeze(x)`.

    >>> import jax
    >>> from exactdraw_numpyro import ars
    >>> draws = ars(jax.random.key(0), lambda x: -x * x / 2, 5000)
    >>> print(f"{draws.samples.std():.1f}", draws.num_evals < 100)
    1.0 True
    """
    target = make_target(log_density, (), low, high, derivative)
    arguments.check_single(target, num_samples)
    target, earlier = results.resume(JAX, target, envelope, num_samples)
    run = _run(core_ars.draw, target, key, earlier, count=int(num_samples))
    draws = results.report(Envelope, target, run)
    return draws._replace(samples=reparametrize(target, draws.samples))


def arms(
    key: Key,
    log_density: Callable[[Any], Any],
    num_samples: int,
    *,
    low: Any = -math.inf,
    high: Any = math.inf,
    derivative: Callable[[Any], Any] | None = None,
) -> Chain:
    """A Markov chain on the density proportional to exp(log_density), which need not be concave.

    A hull of tangents and chords adapts to the target's modes and tails, and is then frozen. Each
    step proposes by rejection from the hull h, and moves from x to y with probability
    min(1, w(y) / w(x)), where w = max(1, exp(log_density - h)). The chain needs no burn-in.

    Args:
        key: A random key.
        log_density: A smooth function of a scalar, known up to a constant. It may be NaN or -inf
            outside the support.
        num_samples: The number of steps, a Python integer.
        low: The lower bound of the support.
        high: The upper bound of the support.
        derivative: That of `log_density`. With it, both may be plain NumPy or SciPy functions.

    Returns:
        `samples`; `num_evals`, adaptation included; and the Metropolis `accept_rate`, which is near
        1 when the draws are nearly independent.

    >>> import jax, jax.numpy as jnp
    >>> from exactdraw_numpyro import arms
    >>> two_modes = lambda x: jnp.logaddexp(-((x + 3) ** 2) / 2, -((x - 3) ** 2) / 2)
    >>> chain = arms(jax.random.key(0), two_modes, 5000)
    >>> print(f"{(chain.samples > 0).mean():.1f}")
    0.5
    """
    target = make_target(log_density, (), low, high, derivative)
    arguments.check_single(target, num_samples)
    chain, fault = _run(core_arms.draw, target, key, count=int(num_samples))
    raise_any(JAX, fault)
    return chain


def _run(draw: Callable[..., Any], target: Target, key: Key, *args: Any, count: int) -> Any:
    """One of the core's samplers, compiled if JAX can trace the target and else in NumPy."""
    if isinstance(target.log_density, callback.CallbackDensity):
        return callback.run(partial(draw, count=count), target, key, *args)
    return compiling.call(draw, jax.lax.stop_gradient(target), key, *args, count=count)
