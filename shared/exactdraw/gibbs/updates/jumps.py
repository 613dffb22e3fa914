"""Jumps between the modes of each element's conditional, by a Gibbs draw on a random lattice.

The current value stands at a random place among equally spaced ones, and one of them is drawn by
its density (Liu and Sabatti 2000). The spacing ranges over many scales, so it meets narrow modes
that lie far apart much more often than a slice step does.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from exactdraw.backend import Array, Key
from exactdraw.gibbs import variates
from exactdraw.gibbs.coordinatewise import Coordinatewise
from exactdraw.gibbs.moments import Moments, learning_rate
from exactdraw.gibbs.update import Assignment, Clock, Step, Update
from exactdraw.model import summing
from exactdraw.model.host import Values
from exactdraw.model.model import Model

_POINTS = 64
# A lattice spans at least this many standard deviations, and one in two spans far more.
_SPAN = 6.0
_MOST_STRETCH = 1000.0
# A rise of this many nats after a fall is another mode.
_RISE = 1.0
# If warm-up saw no second mode, one sweep in this many still looks for one.
_IDLE_PERIOD = 32
_LEARNING_PERIOD = 4


class Tuning(NamedTuple):
    moments: Moments
    has_valleys: Array


class Jumps(Update):
    label = "lattice jumps"

    def __init__(self, model: Model, sites: Sequence[str]) -> None:
        self._line = Coordinatewise(model, sites)
        super().__init__(model, sites, "in case a conditional has several modes")

    def init(self, key: Key, values: Values, num_warmup: int) -> Tuning:
        return Tuning(Moments.around(self._line.coordinates.flatten(key, values)), self.model.like)

    def step(self, key: Key, values: Values, tuning: Tuning, clock: Clock) -> Step:
        model, be, xp = self.model, self.be, self.xp
        key, enter_key = be.split(key)
        context, start = self._line.enter(enter_key, values)

        def jump(chosen: Array, state: tuple[Key, Array, Array]) -> tuple[Key, Array, Array]:
            key, here = be.split(state[0])
            point, has_valleys = self._draw(here, context, chosen, state[1], tuning.moments)
            return key, point, xp.maximum(state[2], model.array(has_valleys))

        period = xp.where(clock.sweep < clock.num_warmup, _LEARNING_PERIOD, _IDLE_PERIOD)
        is_due = (tuning.has_valleys > 0) | (clock.sweep % period == 0)
        # A loop of at most one pass, because vectorised chains would take both sides of a `cond`.
        _, (_, point, has_valleys) = be.while_loop(
            lambda loop: loop[0],
            lambda loop: (~loop[0], self._line.each_colour(context, start, jump, loop[1])),
            (is_due, (key, start, tuning.has_valleys)),
        )

        def learned() -> Tuning:
            rate = learning_rate(model, clock)
            return Tuning(tuning.moments.add(model, point, rate), has_valleys)

        values = self._line.leave(context, start, point)
        return Step(values, clock.learn(model, learned, tuning), {})

    def assignments(self) -> list[Assignment]:
        """None, as it only ever goes with ARS."""
        return []

    def _draw(
        self, key: Key, context: Values, chosen: Array, start: Array, moments: Moments
    ) -> tuple[Array, Array]:
        """New values of the `chosen` elements, and whether any lattice had a valley."""
        model, be, xp = self.model, self.be, self.xp
        place, jitter, luck, pick = be.uniform(key, (4, len(start)), start)
        stretch = (1 + jitter) * _MOST_STRETCH ** xp.clip(2 * luck - 1, min=0.0)
        spacing = xp.where(chosen, stretch * _SPAN / _POINTS * xp.sqrt(moments.variance), 0.0)
        first = -xp.floor(place * _POINTS)
        lattice = start + spacing * (first + model.array(np.arange(_POINTS)[:, None]))
        heights = model.map(
            lambda point: self._line.log_densities(context, point),
            lattice,
            self._line.conditionals.work,
        )
        heights = summing.valid(model, heights)
        drawn = be.gather(lattice, model.index(variates.choose(be, heights, pick))[None], axis=0)[0]
        is_sound = chosen & (xp.max(heights, axis=0) > -xp.inf)

        # Past the highest point a single mode only falls, and before it only rises.
        rises = heights[1:] - heights[:-1]
        is_past = model.index(np.arange(_POINTS - 1)[:, None]) >= xp.argmax(heights, axis=0)
        rounding = model.eps**0.5 * xp.abs(heights[1:])
        is_valley = xp.where(is_past, rises, -rises) > _RISE + rounding
        return xp.where(is_sound, drawn, start), xp.any(is_valley & chosen)
