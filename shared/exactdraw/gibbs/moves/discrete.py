"""Integer and one-hot sites: an exact draw among few values, and a slice step among many."""

from functools import partial
from typing import Any

import numpy as np

from exactdraw.backend import Array, Key
from exactdraw.gibbs.lanes import Lanes, valid
from exactdraw.gibbs.model import Model, Values
from exactdraw.gibbs.moves.adaptation import Moments, learning_rate
from exactdraw.gibbs.moves.slicing import Slicer, random_width
from exactdraw.gibbs.sites import Kind
from exactdraw.gibbs.sweep import Clock, Move, Statistics, Task

_MAX_CHOICES = 256


def choices(model: Model, name: str) -> np.ndarray | None:
    """Every value that one unit of the site can take, if they are few and known in advance."""
    site = model.sites[name]
    if site.kind is Kind.ONE_HOT:
        return np.eye(site.shape[-1])
    ends = [model.nodes[what, name] for what in ("low", "high")]
    if not all(end.is_constant and model.be.is_concrete(end.value) for end in ends):
        return None
    low, high = (np.asarray(end.value.tolist() if end.shape else float(end.value)) for end in ends)
    return np.arange(low.min(), high.max() + 1) if high.max() - low.min() < _MAX_CHOICES else None


class Discrete(Move):
    label = "discrete Gibbs"

    def __init__(self, model: Model, task: Task, num_warmup: int) -> None:
        super().__init__(model, task, num_warmup)
        self.name = task.sites[0]
        self.choices = choices(model, self.name)
        site = model.sites[self.name]
        self.lanes = Lanes(model, task.sites, site.shape[-1] if site.kind is Kind.ONE_HOT else 1)
        self._draw = model.host.compile(self._draw_among_choices)
        self._slicer = Slicer(model, self._shifted_density)

    def init(self, key: Key, values: Values) -> Moments:
        return Moments.standard(self.model, *self.lanes.shape)

    def step(
        self, key: Key, values: Values, tuning: Moments, clock: Clock
    ) -> tuple[Values, Moments, Statistics]:
        def update(colour: Any, state: tuple[Key, Values]) -> tuple[Key, Values]:
            key, here = self.be.split(state[0])
            move = partial(self._slice, tuning) if self.choices is None else self._draw
            return key, self._with(state[1], colour, move(here, state[1], colour))

        values = self.lanes.each_colour(update, (key, values))[1]
        if self.choices is None:
            rate = learning_rate(self.model, clock) * clock.warming
            tuning = tuning.add(self.model, self.be.asarray(values[self.name], rate), rate, 1.0)
        return values, tuning, {}

    def _with(self, values: Values, colour: Any, x: Array) -> Values:
        return {**values, self.name: self.lanes.put(values[self.name], colour, x)}

    def _density(self, values: Values, colour: Any, x: Array) -> Array:
        """The model never sees a value outside the bounds, which might be used as an index."""
        xp, inside = self.xp, x
        if self.lanes.unit == 1:
            ends = self.model.get(values, ("low", self.name), ("high", self.name))
            low, high = (self.lanes.take(self.be.asarray(e, self.model.like), colour) for e in ends)
            inside = xp.where(
                (x >= low) & (x <= high), x, self.lanes.take(values[self.name], colour)
            )
        density = valid(xp, self.lanes.log_density(self._with(values, colour, inside), colour))
        return xp.where(inside == x, density, -xp.inf) if self.lanes.unit == 1 else density

    def _draw_among_choices(self, key: Key, values: Values, colour: Any) -> Array:
        xp, now = self.xp, self.lanes.take(values[self.name], colour)
        options = self.be.asarray(self.choices, now)
        scores = self.model.map(
            lambda option: self._density(values, colour, xp.broadcast_to(option, now.shape)),
            options,
            self.lanes.work,
        )
        gumbel = -xp.log(-xp.log(self.be.uniform(key, scores.shape, scores)))
        return xp.reshape(options[xp.argmax(scores + gumbel, axis=0)], now.shape)

    def _slice(self, tuning: Moments, key: Key, values: Values, colour: Any) -> Array:
        """A step on the real line, over which the integer n is spread as [n, n + 1)."""
        jitter_key, width_key, key = self.be.split(key, 3)
        width = random_width(self.model, width_key, self.lanes.take(tuning.variance, colour))
        context = (values, colour, self.be.uniform(jitter_key, width.shape, width))
        return self._shifted(
            context, self._slicer.offset(key, context, width, self.lanes.live(colour))
        )

    def _shifted(self, context: Any, offset: Array) -> Array:
        values, colour, jitter = context
        now = self.lanes.take(values[self.name], colour)
        return now + self.xp.astype(self.xp.floor(jitter + offset), now.dtype)

    def _shifted_density(self, context: Any, offset: Array) -> Array:
        return self._density(context[0], context[1], self._shifted(context, offset))
