"""Hamiltonian Monte Carlo with short trajectories of random length (Neal 2011).

In coordinates in which the target is nearly standard normal, a quarter of a turn gives an
independent draw, of the spread as well as of the centre. A leapfrog step is three shears. Their
sizes are those that make up an exact rotation for the standard normal, so the error in energy comes
only from the target's departure from it, and steps stay long in many dimensions.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from exactdraw.backend import Array, Backend, Key
from exactdraw.types import EitherArray

QUARTER_TURN = math.pi / 2
LONGEST_STEP = 1.25 * QUARTER_TURN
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


class Point(NamedTuple):
    position: Array
    log_density: Array
    """NaN if the point has not been evaluated."""
    gradient: Array


class Outcome(NamedTuple):
    point: Point
    acceptance: Array
    diverging: Array
    hit_wall: Array
    """Whether it left the support while its energy was still accurate."""
    steps: Array


class _Phase(NamedTuple):
    steps: Array
    start: Point
    point: Point
    momentum: Array
    error: Array


def unevaluated(be: Backend, position: Array) -> Point:
    zeros = be.xp.zeros_like(position)
    return Point(position, be.xp.sum(zeros) + math.nan, zeros)


def step(
    be: Backend,
    key: Key,
    value_and_grad: Callable[[Array], tuple[Array, Array]],
    settings: Settings,
    start: Point,
) -> Outcome:
    """One trajectory from `start` and its Metropolis test, for a log density and its gradient."""
    xp = be.xp
    metric = settings.metric
    momentum_key, uniform_key = be.split(key)
    jitter, care, test = be.uniform(uniform_key, (3,), start.position)
    shortest = 0.75 * QUARTER_TURN
    time = shortest + (1.25 * settings.length - shortest) * jitter
    longest = settings.step_size * xp.clip(care / _CAREFUL_SHARE, min=0.1, max=1.0)
    steps = xp.minimum(xp.ceil(time / longest), settings.most_steps)
    angle = xp.minimum(time / steps, longest)
    drift_time, kick_time = xp.sin(angle), xp.tan(angle / 2)

    momentum = be.normal(momentum_key, start.position.shape, start.position)
    kinetic = xp.sum(momentum**2) / 2

    # A pass that does not move evaluates a new start, so that the gradient is traced only once.
    def leapfrog(phase: _Phase) -> _Phase:
        moves = phase.steps >= 0
        kick, drift = (xp.where(moves, each, 0.0) for each in (kick_time, drift_time))
        momentum = phase.momentum + kick * metric.mix(metric.scale * phase.point.gradient)
        position = phase.point.position + drift * metric.scale * metric.mix(momentum)
        log_density, gradient = value_and_grad(position)
        point = Point(position, log_density, xp.where(xp.isfinite(gradient), gradient, 0.0))
        momentum = momentum + kick * metric.mix(metric.scale * point.gradient)
        start = _either(be, moves, phase.start, point)
        error = xp.sum(momentum**2) / 2 - kinetic - (log_density - start.log_density)
        return _Phase(phase.steps + 1, start, point, momentum, xp.where(moves, error, 0.0))

    zero = xp.zeros_like(time)
    end = be.while_loop(
        lambda phase: (phase.steps < steps) & (phase.error < DIVERGENCE),
        leapfrog,
        _Phase(xp.where(xp.isnan(start.log_density), zero - 1, zero), start, start, momentum, zero),
    )
    acceptance = xp.where(end.error < DIVERGENCE, xp.exp(-xp.clip(end.error, min=0.0)), 0.0)
    accepted = test < acceptance
    # A step that leaves the support is as long as any other, but one that overflows is far longer.
    hit_wall = (end.error == math.inf) & (xp.sum(end.momentum**2) < DIVERGENCE + 4 * kinetic)
    return Outcome(
        _either(be, accepted, end.point, end.start),
        acceptance,
        ~(end.error < DIVERGENCE) & ~hit_wall,
        hit_wall,
        end.steps,
    )


def _either(be: Backend, is_first: Array, first: Point, second: Point) -> Point:
    return Point(*(be.xp.where(is_first, a, b) for a, b in zip(first, second, strict=True)))
