"""Integrals of a target over its panels, differentiable in its parameters and bounds.

The panels are found without gradients, and then stretch with the ends of the support. That gives
the gradient its boundary terms, and keeps it accurate where the density has a steep edge.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from exactdraw.backend import Array, Backend
from exactdraw.envelope import motion
from exactdraw.envelope import panels as paneling
from exactdraw.envelope.panels import NODES, WEIGHTS, Panels
from exactdraw.envelope.search import Survey
from exactdraw.envelope.tangent import tangent_at
from exactdraw.envelope.target import Target, column, evaluate_smoothly

# Below this log density the panels end too soon to give a tail to relative accuracy. Such a tail
# gets a panel of its own, across which its tangent falls by `_DEEP_FALL`.
_DEEP = -20.0
_DEEP_FALL = 24.0


class Grid(NamedTuple):
    """A target with its panels. Masses are in units of the span and of the central density."""

    target: Target
    panels: Panels
    edges: Array
    """Those of the panels, with their gradients."""

    @property
    def survey(self) -> Survey:
        return self.panels.survey


class Masses(NamedTuple):
    """The mass to the left and to the right of each edge."""

    before: Array
    after: Array

    @property
    def total(self) -> Array:
        return self.before[-1]


def make_grid(be: Backend, target: Target) -> Grid:
    """Lay the panels of each lane, and tie their edges to the ends of its support."""
    panels = be.without_gradients(paneling.lay, target)
    shift = motion.of_ends(be, target, panels.survey, panels.extent)
    first, last = panels.extent.ends
    along = be.xp.where(panels.survey.fault == 0, (panels.edges - first) / (last - first), 0.0)
    return Grid(target, panels, panels.edges + shift[0] + along * (shift[1] - shift[0]))


def per_panel(
    be: Backend, grid: Grid, weight: Callable[[Array, Array], Array] | None = None
) -> Array:
    """Each panel's integral of the density, or of the density times `weight(z, log density)`.

    z is the distance from the centre in spans. `weight` gives several functions at once, on an
    axis after those of the node and of the panel.
    """
    xp = be.xp
    centre = grid.survey.centre
    span = grid.survey.span
    alive = grid.panels.extent.alive

    def integrate(left: Array, right: Array) -> Array:
        x = left + column(be, NODES, left) * (right - left)
        # A node next to an end may round past it. It is moved back, and keeps its gradient.
        fixed = be.stop_gradient(x)
        x = xp.clip(fixed, alive[0], alive[1]) + (x - fixed)
        value = grid.target.log_density(x, *grid.target.params) - centre.value
        mass = column(be, WEIGHTS, left) * xp.exp(value) * ((right - left) / span)
        if weight is not None:
            mass = mass[:, :, None] * weight((x - centre.x) / span, value)
        return xp.sum(mass, axis=0)

    return be.map_rows(integrate, grid.panels.size, grid.edges[:-1], grid.edges[1:])


def masses(be: Backend, grid: Grid) -> Masses:
    """The running sums of the panels from both ends, so that each tail is accurate."""
    xp = be.xp
    mass = per_panel(be, grid)
    both_ways = xp.stack([mass, xp.flip(mass, axis=0)])
    before, after = xp.cumulative_sum(both_ways, axis=1, include_initial=True)
    return Masses(before, xp.flip(after, axis=0))


def density(be: Backend, grid: Grid, x: Array) -> Array:
    """The density relative to that at the centre, which is the mass per span."""
    centre = grid.survey.centre
    return be.xp.exp(evaluate_smoothly(be, grid.target, x, centre.x) - centre.value)


def tail(be: Backend, grid: Grid, sums: Masses, x: Array, upper: Array) -> Array:
    """The mass above `x` where `upper`, and below it elsewhere. `x` is finite, of shape (n, lanes).

    It is the mass beyond the next edge, and that of the stretch from `x` to that edge. The smaller
    tail is accurate relative to its own size.
    """
    xp = be.xp
    fixed = be.stop_gradient(x)
    edges = grid.panels.edges
    next_edge = be.searchsorted(edges[1:-1].T, fixed.T).T + upper
    end = be.gather(grid.edges, next_edge, axis=0)
    beyond = xp.where(
        upper, be.gather(sums.after, next_edge, axis=0), be.gather(sums.before, next_edge, axis=0)
    )

    is_deep, deep_end = _deep_tail(be, grid, fixed, upper)
    end = xp.where(is_deep, deep_end, end)
    beyond = xp.where(is_deep, 0.0, beyond)
    on_panels = (fixed >= edges[0]) & (fixed <= edges[-1])
    start = xp.where(is_deep | on_panels, x, end)
    width = end - start

    # One node at a time, so that memory stays in proportion to x.
    def add_node(total: Array, rule: tuple[Array, Array]) -> tuple[Array, None]:
        node, weight = rule
        return total + weight * density(be, grid, start + node * width), None

    rule = be.asarray(NODES, x), be.asarray(WEIGHTS, x)
    average, _ = be.scan(add_node, xp.zeros_like(width), rule)
    return beyond + average * (xp.where(upper, width, -width) / grid.survey.span)


def _deep_tail(be: Backend, grid: Grid, x: Array, upper: Array) -> tuple[Array, Array]:
    """Whether the tail from the constant `x` needs a panel of its own, and where that ends."""
    xp = be.xp
    centre = grid.survey.centre
    low = be.stop_gradient(grid.target.low)
    high = be.stop_gradient(grid.target.high)
    inside = xp.where((x > low) & (x < high), x, centre.x)
    here = be.without_gradients(tangent_at, grid.target, inside, centre.x)
    end = xp.clip(x - _DEEP_FALL / here.slope, low, high)

    abrupt = grid.panels.extent.abrupt
    fades_out = ~xp.where(upper, abrupt[1], abrupt[0]) & (upper == (here.slope < 0))
    return (here.value - centre.value < _DEEP) & fades_out & (xp.abs(end) < math.inf), end
