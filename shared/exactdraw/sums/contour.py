"""The probability that a sum lies in its bounds, by a contour integral through a saddle point.

With G(u) = E[exp(u S)], Cauchy's formula gives P(S = s) = Im of the integral of G(u) exp(-u s) / pi
along a path from 0 to Im u = pi. After a tilt that puts the mean at s, the integrand hardly
oscillates and dies within a few multiples of 1 / sd (Daniels 1954; Rice 1980). So a fixed
Gauss-Legendre rule serves every sum, and no array's shape depends on a value.

A range of sums adds a geometric series in exp(-u) to the integrand. A range that is wider than the
standard deviation is the difference of two tails, each through its own saddle point.
"""

import cmath
import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from exactdraw.backend import Array, Backend
from exactdraw.sums.families import Family, NegativeBinomial, mapped, tail_length, with_new_axis
from exactdraw.sums.law import Rows
from exactdraw.sums.special import is_double
from exactdraw.sums.tilting import Tilt, tilt_by


class _Path(NamedTuple):
    """A ray from the saddle point."""

    angle: float
    reach: float
    """Where the integrand has died, in units of 1 / `_spread`."""
    single_nodes: int
    double_nodes: int


_UPRIGHT = _Path(math.pi / 2, reach=12, single_nodes=24, double_nodes=40)
# A negative binomial's G falls only as a power, so the path leans to where exp(-u s) falls.
_LEANING = _Path(3 * math.pi / 8, reach=90, single_nodes=48, double_nodes=96)


class Integral(NamedTuple):
    """The tilted mass within the bounds, `total`, and the parts from which it was added up."""

    total: Array
    families: Family
    """Of shape (paths, ..., m): the counts as tilted for each path."""
    nodes: Array
    """Of shape (paths, ..., nodes)."""
    terms: Array
    """The weighted integrand at the nodes."""
    whole: Array
    """What is added for the whole of the law, where the paths take tails away from it."""


def node_count(be: Backend, family: Family) -> int:
    path = _path(family)
    return path.double_nodes if is_double(be, family[0]) else path.single_nodes


def integrate(be: Backend, rows: Rows, tilt: Tilt, exact: bool) -> Integral:
    """The sum over the bounds of the tilted P(S = s) times what undoes the tilt at s."""
    xp = be.xp
    if exact and not isinstance(tilt.family, NegativeBinomial):
        family = mapped(tilt.family, lambda x: x[None])
        nodes, weights = _rule(be, family)
        terms = weights * xp.exp(_log_integrand(be, family, nodes, tilt.anchor))
        return Integral(_add_up(be, terms), family, nodes, terms, xp.zeros_like(tilt.shift))

    paths = _saddle_points(be, rows, tilt, exact)
    family = paths.tilt.family
    nodes, weights = _rule(be, family)
    log_scale = paths.tilt.log_scale(be, tilt.family)
    log_weight = -tilt.shift * (paths.tilt.anchor - tilt.anchor)
    scale = paths.sign * xp.exp(xp.where(paths.sign != 0, log_scale + log_weight, -math.inf))
    weights = (
        weights * be.asarray(scale, weights)[..., None] * _series(be, paths, tilt.shift, nodes)
    )
    log_integrand = _log_integrand(be, family, nodes, paths.tilt.anchor)
    terms = weights * xp.exp(log_integrand)

    def of_whole_law(times: Array) -> Array:
        times = xp.sum(times, axis=0)
        return times * xp.exp(xp.where(times != 0, -tilt.log_scale(be, rows.family), 0))

    whole = of_whole_law(paths.wholes)
    if not (isinstance(family, NegativeBinomial) and isinstance(rows.family, NegativeBinomial)):
        return Integral(_add_up(be, terms) + whole, family, nodes, terms, whole)

    # With small concentrations nearly all the mass is at 0, and G is nearly constant. Taking a
    # point mass at 0 away leaves every upper tail as it is, and leaves nothing to cancel.
    lower_tail = (paths.wholes != 0) & (paths.sign != 0)
    log_point_mass = xp.sum(family.log_zero() - rows.family.log_zero(), axis=-1)
    log_point_mass = xp.where(lower_tail, log_point_mass, 0)
    spiked = (xp.sum(family.log_zero(), axis=-1) > -1) & (paths.start >= 1)
    spiked = spiked & (xp.abs(log_point_mass) < 1)
    cumulant = xp.where(spiked[..., None], _cumulant(be, family, nodes), 0)
    point_mass = be.asarray(xp.expm1(xp.where(spiked, log_point_mass, 0)), cumulant)
    rest = xp.expm1(cumulant) - point_mass[..., None]
    rest = weights * rest * xp.exp(-nodes * paths.tilt.anchor[..., None])
    total = _add_up(be, xp.where(spiked[..., None], rest, terms))
    total = total + of_whole_law(xp.where(spiked & lower_tail, 0, paths.wholes))
    return Integral(total, family, nodes, terms, whole)


def means(be: Backend, rows: Rows, integral: Integral) -> Array:
    """The mean of each count, given the bounds."""
    xp = be.xp
    tilted_means = with_new_axis(integral.families).tilted_mean(be, integral.nodes[..., None, :])
    moment = _add_up(be, integral.terms[..., None, :] * tilted_means)
    has_whole = (integral.whole != 0)[..., None]
    untilted = mapped(rows.family, lambda x: xp.where(has_whole, x, 1)).mean()
    return (moment + integral.whole[..., None] * untilted) / integral.total[..., None]


class _Paths(NamedTuple):
    """One path for each row along the first axis. It adds up `length` sums from its anchor on."""

    tilt: Tilt
    """From the counts as tilted to the bounds on to the path's saddle point."""
    start: Array
    """The least sum of the range or the upper tail that the path stands for."""
    length: Array
    sign: Array
    wholes: Array
    """An upper tail below the mean is found as the whole law less a lower tail."""


def _saddle_points(be: Backend, rows: Rows, tilt: Tilt, exact: bool) -> _Paths:
    """The paths for P(S >= low) - P(S >= high + 1), or the one path for a narrow range."""
    xp = be.xp
    constant = mapped(tilt.family, be.stop_gradient)
    least, greatest = (xp.sum(x, axis=-1) for x in constant.extremes(be))
    given = rows.low[None] if exact else xp.stack([rows.low, rows.high + 1])
    is_first = be.asarray([True, False][: len(given)], given, xp.bool)
    is_first = xp.reshape(is_first, (-1, *(1,) * rows.low.ndim))
    # Tails that are empty need no path, unless a certain count could reach them in two steps.
    all_of_it = (given <= 0) | (given < least - 1)
    none_of_it = (given > greatest + 2) | (given > 2.0**31)
    start = xp.where(all_of_it | none_of_it, rows.low, given)

    aim = xp.minimum(xp.maximum(start - 0.5, least + 0.5), greatest - 0.5)
    shift = constant.shift_to(be, aim, xp.broadcast_to(greatest > least, aim.shape))
    spread = _spread(be, constant.tilted(be, shift[..., None]))
    narrow = (rows.high - rows.low <= spread[0] / 2) & (rows.low >= least - 1)
    narrow = narrow & (rows.high <= greatest + 2)

    # The series of a tail has a pole at a total shift of 0, which the path must keep away from.
    total_shift = tilt.shift + shift
    clearance = 1 / spread
    lower_tail = ((total_shift < clearance) | (start <= least)) & (start <= greatest)
    left = xp.minimum(shift, -clearance - tilt.shift)
    right = xp.maximum(shift, clearance - tilt.shift)
    shift = xp.where(narrow, shift, xp.where(lower_tail, left, right))

    top_down = tilt.shift + shift < 0
    anchor = xp.where(top_down, xp.where(narrow, rows.high, start - 1), start)
    ones = xp.ones_like(given)
    side = xp.where(is_first, ones, -ones)
    tail_sign = xp.where(all_of_it | none_of_it, 0, xp.where(lower_tail, -side, side))
    has_whole = ~narrow & ~none_of_it & (all_of_it | lower_tail)
    return _Paths(
        tilt=tilt_by(be, tilt.family, shift, anchor),
        start=start,
        length=xp.where(narrow, rows.high - rows.low + 1, math.inf),
        sign=xp.where(narrow, ones * is_first, tail_sign),
        wholes=xp.where(has_whole, side, 0),
    )


def _series(be: Backend, paths: _Paths, first_shift: Array, nodes: Array) -> Array:
    """The geometric series over each path's sums, which runs the way in which its terms fall."""
    xp = be.xp
    shift = (first_shift + paths.tilt.shift)[..., None]
    log_ratio = xp.where(shift < 0, shift + nodes, -shift - nodes)
    endless = xp.isinf(paths.length)[..., None]
    length = xp.where(endless, 1, paths.length[..., None])
    return xp.where(endless, -1, xp.expm1(length * log_ratio)) / xp.expm1(log_ratio)


def _path(family: Family) -> _Path:
    return _LEANING if isinstance(family, NegativeBinomial) else _UPRIGHT


def _spread(be: Backend, family: Family) -> Array:
    """The scale of the sum: the integrand changes over distances of its inverse."""
    tail = tail_length(be, family)
    return be.xp.sqrt(1 + be.xp.sum(family.variance(), axis=-1) + tail * (1 + tail))


def _rule(be: Backend, family: Family) -> tuple[Array, Array]:
    """Nodes along the ray, closest near the saddle point, and weights that include 1 / (i pi)."""
    xp = be.xp
    path = _path(family)
    spread = _spread(be, mapped(family, be.stop_gradient))[..., None]
    span = xp.asinh(xp.clip(spread * (math.pi / math.sin(path.angle)), None, path.reach))
    points, weights = (be.asarray(x, spread) for x in gauss_legendre(node_count(be, family)))
    direction = cmath.exp(1j * path.angle)
    nodes = xp.sinh(span * points) / spread * direction
    return nodes, weights * span * xp.cosh(span * points) / spread * (direction / (1j * math.pi))


@cache
def gauss_legendre(count: int) -> tuple[Any, Any]:
    """The nodes and weights of the Gauss-Legendre rule on (0, 1), in NumPy."""
    points, weights = np.polynomial.legendre.leggauss(count)
    return (points + 1) / 2, weights / 2


def _cumulant(be: Backend, family: Family, nodes: Array) -> Array:
    """log G(u), with the sum measured from its origin."""
    return be.xp.sum(with_new_axis(family).cumulants(be, nodes[..., None, :]), axis=-2)


def _log_integrand(be: Backend, family: Family, nodes: Array, anchor: Array) -> Array:
    distance = be.xp.sum(family.origin(be), axis=-1) - anchor
    return _cumulant(be, family, nodes) + distance[..., None] * nodes


def _add_up(be: Backend, terms: Array) -> Array:
    return be.xp.sum(be.xp.real(terms), axis=(0, -1))
