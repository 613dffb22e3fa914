"""Shortcuts for plates whose conditionals are close to normal, and need no hull in every sweep.

An element that stands at z, in the units of a fitted normal, proposes r z + sqrt(1 - r^2) e for a
standard normal e. That keeps the normal invariant, so the Metropolis ratio holds only the misfit.
With r < 0 the proposal leans to the other side of the mean, which makes up for the rejections.
"""

import math
from functools import partial
from typing import NamedTuple

from exactdraw.backend import Array, Key
from exactdraw.gibbs.conditional import Given
from exactdraw.gibbs.lanes import valid
from exactdraw.gibbs.model import Model, Values
from exactdraw.gibbs.moves import ars, tangents
from exactdraw.gibbs.moves.adaptation import blend, learning_rate
from exactdraw.gibbs.sweep import Clock, Statistics, Task

_LEAST_ACCEPTANCE = 0.8


class Tuning(NamedTuple):
    hull: ars.Tuning
    acceptance: Array


class ArsWithReflection(ars.Ars):
    """ARS, which gives most sweeps to the shortcut if warm-up saw it accepted often enough."""

    correlation = -0.5
    hull_period = 4
    """A hull is still built this often, for the elements and tails that the normal fits badly."""

    def __init__(self, model: Model, task: Task, num_warmup: int) -> None:
        super().__init__(model, task, num_warmup)
        self._reflect = model.host.compile(self._reflect_lanes)

    def init(self, key: Key, values: Values) -> Tuning:  # type: ignore[override]
        return Tuning(super().init(key, values), self.model.like)

    def step(  # type: ignore[override]
        self, key: Key, values: Values, tuning: Tuning, clock: Clock
    ) -> tuple[Values, Tuning, Statistics]:
        be, model, (hull_key, key), by_hull = self.be, self.model, self.be.split(key), super().step
        fits = (tuning.acceptance > _LEAST_ACCEPTANCE) & self.lanes.independent
        shortcut = fits & ~clock.warming & (clock.step % self.hull_period != 0)
        drawn, hull, statistics = be.cond(
            shortcut,
            lambda: (values, tuning.hull, {"accept_rate": model.like}),
            lambda: by_hull(hull_key, values, tuning.hull, clock),
        )
        if not self.lanes.independent:
            return drawn, tuning._replace(hull=hull), statistics
        drawn, accepted = be.cond(
            shortcut | clock.warming,
            lambda: self._reflect(key, drawn, hull.centre, hull.scale),
            lambda: (drawn, statistics["accept_rate"]),
        )
        acceptance = be.cond(
            clock.warming,
            lambda: blend(model, tuning.acceptance, accepted, learning_rate(model, clock)),
            lambda: tuning.acceptance,
        )
        return drawn, Tuning(hull, acceptance), {"accept_rate": accepted}

    def _reflect_lanes(
        self, key: Key, values: Values, centre: Array, scale: Array
    ) -> tuple[Values, Array]:
        be, xp, conditional, given = self.be, self.xp, self.conditional, Given(values, None)
        noise_key, test_key = be.split(key)
        centre, scale = self._normal(given, *(self.lanes.take(x, None) for x in (centre, scale)))
        now, r = conditional.current(given), self.correlation
        old = (now - centre) / scale
        new = r * old + math.sqrt(1 - r * r) * be.normal(noise_key, now.shape, now)
        point = centre + scale * new
        before, after = (conditional.log_density(given, x) for x in (now, point))
        gain = valid(xp, after) - before
        accepted = be.uniform(test_key, now.shape, now) < xp.exp(gain + (new**2 - old**2) / 2)
        return conditional.moved(given, point, accepted), xp.mean(xp.astype(accepted, now.dtype))

    def _normal(self, given: Given, centre: Array, scale: Array) -> tuple[Array, Array]:
        """The normal to reflect in, from the one that warm-up fitted."""
        return centre, scale


class ArsWithOverrelaxation(ArsWithReflection):
    """For a plate that shares its data with another, so that exact draws would zigzag between them.

    The normal is fitted anew by Newton's method. A stronger reflection would speed up the means
    further, but slow down the tails.
    """

    correlation = -0.7
    hull_period = 16

    def _normal(self, given: Given, centre: Array, scale: Array) -> tuple[Array, Array]:
        xp, density = self.xp, partial(self.conditional.log_density, given)

        def refit(normal: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
            centre, scale = normal
            points = xp.stack([centre - scale, centre + scale])
            left, right = tangents.evaluate(self.model, density, points, self.lanes.work).slopes
            variance = 2 * scale / (left - right)
            mode = centre + variance * (left + right) / 2
            usable = (variance > 0) & xp.isfinite(mode)
            return (
                xp.where(usable, mode, centre),
                xp.where(usable, xp.sqrt(variance), scale),
            ), None

        # One step is too few for the elements with most data, which drift by many of their scales.
        return self.be.scan(refit, (centre, scale), length=2)[0]
