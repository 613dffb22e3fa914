"""Local ascent from many points at once, at any scale, across kinks and up to edges."""

from collections.abc import Callable
from typing import NamedTuple

from exactdraw.backend import Array, Backend, Key
from exactdraw.rejection.loops import compiled, repeat

CLIMBERS = 1024
_GROWTH, _SHRINKAGE = 1.4, 0.5


class _Climbers(NamedTuple):
    points: Array
    signs: Array
    strides: Array
    best_points: Array
    best_values: Array


def climb(
    backend: Backend,
    key: Key,
    values_and_slopes: Callable[[Array], tuple[Array, Array]],
    starts: Array,
    strides: Array,
    steps: int,
) -> tuple[Array, Array]:
    """The highest point that each row of `starts` reaches, and the value there."""

    def step(_key: Key, _index: Array, state: _Climbers) -> _Climbers:
        return _stride(backend, state, *values_and_slopes(state.points))

    xp = backend.xp
    state = _Climbers(starts, xp.zeros_like(starts), strides, starts, starts[:, 0] - xp.inf)
    state = repeat(backend, step, key, state, steps)
    return state.best_points, state.best_values


@compiled
def _stride(backend: Backend, state: _Climbers, values: Array, slopes: Array) -> _Climbers:
    """Resilient propagation: follow each slope's sign, with a stride that grows until it turns.

    A climber that has left the support goes back to its best point.
    """
    xp = backend.xp
    higher, inside = values > state.best_values, xp.isfinite(values)[:, None]
    best_points = xp.where(higher[:, None], state.points, state.best_points)
    signs = xp.where(inside & ~xp.isnan(slopes), xp.sign(slopes), 0.0)
    turned = ~inside | (signs * state.signs < 0)
    grown = xp.where(signs * state.signs > 0, _GROWTH * state.strides, state.strides)
    strides = xp.where(turned, _SHRINKAGE * state.strides, grown)
    signs = xp.where(turned, 0.0, signs)
    points = xp.where(inside, state.points + signs * strides, best_points)
    best_values = xp.where(higher, values, state.best_values)
    return _Climbers(points, signs, strides, best_points, best_values)
