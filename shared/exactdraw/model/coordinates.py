"""Continuous sites as one unconstrained vector."""

import math
from typing import NamedTuple

import numpy as np

from exactdraw.backend import Array, Key
from exactdraw.model.elements import Elements
from exactdraw.model.host import Values
from exactdraw.model.model import Model
from exactdraw.model.sites import Kind


class Constrained(NamedTuple):
    values: Values
    log_jacobian: Array
    """Its total is the log Jacobian. A row under a joint constraint shares its own out equally."""


class Coordinates(Elements):
    """The maps between the active elements of continuous sites and a vector of real numbers.

    A site is mapped after its parents, so a support may depend on earlier sites of the vector.
    """

    def flatten(self, key: Key, values: Values) -> Array:
        """The unconstrained vector. A value at an edge enters its tail at a random depth."""
        be = self.model.be
        keys = be.split(key, len(self.names)) if any(map(self._has_edges, self.names)) else None
        free = {
            name: _unconstrain(self.model, keys[k] if keys is not None else key, values, name)
            for k, name in enumerate(self.names)
        }
        return self.join(free)

    def unflatten(self, values: Values, vector: Array) -> Constrained:
        """`values` with the sites set from `vector`."""
        log_jacobians = {}
        for name, free in self.parts(vector).items():
            value, log_jacobians[name] = _constrain(self.model, values, name, free)
            values = self.with_site(values, name, value)
        return Constrained(values, self.join(log_jacobians))

    def row_totals(self, log_jacobian: Array) -> Array:
        """For each coordinate, all of the log Jacobian that may depend on it."""
        sites = {name: self.model.sites[name] for name in self.names}
        widths = self.spread({n: s.free_size * s.unit // s.size for n, s in sites.items()})
        return log_jacobian if widths.max() == 1 else log_jacobian * self.model.array(widths)

    def _has_edges(self, name: str) -> bool:
        return bool(self.model.edges[name])


def _ends(model: Model, values: Values, name: str) -> list[Array | None]:
    """The low and the high end of a support; None for one that is missing or infinite."""
    found: list[Array | None] = []
    for end in (model.factors[name].low, model.factors[name].high):
        known = model.known(end) if end else np.array(math.inf)
        is_open = known is not None and np.isinf(known).all()
        found.append(None if end is None or is_open else model.get(values, end))
    return found


def _constrain(model: Model, values: Values, name: str, free: Array) -> tuple[Array, Array]:
    """The value of a site, and the log Jacobian in a shape that broadcasts with `free`."""
    xp = model.be.xp
    site = model.sites[name]
    if site.kind is Kind.SIMPLEX:
        return _onto_simplex(model, values, name, free)
    if site.kind is Kind.JOINT:
        value = site.bijection(free)
        by_row = site.bijection.log_abs_det_jacobian(free, value)
        width = site.free_size * site.unit // site.size
        return value, xp.reshape(by_row, (*by_row.shape, *(1,) * (free.ndim - by_row.ndim))) / width

    tails = model.like
    within = free
    for edge in model.edges[name]:
        depth = edge.side * (free - edge.free)
        tails = tails - xp.where(depth > 0, depth * model.get(values, edge.power), 0.0)
        within = xp.where(depth > 0, edge.free, within)
    value, log_jacobian = _onto_interval(model, within, *_ends(model, values, name))
    for edge in model.edges[name]:
        value = xp.where(edge.side * (free - edge.free) > 0, edge.value, value)
    return value, log_jacobian + tails


def _onto_interval(
    model: Model, free: Array, low: Array | None, high: Array | None
) -> tuple[Array, Array]:
    """A value that rounds to an end has no way back, and so is given zero density."""
    be = model.be
    xp = be.xp
    if low is not None and high is not None:
        value = low + (high - low) * be.sigmoid(free)
        distance = xp.abs(free)
        log_jacobian = xp.log(high - low) - distance - 2 * xp.log1p(xp.exp(-distance))
    elif low is not None:
        value, log_jacobian = low + xp.exp(free), free
    elif high is not None:
        value, log_jacobian = high - xp.exp(free), free
    else:
        return free, model.like
    inside = (value > (-math.inf if low is None else low)) & (
        value < (math.inf if high is None else high)
    )
    return value, xp.where(inside, log_jacobian, -math.inf)


def _onto_simplex(model: Model, values: Values, name: str, free: Array) -> tuple[Array, Array]:
    """Stick-breaking, in logs so that the smallest shares keep their digits."""
    be = model.be
    xp = be.xp
    size = free.shape[-1]
    free = free - model.array(np.log(np.arange(size, 0, -1)))
    broken_off = be.log_sigmoid(free)
    log_sticks = xp.cumulative_sum(broken_off - free, axis=-1) if size > 1 else broken_off - free
    zero = xp.zeros_like(free[..., :1])
    log_value = xp.concat([zero, log_sticks], axis=-1) + xp.concat([broken_off, zero], axis=-1)
    value = xp.exp(log_value)
    log_jacobian = xp.where(value > 0, log_value, -math.inf)
    for edge in model.edges[name]:
        depth = edge.free - log_value
        tail = edge.free - depth * model.get(values, edge.power)
        value = xp.where(depth > 0, edge.value, value)
        log_jacobian = xp.where(depth > 0, tail, log_value)
    return value, xp.sum(log_jacobian, axis=-1, keepdims=True) / size


def _unconstrain(model: Model, key: Key, values: Values, name: str) -> Array:
    be = model.be
    xp = be.xp
    site = model.sites[name]
    value = model.array(values[name])
    if site.kind is Kind.JOINT:
        return site.bijection.inv(values[name])
    low, high = _ends(model, values, name)
    if low is None:
        free = value if high is None else xp.log(high - value)
    else:
        free = xp.log(value - low) - (0 if high is None else xp.log(high - value))
    if model.edges[name]:
        depth = -xp.log(be.uniform(key, site.shape, value))
    for edge in model.edges[name]:
        beyond = edge.free + edge.side * depth / model.get(values, edge.power)
        free = xp.where(edge.holds(value), beyond, free)
    return _break_sticks(model, free) if site.kind is Kind.SIMPLEX else free


def _break_sticks(model: Model, log_value: Array) -> Array:
    """The inverse of `_onto_simplex`, from the logs of the shares."""
    xp = model.be.xp
    backwards = xp.flip(xp.moveaxis(log_value, -1, 0), axis=0)
    (log_sticks,) = model.be.prefix(
        lambda a, b: (xp.logaddexp(a[0], b[0]),), (backwards[0],), (backwards[1:-1],)
    )
    free = xp.moveaxis(xp.flip(backwards[1:] - log_sticks, axis=0), 0, -1)
    return free + model.array(np.log(np.arange(free.shape[-1], 0, -1)))
