"""The set of vectors of counts whose sum lies between two bounds."""

import math
from typing import Any

from exactdraw.arrays import shape_of
from exactdraw.backend import Array, Backend
from exactdraw.counts.inputs import to_array
from exactdraw.sums.law import Bound, Law


class SumSupport:
    """Vectors of whole numbers from 0 to `upper_bound` with `at_least <= sum(x) <= at_most`.

    A bound that is absent is infinite. Where `active` is given and false, the count is 0. Each
    adapter's constraint adds its host's interface.
    """

    is_discrete = True
    event_dim = 1
    lower_bound = 0

    def __init__(self, at_least: Bound, at_most: Bound, upper_bound: Bound, active: Any) -> None:
        self.at_least = at_least
        self.at_most = at_most
        self.upper_bound = upper_bound
        self.active = active

    def __repr__(self) -> str:
        return f"{type(self).__name__}(at_least={self.at_least}, at_most={self.at_most})"

    def contains(self, be: Backend, value: Any) -> Array:
        bounds = self.at_least, self.at_most, self.upper_bound
        return _contains(be, to_array(be, value, "value"), *bounds, self.active)


def largest_counts(be: Backend, law: Law) -> Bound:
    """The most that the base allows each count: a number, or an array (..., m)."""
    if law.has_scores:
        return shape_of(law.like)[-1] - 1
    return be.stop_gradient(law.parameters["total_count"]) if law.kind == "Binomial" else math.inf


def upper_bounds(be: Backend, law: Law) -> Bound:
    """The most that each count can be: a number, which may be infinite, or an array (..., m)."""
    largest = largest_counts(be, law)
    at_most = law.at_most
    if isinstance(largest, int | float) and isinstance(at_most, int | float):
        return min(largest, at_most)
    return be.xp.minimum(be.asarray(largest, law.like), be.asarray(at_most, law.like)[..., None])


def upper_end(be: Backend, law: Law) -> Bound | None:
    """The most that a single count can be, or None if it has no upper end."""
    upper = upper_bounds(be, law)
    if isinstance(upper, int | float):
        return None if upper == math.inf else upper
    return upper[..., 0]


def without_missing(be: Backend, value: Array, active: Array | None) -> Array:
    """`value` with 0 for the NaN that stands for an inactive count."""
    if active is None or not be.xp.isdtype(value.dtype, "real floating"):
        return value
    return be.xp.where(~active & be.xp.isnan(value), 0, value)


def _contains(
    be: Backend, value: Array, at_least: Bound, at_most: Bound, upper: Bound, active: Array | None
) -> Array:
    """Whether each vector is whole, from 0 to `upper`, 0 where inactive, and within the bounds."""
    xp = be.xp
    value = without_missing(be, value, active)
    if xp.isdtype(value.dtype, "real floating"):
        fits = (value - xp.floor(value) == 0) & (value >= 0)
    else:
        value = xp.astype(value, xp.asarray(0).dtype)
        fits = value >= 0
    fits = fits & (value <= upper)
    if active is not None:
        fits = fits & (active | (value == 0))
    total = xp.sum(value, axis=-1)
    return xp.all(fits, axis=-1) & (total >= at_least) & (total <= at_most)


def outcome(be: Backend, law: Law, value: Array) -> tuple[Array, Array]:
    """`value` as floats, with 0 in the rows outside the support, and which rows are inside."""
    xp = be.xp
    value = without_missing(be, be.stop_gradient(be.asarray(value, law.like)), law.active)
    inside = _contains(be, value, law.at_least, law.at_most, largest_counts(be, law), law.active)
    return xp.where(inside[..., None], value, 0), inside


def member_like(be: Backend, prototype: Array, at_least: Bound, upper: Bound, active: Any) -> Array:
    """The first counts filled until their sum is `at_least`, in the dtype of `prototype`."""
    xp = be.xp
    zeros = xp.zeros_like(be.as_float(prototype))
    wanted = be.asarray(at_least, zeros)[..., None]
    room = xp.minimum(zeros + upper, wanted)
    room = room if active is None else xp.where(active, room, 0)
    before = xp.cumulative_sum(room, axis=-1) - room
    return xp.astype(xp.minimum(xp.clip(wanted - before, 0, None), room), prototype.dtype)
