"""Slice sampling by shrinkage (Neal 2003), for many conditionally independent elements at once."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from exactdraw.backend import Array, Key
from exactdraw.gibbs.coordinatewise import Coordinatewise
from exactdraw.gibbs.moments import Moments, learning_rate
from exactdraw.gibbs.update import Clock, Step, Update
from exactdraw.model import summing
from exactdraw.model.conditionals import Conditionals
from exactdraw.model.elements import Elements
from exactdraw.model.host import Values
from exactdraw.model.model import Model

# Each try shrinks the window by e^-0.5 on average. An element that runs out of tries stays where it
# is, which keeps the step reversible.
_MOST_TRIES = 100
_WIDTH = 8


class _Search(NamedTuple):
    key: Key
    left: Array
    right: Array
    level: Array
    point: Array
    searching: Array
    tries: Array


def slice_step(
    model: Model,
    key: Key,
    log_densities: Callable[[Array], Array],
    start: Array,
    width: Array,
    chosen: Array,
) -> Array:
    """Move the `chosen` elements of `start`. Neither they nor the `width` may depend on it."""
    be = model.be
    xp = be.xp
    key, window_key = be.split(key)
    place, depth = be.uniform(window_key, (2, *start.shape), start)

    # The first pass stays at the start and finds the level, so that the density is traced once.
    def attempt(search: _Search) -> _Search:
        key, here = be.split(search.key)
        is_first = search.tries == 0
        offset = search.left + (search.right - search.left) * be.uniform(here, start.shape, start)
        offset = xp.where(is_first, 0.0, offset)
        tried = xp.where(search.searching, start + offset, search.point)
        height = summing.valid(model, log_densities(tried))
        level = xp.where(is_first, height + xp.log(depth), search.level)
        hit = search.searching & ~is_first & (height >= level) & (height > -math.inf)
        return _Search(
            key,
            xp.where(offset < 0, offset, search.left),
            xp.where(offset > 0, offset, search.right),
            level,
            xp.where(hit, tried, search.point),
            search.searching & ~hit,
            search.tries + 1,
        )

    first = _Search(key, -place * width, (1 - place) * width, start, start, chosen, model.like)
    return be.while_loop(
        lambda s: xp.any(s.searching) & (s.tries < _MOST_TRIES), attempt, first
    ).point


def random_width(model: Model, key: Key, variance: Array) -> Array:
    """A window that is now and then far wider than usual, to reach tails and other modes."""
    return _WIDTH * model.be.xp.sqrt(variance) / model.be.uniform(key, variance.shape, variance)


class Slices(Update):
    """A step on each coordinate. It needs no gradient, and takes a wall in its stride."""

    label = "slice"

    def __init__(self, model: Model, sites: Sequence[str], why: str) -> None:
        self._line = Coordinatewise(model, sites)
        super().__init__(model, sites, f"{why}; {self._line.conditionals.describe()}")

    def init(self, key: Key, values: Values, num_warmup: int) -> Moments:
        return Moments.around(self._line.coordinates.flatten(key, values))

    def step(self, key: Key, values: Values, tuning: Moments, clock: Clock) -> Step:
        model, line = self.model, self._line
        key, enter_key, width_key = self.be.split(key, 3)
        context, start = line.enter(enter_key, values)
        width = random_width(model, width_key, tuning.variance)

        def slide(chosen: Array, state: tuple[Key, Array]) -> tuple[Key, Array]:
            key, here = self.be.split(state[0])
            density = lambda point: line.log_densities(context, point)  # noqa: E731
            return key, slice_step(model, here, density, state[1], width, chosen)

        _, point = line.each_colour(context, start, slide, (key, start))
        tuning = clock.learn(
            model, lambda: tuning.add(model, point, learning_rate(model, clock)), tuning
        )
        return Step(line.leave(context, start, point), tuning, {})


class AngleSlices(Update):
    """A step around the circle, in a window of one full turn."""

    label = "slice"

    def __init__(self, model: Model, sites: Sequence[str]) -> None:
        self._elements = Elements(model, sites)
        self._conditionals = Conditionals(self._elements)
        super().__init__(
            model, sites, f"angles, moved around the circle; {self._conditionals.describe()}"
        )

    def step(self, key: Key, values: Values, tuning: tuple[()], clock: Clock) -> Step:
        context = self._conditionals.prepare(values)

        def wrap(angle: Array) -> Array:
            return angle - math.tau * self.xp.round(angle / math.tau)

        def density(angle: Array) -> Array:
            return self._conditionals.log_densities(self._elements.put(context, wrap(angle)))

        def slide(chosen: Array, state: tuple[Key, Array]) -> tuple[Key, Array]:
            key, here = self.be.split(state[0])
            turn = self.model.like + math.tau
            return key, wrap(slice_step(self.model, here, density, state[1], turn, chosen))

        _, angle = self._conditionals.each_colour(
            context, slide, (key, self._elements.take(values))
        )
        return Step(self._elements.put(values, angle), (), {})
