"""The members of a single count given its bounds, for a law whose rows have length 1.

Each is a sum of positive terms over the window in which the mass matters, so nothing cancels in a
far tail. Results have the law's batch shape, with NaN, or -1 in a draw, where it is not valid.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from exactdraw.arrays import arange, nan_unless, safe_log, shape_of
from exactdraw.backend import Array, Backend, Key, Shape
from exactdraw.categorical import categorical
from exactdraw.loops import iterate
from exactdraw.sums import summation, support, truncated_sum
from exactdraw.sums.families import Binomial, Family, lost_derivatives, mapped
from exactdraw.sums.law import SHORT, Law, Rows, by_rows, draw_by_rows, rows_of
from exactdraw.sums.special import negligible
from exactdraw.sums.tilting import Tilt, tilt_by, tilt_to_bounds

_RAREST = -50.0
"""Below this natural parameter a count that is not 0 is 1, to the last digit."""
_CELLS = 16
"""The steps of a draw's envelope on each side of the mode."""
_MOST_TRIALS = 200
"""More than a quarter of the trials are accepted."""


class _Window(NamedTuple):
    """The values that matter, as distances from the mode. The arrays have the shape (rows, 1)."""

    tilt: Tilt
    mode: Array
    first: Array
    last: Array

    def log_mass(self, be: Backend, distance: Array) -> Array:
        """The tilted, reweighted log probability at `distance` (rows, n) from the mode."""
        excess = (self.mode - self.tilt.anchor[..., None]) + distance
        return self.tilt.family.log_pmf(be, self.mode + distance) + self.tilt.log_weight(excess)


class _Cut(NamedTuple):
    """`Rows` with a value within the bounds for each."""

    family: Family
    low: Array
    high: Array
    top: Array


class _Terms(NamedTuple):
    """The terms of a sum over a window."""

    mode: Array
    distance: Array
    log_mass: Array
    mass: Array
    """With the weights of the summation rule."""

    def average(self, be: Backend, x: Array) -> Array:
        return be.xp.sum(self.mass * x, axis=-1) / be.xp.sum(self.mass, axis=-1)


def log_prob(be: Backend, law: Law, value: Array) -> Array:
    xp = be.xp
    if law.has_scores:
        return truncated_sum.log_prob(be, law, value[..., None])
    value, inside = support.outcome(be, law, value[..., None])
    rows, valid = rows_of(be, law)
    tilt, log_total = _tilted_total(be, rows, law)
    value = xp.where(valid[..., None], value, 0)
    log_mass = tilt.family.log_pmf(be, value) + tilt.log_weight(value - tilt.anchor[..., None])
    return nan_unless(be, valid, xp.where(inside, log_mass[..., 0] - log_total, -math.inf))


def log_normalizer(be: Backend, law: Law) -> Array:
    if law.has_scores:
        return truncated_sum.log_normalizer(be, law)
    rows, valid = rows_of(be, law)
    tilt, log_total = _tilted_total(be, rows, law)
    return nan_unless(be, valid, tilt.log_scale(be, rows.family) + log_total)


def mean(be: Backend, law: Law) -> Array:
    if law.has_scores:
        return truncated_sum.mean(be, law)[..., 0]
    return _summed(be, law, lambda terms: terms.mode[..., 0] + terms.average(be, terms.distance))


def variance(be: Backend, law: Law) -> Array:
    if law.has_scores:
        return truncated_sum.variance(be, law, choices=())[..., 0]

    def of_terms(terms: _Terms) -> Array:
        centre = terms.average(be, terms.distance)
        return terms.average(be, (terms.distance - centre[..., None]) ** 2)

    return _summed(be, law, of_terms)


def entropy(be: Backend, law: Law) -> Array:
    xp = be.xp
    if law.has_scores:
        return truncated_sum.entropy(be, law, choices=())

    def of_terms(terms: _Terms) -> Array:
        log_mass = xp.where(terms.log_mass > -math.inf, terms.log_mass, 0)
        return xp.log(xp.sum(terms.mass, axis=-1)) - terms.average(be, log_mass)

    return _summed(be, law, of_terms)


def cdf(be: Backend, law: Law, value: Array) -> Array:
    """P(count <= value), for any real `value`."""
    xp = be.xp
    value = xp.floor(be.stop_gradient(be.asarray(value, law.like)))
    if law.has_scores:
        probs, valid = truncated_sum.score_marginals(be, law)
        below = arange(be, shape_of(probs)[-1], probs) <= value[..., None]
        result = xp.sum(probs[..., 0, :] * below, axis=-1)
    else:
        rows, valid = rows_of(be, law)
        top = xp.where(value >= rows.low, xp.minimum(value, rows.high), rows.low)
        shape = shape_of(top)
        family = mapped(rows.family, lambda x: xp.broadcast_to(x, (*shape, 1)))
        cut = _Cut(family, xp.broadcast_to(rows.low, shape), xp.broadcast_to(rows.high, shape), top)
        (result,) = by_rows(be, partial(_share_below, be, law.is_short), cut, _points(law))
        result = xp.where(value < rows.low, 0, xp.where(value >= rows.high, 1, result))
    return nan_unless(be, valid & ~xp.isnan(value), xp.where(result > 1, 1, result))


def sample(be: Backend, key: Key, law: Law, *, shape: Shape) -> Array:
    """Draws as 32-bit integers, where `shape` ends in the batch shape."""
    if law.has_scores or math.prod(shape) == 0:
        return truncated_sum.sample(be, key, law, shape=shape, choices=())[..., 0]
    law = replace(law, parameters={k: be.stop_gradient(x) for k, x in law.parameters.items()})
    rows, valid = rows_of(be, law)

    def draw(key: Key, chunk: Rows, draws: int) -> Array:
        window = _window(be, chunk, tilt_to_bounds(be, chunk), law.is_short)
        return _rejection(be, key, window, draws)

    return nan_unless(be, valid, draw_by_rows(be, key, draw, rows, shape, 2 * _CELLS))


def _tilted_total(be: Backend, rows: Rows, law: Law) -> tuple[Tilt, Array]:
    """A tilt, and the log of the tilted, reweighted mass within the bounds."""
    xp = be.xp
    if law.zero_truncated:
        natural = be.stop_gradient(rows.family.natural_parameter()[..., 0])
        shift = xp.where((natural < _RAREST) & (natural > -math.inf), _RAREST - natural, 0)
        tilt = tilt_by(be, rows.family, shift, rows.low)
        return tilt, safe_log(be, -xp.expm1(tilt.family.log_zero()[..., 0]))

    def of_chunk(rows: Rows) -> tuple[Array, ...]:
        tilt = tilt_to_bounds(be, rows)
        total = xp.sum(_terms(be, rows, tilt, law.is_short).mass, axis=-1)
        return safe_log(be, total), tilt.shift, tilt.anchor, *tilt.family

    log_total, shift, anchor, *family = by_rows(be, of_chunk, rows, _points(law))
    return Tilt(type(rows.family)(*family), shift, anchor), log_total


def _summed(be: Backend, law: Law, fn: Callable[[_Terms], Array]) -> Array:
    def of_chunk(rows: Rows) -> tuple[Array]:
        return (fn(_terms(be, rows, tilt_to_bounds(be, rows), law.is_short)),)

    rows, valid = rows_of(be, law)
    return nan_unless(be, valid, by_rows(be, of_chunk, rows, _points(law))[0])


def _share_below(be: Backend, is_short: bool, cut: _Cut) -> tuple[Array]:
    """The share of the mass that is at most `cut.top`, which has a window of its own."""
    rows = Rows(cut.family, cut.low, cut.high)
    tilt = tilt_to_bounds(be, rows)
    whole = _terms(be, rows, tilt, is_short).mass
    part = _terms(be, rows._replace(high=cut.top), tilt, is_short).mass
    return (be.xp.sum(part, axis=-1) / be.xp.sum(whole, axis=-1),)


def _points(law: Law) -> int:
    return SHORT if law.is_short else summation.POINTS


def _window(be: Backend, rows: Rows, tilt: Tilt, is_short: bool) -> _Window:
    """Bisect, in the log of the distance from the mode, for where the mass stops mattering."""
    xp = be.xp
    family = mapped(rows.family, be.stop_gradient)
    low = rows.low[..., None]
    high = rows.high[..., None]
    high = xp.minimum(high, family.size) if isinstance(family, Binomial) else high
    mode = xp.minimum(xp.maximum(family.mode(be), low), high)
    if is_short:
        return _Window(tilt, mode, low - mode, high - mode)
    room = xp.concat([mode - low, high - mode], axis=-1)
    sides = be.asarray([-1, 1], mode)
    constant = tilt._replace(family=mapped(tilt.family, be.stop_gradient))
    window = _Window(constant, mode, low - mode, high - mode)
    floor = window.log_mass(be, xp.zeros_like(mode)) - negligible(be, mode)

    def halve(log_reach: Array, step: Array) -> tuple[Array, None]:
        trial = log_reach - step
        distance = xp.minimum(xp.exp(trial), room)
        # A term counts distance^2 times in the variance, and stands for about distance terms.
        matters = window.log_mass(be, sides * distance) + 3 * trial > floor
        return xp.where(matters & (distance < room), log_reach, trial), None

    widest = 31 * math.log(2)
    steps = be.asarray([widest / 2**k for k in range(1, 8)], mode)
    log_reach, _ = be.scan(halve, xp.zeros_like(room) + widest, steps)
    reach = xp.minimum(xp.ceil(xp.exp(log_reach)), room)
    return _Window(tilt, mode, -reach[..., :1], reach[..., 1:])


def _terms(be: Backend, rows: Rows, tilt: Tilt, is_short: bool) -> _Terms:
    xp = be.xp
    window = _window(be, rows, tilt, is_short)
    if is_short:
        distance, weights = summation.term_by_term(be, window.first, window.last, SHORT)
    else:
        distance, weights = summation.rule(be, window.mode, window.first, window.last)
    log_mass = window.log_mass(be, distance)
    values = window.mode + distance
    undo = xp.exp(window.tilt.log_weight(values - window.tilt.anchor[..., None]))
    mass = xp.exp(log_mass) + undo * lost_derivatives(be, window.tilt.family, values)
    return _Terms(window.mode, distance, log_mass, weights * mass)


def _rejection(be: Backend, key: Key, window: _Window, draws: int) -> Array:
    """Draws (rows, draws) under steps that widen from the mode, each as high as its near end."""
    xp = be.xp
    ranks = xp.astype(arange(be, _CELLS + 1, window.mode), window.mode.dtype)

    def edges(values: Array) -> Array:
        geometric = xp.ceil((values + 1) ** (ranks / _CELLS)) - 1
        geometric = xp.where(ranks == _CELLS, values, geometric)
        return xp.minimum(xp.maximum(geometric, ranks), values)

    above, below = edges(window.last + 1), edges(-window.first)
    near = xp.concat([above[:, :-1], -1 - below[:, :-1]], axis=-1)
    lengths = xp.concat([x[:, 1:] - x[:, :-1] for x in (above, below)], axis=-1)
    log_heights = window.log_mass(be, xp.where(lengths > 0, near, 0))
    areas = lengths * xp.exp(log_heights - log_heights[:, :1])
    shape = (shape_of(near)[0], draws)

    def trial(state: tuple[Key, Array]) -> tuple[Key, Array]:
        key, cell_key, uniform_key = be.split(state[0], 3)
        cell = categorical(be, cell_key, areas[:, None, :], shape)
        place, height = be.uniform(uniform_key, (2, *shape), near)
        length = be.gather(lengths, cell)
        step = xp.minimum(xp.floor(place * length), length - 1)
        distance = be.gather(near, cell) + xp.where(cell < _CELLS, step, -step)
        accepted = xp.log(height) < window.log_mass(be, distance) - be.gather(log_heights, cell)
        value = xp.astype(window.mode, xp.int32) + xp.astype(distance, xp.int32)
        return key, xp.where((state[1] < 0) & accepted, value, state[1])

    blank = xp.broadcast_to(be.asarray(-1, near, xp.int32), shape)
    return iterate(be, lambda state: xp.any(state[1] < 0), trial, (key, blank), _MOST_TRIALS)[1]
