"""Slice sampling by shrinkage (Neal 2003) along one line in each lane."""

from collections.abc import Callable
from typing import Any, NamedTuple

from exactdraw.backend import Array, Key
from exactdraw.gibbs.conditional import Conditional, Given
from exactdraw.gibbs.lanes import valid
from exactdraw.gibbs.model import Model, Values

# Each try shrinks the window by e^-0.5 on average. A lane that runs out stays where it is, which
# keeps the step reversible.
_MAX_TRIES = 100


class _Window(NamedTuple):
    key: Key
    left: Array
    right: Array
    level: Array
    offset: Array
    searching: Array
    tries: Array
    unfinished: Array


class Slicer:
    """A step for `log_density(context, offset)`, in which offset 0 is the current point."""

    def __init__(self, model: Model, log_density: Callable[[Any, Array], Array]) -> None:
        self._be, self._log_density = model.be, log_density
        self._open = model.host.compile(self._open_window)
        self._try = model.host.compile(self._try_point)

    def offset(self, key: Key, context: Any, width: Array, active: Array) -> Array:
        """How far each `active` lane moves. Neither argument may depend on the current point."""
        window = self._open(key, context, width, active)
        return self._be.while_loop(
            lambda window: window.unfinished, lambda window: self._try(context, window), window
        ).offset

    def _open_window(self, key: Key, context: Any, width: Array, active: Array) -> _Window:
        be, xp = self._be, self._be.xp
        key, here = be.split(key)
        place, depth = be.uniform(here, (2, *width.shape), width)
        zero = xp.zeros_like(width)
        level = valid(xp, self._log_density(context, zero)) + xp.log(depth)
        left = -place * width
        return _Window(key, left, left + width, level, zero, active, xp.sum(zero), xp.any(active))

    def _try_point(self, context: Any, window: _Window) -> _Window:
        be, xp = self._be, self._be.xp
        key, here = be.split(window.key)
        left, right = window.left, window.right
        offset = left + (right - left) * be.uniform(here, left.shape, left)
        height = self._log_density(context, offset)
        hit = window.searching & (height >= window.level) & xp.isfinite(height)
        searching, tries = window.searching & ~hit, window.tries + 1
        return _Window(
            key,
            xp.where(offset < 0, offset, left),
            xp.where(offset < 0, right, offset),
            window.level,
            xp.where(hit, offset, window.offset),
            searching,
            tries,
            xp.any(searching) & (tries < _MAX_TRIES),
        )


class LaneSlicer:
    """A step of the lanes of a continuous site, on the unconstrained scale."""

    def __init__(self, model: Model, conditional: Conditional) -> None:
        self._slicer = Slicer(
            model, lambda at, offset: conditional.log_density(at[0], at[1] + offset)
        )
        self._current = model.host.compile(conditional.current)
        self._move = model.host.compile(
            lambda given, now, offset: conditional.moved(given, now + offset, offset != 0)
        )

    def step(self, key: Key, given: Given, width: Array, active: Array) -> Values:
        now = self._current(given)
        return self._move(given, now, self._slicer.offset(key, (given, now), width, active))


def random_width(model: Model, key: Key, variance: Array) -> Array:
    """A window that is now and then far wider than usual, to reach tails and other modes."""
    return 8 * model.be.xp.sqrt(variance) / model.be.uniform(key, variance.shape, variance)
