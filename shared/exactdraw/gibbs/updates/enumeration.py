"""Discrete elements that are coupled, as in an Ising field: exact draws, one colour at a time."""

from collections.abc import Sequence

import numpy as np

from exactdraw.backend import Array, Key
from exactdraw.gibbs import variates
from exactdraw.gibbs.candidates import Candidates, Placement
from exactdraw.gibbs.moments import Moments
from exactdraw.gibbs.update import Clock, Step, Update
from exactdraw.model import summing
from exactdraw.model.conditionals import Conditionals
from exactdraw.model.elements import Elements
from exactdraw.model.host import Values
from exactdraw.model.model import Model


class Enumeration(Update):
    label = "discrete Gibbs"

    def __init__(
        self, model: Model, sites: Sequence[str], placement: Placement = Placement.RANDOM
    ) -> None:
        self._elements = Elements(model, sites)
        self._conditionals = Conditionals(self._elements)
        self._candidates = Candidates(self._elements, placement)
        self._count = int(self._candidates.counts.max())
        among = "within a random window of" if self._candidates.has_windows else "among"
        how = f"exact draws {among} {self._count:,} values"
        super().__init__(model, sites, f"{how}; {self._conditionals.describe()}")

    def init(self, key: Key, values: Values, num_warmup: int) -> Moments | None:
        return self._candidates.init(values) if self._candidates.has_windows else None

    def step(self, key: Key, values: Values, tuning: Moments | None, clock: Clock) -> Step:
        model, be, xp = self.model, self.be, self.xp
        window_key, uniform_key = be.split(key)
        context = self._conditionals.prepare(values)
        if tuning is None:
            window = self._candidates.listed
        else:
            window = self._candidates.hold(window_key, values, tuning)
        options, log_weights = self._candidates.at(
            window, model.array(np.arange(self._count)[:, None])
        )
        uniform = be.uniform(uniform_key, (self._elements.size,), model.like)

        def draw(chosen: Array, now: Array) -> Array:
            def score(option: Array) -> Array:
                tried = self._elements.put(context, xp.where(chosen, option, now))
                return self._conditionals.log_densities(tried)

            scores = summing.valid(model, model.map(score, options, self._conditionals.work))
            scores = scores + log_weights
            new, _ = self._candidates.at(window, model.array(variates.choose(be, scores, uniform)))
            return xp.where(chosen & (xp.max(scores, axis=0) > -xp.inf), new, now)

        drawn = self._conditionals.each_colour(context, draw, self._elements.take(values))
        values = self._elements.put(values, drawn)
        if tuning is not None:
            tuning = self._candidates.learn(values, tuning, clock)
        return Step(values, tuning, {})
