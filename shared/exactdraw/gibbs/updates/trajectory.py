"""Hamiltonian Monte Carlo with short trajectories of random length (Neal 2011).

In coordinates in which the target is nearly standard normal, a quarter of a turn gives an
independent draw, of the spread as well as of the centre.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from exactdraw.backend import Array, Backend, Key
from exactdraw.types import EitherArray

QUARTER_TURN = math.pi / 2
DIVERGENCE = 1000.0
"""The error in energy at which a trajectory has diverged."""
# One trajectory in ten takes steps up to ten times shorter, which reach into narrow regions.
_CAREFUL_SHARE = 0.1


class Metric(NamedTuple):
    """The map from standard coordinates to the target's: `mixing` within `basis`, then `scale`."""

    scale: EitherArray
    mixing: EitherArray
    """A symmetric matrix on the columns of `basis`, or on all coordinates if that is None."""
    basis: EitherArray

    def mix(self, x: Array) -> Array:
        if self.basis is None:
            return x @ self.mixing
        projection = x @ self.basis
        return x + (projection @ self.mixing - projection) @ self.basis.T


class Settings(NamedTuple):
    metric: Metric
    step_size: EitherArray
    length: EitherArray
    """About the longest time of a trajectory. The shortest is about a quarter of a turn."""
    most_steps: EitherArray


class Outcome(NamedTuple):
    position: Array
    gradient: Array
    acceptance: Array
    diverging: Array
    hit_wall: Array
    """Whether it left the support while its energy was still accurate."""
    steps: Array


class _Phase(NamedTuple):
    steps: Array
    position: Array
    momentum: Array
    gradient: Array
    first_gradient: Array
    first_energy: Array
    error: Array


def step(
    be: Backend,
    key: Key,
    value_and_grad: Callable[[Array], tuple[Array, Array]],
    settings: Settings,
    start: Array,
) -> Outcome:
    """One trajectory from `start` and its Metropolis test, for a log density and its gradient."""
    xp = be.xp
    metric = settings.metric
    momentum_key, uniform_key = be.split(key)
    jitter, care, test = be.uniform(uniform_key, (3,), start)
    shortest = 0.75 * QUARTER_TURN
    time = shortest + (1.25 * settings.length - shortest) * jitter
    longest = settings.step_size * xp.clip(care / _CAREFUL_SHARE, min=0.1, max=1.0)
    steps = xp.minimum(xp.ceil(time / longest), settings.most_steps)
    size = xp.minimum(time / steps, longest)

    # The first pass does not move, so that the gradient is traced only once.
    def leapfrog(phase: _Phase) -> _Phase:
        is_first = phase.steps < 0
        position = phase.position + xp.where(is_first, 0.0, size) * metric.scale * metric.mix(
            phase.momentum
        )
        log_density, gradient = value_and_grad(position)
        gradient = xp.where(xp.isfinite(gradient), gradient, 0.0)
        kick = size / 2 * metric.mix(metric.scale * gradient)
        momentum = phase.momentum + xp.where(is_first, 0.0, kick)
        energy = xp.sum(momentum**2) / 2 - log_density
        first_energy = xp.where(is_first, energy, phase.first_energy)
        first_gradient = xp.where(is_first, gradient, phase.first_gradient)
        error = xp.where(is_first, 0.0, energy - first_energy)
        return _Phase(
            phase.steps + 1,
            position,
            momentum + kick,
            gradient,
            first_gradient,
            first_energy,
            error,
        )

    zero = xp.zeros_like(time)
    momentum = be.normal(momentum_key, start.shape, start)
    end = be.while_loop(
        lambda phase: (phase.steps < steps) & (phase.error < DIVERGENCE),
        leapfrog,
        _Phase(zero - 1, start, momentum, start, start, zero, zero),
    )
    acceptance = xp.where(end.error < DIVERGENCE, xp.exp(-xp.clip(end.error, min=0.0)), 0.0)
    accepted = test < acceptance
    # A step that leaves the support is as long as any other, but one that overflows is far longer.
    hit_wall = (end.error == math.inf) & (
        xp.sum(end.momentum**2) < DIVERGENCE + 2 * xp.sum(momentum**2)
    )
    return Outcome(
        xp.where(accepted, end.position, start),
        xp.where(accepted, end.gradient, end.first_gradient),
        acceptance,
        ~(end.error < DIVERGENCE) & ~hit_wall,
        hit_wall,
        end.steps,
    )
