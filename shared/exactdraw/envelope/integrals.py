"""Integrals of a target over its panels, differentiable in its parameters and bounds.

The panels are found without gradients, and then stretch with the ends of the support. That gives
the gradient its boundary terms, and keeps it accurate where the density has a steep edge.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from exactdraw.backend import Array, Backend
from exactdraw.envelope import extent as extents
from exactdraw.envelope import panels as paneling
from exactdraw.envelope.panels import NODES, WEIGHTS, Panels
from exactdraw.envelope.target import Target, column, evaluate_smoothly, tangent

# Below this log density the panels end too soon to give a tail to relative accuracy.
_DEEP, _DEEP_REACH = -20.0, 24.0


class Grid(NamedTuple):
    """A target with its panels. Masses are in units of the span and of the central density."""

    target: Target
    panels: Panels
    edges: Array
    """Those of the panels, with their gradients."""


class Masses(NamedTuple):
    """The mass to the left and to the right of each edge."""

    before: Array
    after: Array

    @property
    def total(self) -> Array:
        return self.before[-1]


def grid(be: Backend, target: Target) -> Grid:
    panels = be.without_gradients(paneling.lay, target)
    shift, ends = extents.motion(be, target, panels.found, panels.extent), panels.extent.ends
    along = be.xp.where(panels.fault == 0, (panels.edges - ends[0]) / (ends[1] - ends[0]), 0.0)
    return Grid(target, panels, panels.edges + shift[0] + along * (shift[1] - shift[0]))


def per_panel(
    be: Backend, grid: Grid, weight: Callable[[Array, Array], Array] | None = None
) -> Array:
    """Each panel's integral of the density times `weight(z, log density)`, for z in spans.

    `weight` may add an axis after those of the node and of the panel.
    """
    xp, found, alive = be.xp, grid.panels.found, grid.panels.extent.alive

    def integrate(left: Array, right: Array) -> Array:
        x = left + column(be, NODES, left) * (right - left)
        fixed = be.stop_gradient(x)
        # A node next to an end may round past it. It is moved back, and keeps its gradient.
        x = xp.clip(fixed, alive[0], alive[1]) + (x - fixed)
        value = grid.target.log_density(x, *grid.target.params) - found.centre.value
        mass = column(be, WEIGHTS, left) * xp.exp(value) * ((right - left) / found.span)
        if weight is not None:
            mass = mass[:, :, None] * weight((x - found.centre.x) / found.span, value)
        return xp.sum(mass, axis=0)

    return be.map_rows(integrate, grid.panels.count, grid.edges[:-1], grid.edges[1:])


def masses(be: Backend, grid: Grid) -> Masses:
    xp, mass = be.xp, per_panel(be, grid)
    before, after = (
        xp.cumulative_sum(rows, axis=0, include_initial=True)
        for rows in (mass, xp.flip(mass, axis=0))
    )
    return Masses(before, xp.flip(after, axis=0))


def density(be: Backend, grid: Grid, x: Array) -> Array:
    """The density relative to that at the centre, which is the mass per span."""
    found = grid.panels.found
    value = evaluate_smoothly(be, grid.target, x, found.centre.x)
    return be.xp.exp(value - found.centre.value)


def tail(be: Backend, grid: Grid, sums: Masses, x: Array, upper: Array) -> Array:
    """The mass above `x` where `upper`, and below it elsewhere. `x` is finite, of shape (n, lanes).

    The smaller tail is accurate relative to its own size.
    """
    xp, panels, fixed = be.xp, grid.panels, be.stop_gradient(x)
    edge = be.searchsorted(panels.edges[1:-1].T, fixed.T).T + upper
    end = be.gather(grid.edges, edge, axis=0)
    beyond = xp.where(
        upper, be.gather(sums.after, edge, axis=0), be.gather(sums.before, edge, axis=0)
    )

    target, centre = grid.target, panels.found.centre
    low, high = be.stop_gradient(target.low), be.stop_gradient(target.high)
    inside = (fixed > low) & (fixed < high)
    here = be.without_gradients(tangent, target, xp.where(inside, fixed, centre.x), centre.x)
    deep_end = xp.clip(fixed - _DEEP_REACH / here.slope, low, high)
    ends_softly = ~panels.extent.abrupt
    deep = (here.value - centre.value < _DEEP) & (upper == (here.slope < 0))
    deep &= xp.where(upper, ends_softly[1], ends_softly[0]) & (xp.abs(deep_end) < math.inf)
    end, beyond = xp.where(deep, deep_end, end), xp.where(deep, 0.0, beyond)
    x = xp.where(deep | ((fixed >= panels.edges[0]) & (fixed <= panels.edges[-1])), x, end)

    width = end - x

    # One node at a time, so that memory stays in proportion to x.
    def node(total: Array, rule: tuple[Array, Array]) -> tuple[Array, None]:
        return total + rule[1] * density(be, grid, x + rule[0] * width), None

    rule = be.asarray(NODES, x), be.asarray(WEIGHTS, x)
    average, _ = be.scan(node, xp.zeros_like(width), rule)
    return beyond + average * (xp.where(upper, width, -width) / panels.found.span)
