"""Newton's method, safeguarded by a bracket, for many monotone equations at once.

A step that would leave the bracket is replaced by a cut of the bracket, so the search converges
wherever bisection does (Press et al. 2007, Numerical Recipes, section 9.4).
"""

from collections.abc import Callable
from typing import NamedTuple

from exactdraw.backend import Array, Backend
from exactdraw.loops import iterate


class Step(NamedTuple):
    """What an equation says at the present point."""

    below_root: Array
    proposal: Array
    """Newton's next point, or NaN where there is none."""
    converged: Array
    """Whether `proposal` is good enough, provided that it lies in the bracket."""
    cut: Array | float = 0.5
    """The fallback: so far from the bracket's other end towards the present point, as a share."""


class _Search(NamedTuple):
    steps: Array | int
    point: Array
    lower: Array
    upper: Array
    active: Array


def find_root(
    be: Backend,
    newton_step: Callable[[Array | int, Array], Step],
    start: Array,
    bracket: tuple[Array, Array],
    active: Array,
    limit: int,
) -> Array:
    """The root of each equation. All the arrays have one shape.

    Args:
        be: The backend.
        newton_step: Maps the number of the step and the present points to a `Step`.
        start: The first points, inside the bracket.
        bracket: Points below and above the roots.
        active: Which equations to solve. The others keep `start`.
        limit: The most steps to take.
    """
    xp = be.xp
    eps = xp.finfo(start.dtype).eps

    def advance(search: _Search) -> _Search:
        step = newton_step(search.steps, search.point)
        lower = xp.where(step.below_root, search.point, search.lower)
        upper = xp.where(step.below_root, search.upper, search.point)
        inside = (step.proposal > lower) & (step.proposal < upper)
        converged = step.converged & (step.proposal >= lower) & (step.proposal <= upper)
        gap = step.cut * (upper - lower)
        fallback = xp.where(step.below_root, upper - gap, lower + gap)
        point = xp.where(inside | converged, step.proposal, fallback)
        collapsed = upper - lower <= 2 * eps * xp.abs(search.point)
        return _Search(
            steps=search.steps + 1,
            point=xp.where(search.active, point, search.point),
            lower=lower,
            upper=upper,
            active=search.active & ~converged & ~collapsed,
        )

    first = _Search(0, start, *bracket, active)
    return iterate(be, lambda search: xp.any(search.active), advance, first, limit).point
