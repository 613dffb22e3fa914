"""Local ascent from many points at once, at any scale, across kinks and up to edges.

This is resilient propagation (Riedmiller and Braun 1993): each coordinate follows the sign of its
slope, with a stride that grows until the sign turns. The hosts' optimisers have it too, but without
a first stride for each coordinate, and without a way back from outside the support.
"""

from collections.abc import Callable
from typing import NamedTuple

from exactdraw.backend import Array, Backend, Key
from exactdraw.rejection.rounds import compiled, run_rounds

CLIMBERS = 1024
"""Points that climb together."""
_GROWTH = 1.4
_SHRINKAGE = 0.5


class Peaks(NamedTuple):
    """(n, d) points, and the (n,) values of a function there."""

    points: Array
    heights: Array


class _Climbers(NamedTuple):
    points: Array
    signs: Array
    strides: Array
    best: Peaks


def climb(
    be: Backend,
    value_and_gradient: Callable[[Array], tuple[Array, Array]],
    starts: Array,
    strides: Array,
    steps: int,
) -> Peaks:
    """The highest point that each climber reaches.

    Args:
        be: The backend.
        value_and_gradient: Maps (n, d) points to (n,) values and (n, d) gradients.
        starts: (n, d) first points.
        strides: (n, d) lengths of the first steps.
        steps: How many steps to take.
    """

    def step(_key: Key, _index: Array, climbers: _Climbers) -> _Climbers:
        return _stride(be, climbers, *value_and_gradient(climbers.points))

    return run_rounds(be, None, step, _start(be, starts, strides), steps).best


@compiled
def _start(be: Backend, points: Array, strides: Array) -> _Climbers:
    xp = be.xp
    best = Peaks(points, xp.full_like(points[:, 0], -xp.inf))
    return _Climbers(points, xp.zeros_like(points), strides, best)


@compiled
def _stride(be: Backend, climbers: _Climbers, values: Array, slopes: Array) -> _Climbers:
    xp = be.xp
    higher = values > climbers.best.heights
    best = Peaks(
        xp.where(higher[:, None], climbers.points, climbers.best.points),
        xp.where(higher, values, climbers.best.heights),
    )

    inside = xp.isfinite(values)[:, None]
    signs = xp.where(inside & ~xp.isnan(slopes), xp.sign(slopes), 0.0)
    agreement = signs * climbers.signs
    turned = ~inside | (agreement < 0)
    strides = xp.where(agreement > 0, _GROWTH * climbers.strides, climbers.strides)
    strides = xp.where(turned, _SHRINKAGE * climbers.strides, strides)
    signs = xp.where(turned, 0.0, signs)

    # A climber that has left the support goes back to its best point.
    points = xp.where(inside, climbers.points + signs * strides, best.points)
    return _Climbers(points, signs, strides, best)
