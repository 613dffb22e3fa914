"""The law of the count of tilted coins: by recursion for a few, by a Fourier sum for any number.

A count with standard deviation s has all its mass in a window of 17.5 s values, and of that
window's frequencies only the first few dozen are not nil. So the work is O(m) for any bounds.
The inversion over all frequencies is that of Hong (2013), On computing the distribution function
for the Poisson binomial distribution.
"""

import math
from typing import NamedTuple

from exactdraw.arrays import arange, blocks, count, pad, pieces_of, shape_of
from exactdraw.backend import Array, Backend
from exactdraw.counts.law import Rows
from exactdraw.counts.tilt import Tilt, Tilted, sides

_NODES = 36
_WINDOW_IN_SDS = 17.5
_BLOCK = 16
FIXED_PERIOD_COINS = 128
"""Up to this many coins, all rows use the widest window and so share their tables."""


class Spectrum(NamedTuple):
    """The characteristic function of the count less `origin`, at 2 pi `nodes` / `period`."""

    values: Array
    """Scaled, so that the real part of their Fourier sum is a probability."""
    nodes: Array
    period: Array
    """Odd, so that no node falls on pi, where the factor of a fair coin vanishes."""
    origin: Array
    start: Array
    """The first of the `period` counts that hold all the mass."""


def count_pmf(be: Backend, on: Array, off: Array) -> Array:
    """P(count = 0, ..., m) along a new first axis, adding one coin at a time."""
    xp = be.xp
    on = xp.moveaxis(on, -1, 0)
    off = xp.moveaxis(off, -1, 0)

    def add(pmf: Array, coin: tuple[Array, Array]) -> tuple[Array, None]:
        # The top count is out of reach until the last coin, so only zeros wrap around.
        coin_on, coin_off = coin
        return xp.roll(pmf * coin_on, 1, axis=0) + pmf * coin_off, None

    no_coins = xp.concat([xp.ones_like(on[:1]), xp.zeros_like(on)])
    return be.scan(add, no_coins, (on, off))[0]


def spectrum_of(be: Backend, coins: Tilted) -> Spectrum:
    """The characteristic function of the count, on a window that holds all its mass."""
    xp = be.xp
    size = shape_of(coins.rare)[-1]
    rare = be.stop_gradient(coins.rare)
    origin = count(be, coins.likely)
    if size <= FIXED_PERIOD_COINS:
        period = be.asarray(widest_window(size), origin)
        frequencies = widest_window(size) // 2 + 1
    else:
        deviation = xp.sqrt(xp.sum(rare * (1 - rare), axis=-1))
        half = xp.astype(xp.ceil(deviation * (_WINDOW_IN_SDS / 2)), origin.dtype)
        period = 2 * xp.clip(half, _NODES - 1, widest_window(size) // 2) + 1
        frequencies = _NODES

    drift = xp.round(xp.sum(xp.where(coins.likely, -rare, rare), axis=-1))
    centre = origin + xp.astype(drift, origin.dtype)
    start = xp.clip(xp.minimum(centre - period // 2, size + 1 - period), 0, None)
    nodes = arange(be, frequencies, rare)
    # Until its values are known, the spectrum holds an array that only lends its dtype.
    frame = Spectrum(rare, nodes, period, origin, start)
    # Each frequency but 0 stands for its negative too.
    scale = xp.astype(1 + (nodes > 0), rare.dtype) / period[..., None]
    return frame._replace(values=scale * _characteristic(be, coins, frame))


def widest_window(size: int) -> int:
    """The period that suffices for any `size` coins."""
    half = max(_NODES - 1, math.ceil(_WINDOW_IN_SDS * math.sqrt(size) / 4))
    return 2 * min(half, (size + 1) // 2) + 1


def turn(be: Backend, spectrum: Spectrum, steps: Array) -> Array:
    """exp(i w steps) - 1, with the frequencies w on a new last axis and `steps` of shape (..., n).

    Whole turns are removed in integers, and the result is accurate however small it is.
    """
    xp = be.xp
    period = spectrum.period[..., None, None]
    phase = (steps[..., None] % period * spectrum.nodes + period // 2) % period - period // 2
    real = xp.real(spectrum.values[..., :0]).dtype
    half_angle = xp.astype(phase, real) * math.pi / period
    return 1j * xp.sin(2 * half_angle) - 2 * xp.sin(half_angle) ** 2


def _characteristic(be: Backend, coins: Tilted, frame: Spectrum) -> Array:
    """The product of the coins' factors.

    Factors are taken about their likeliest outcome and held as their distance from 1. Otherwise
    the rounding of many alike factors near the unit circle would pile up.
    """
    size = shape_of(coins.rare)[-1]
    table = turn(be, frame, arange(be, min(_BLOCK, size) + 1, coins.rare))
    if size <= be.chunks.coins:
        return 1 + _departure(be, table, coins.likely, coins.rare)

    def multiply(total: Array, piece: tuple[Array, Array]) -> tuple[Array, None]:
        return _product_less_one(total, _departure(be, table, *piece)), None

    pieces = tuple(pieces_of(be, x, be.chunks.coins) for x in (coins.likely, coins.rare))
    return 1 + be.scan(be.recomputed(multiply), be.xp.zeros_like(table[..., 0, :]), pieces)[0]


def _departure(be: Backend, table: Array, likely: Array, rare: Array) -> Array:
    """The product less 1, by the recursion within blocks and by halving between them.

    `table` is the `turn` of each count from 0 to the length of a block.
    """
    xp = be.xp
    block = shape_of(table)[-2] - 1
    likely = blocks(be, likely, block)
    rare = blocks(be, rare, block)
    pmf = xp.moveaxis(count_pmf(be, *sides(be, likely, rare, 1 - rare)), 0, -1)
    usual = xp.astype(arange(be, block + 1, rare) == count(be, likely)[..., None], rare.dtype)
    unusual = pmf * (1 - usual)
    change = unusual - usual * xp.sum(unusual, axis=-1, keepdims=True)
    terms = _times(be, change, table) * (1 + _times(be, usual, xp.conj(table)))
    while (length := shape_of(terms)[-2]) > 1:
        shape = (*shape_of(terms)[:-2], 2, (length + 1) // 2, shape_of(terms)[-1])
        left, right = xp.unstack(xp.reshape(pad(be, terms, 2, axis=-2), shape), axis=-3)
        terms = _product_less_one(left, right)
    return terms[..., 0, :]


def _product_less_one(a: Array, b: Array) -> Array:
    """(1 + a) (1 + b) - 1, which keeps the accuracy of small a and b."""
    return a + b + a * b


def _times(be: Backend, real: Array, table: Array) -> Array:
    return be.matmul(be.xp.astype(real, table.dtype), table)


def bounded_terms(be: Backend, spectrum: Spectrum, rows: Rows, tilt: Tilt) -> Array:
    """Fourier terms whose real parts add up to the sum of P(count) times `count_weights`."""
    xp = be.xp
    low = xp.maximum(rows.low, spectrum.start)
    high = xp.minimum(rows.high, spectrum.start + spectrum.period - 1)
    # The weights fall from 1 at one end, so each term is a geometric series (z^n - 1) / (z - 1).
    falling = tilt.shift >= 0
    end = xp.where(falling, low, high)
    direction = xp.where(falling, -1, 1)
    exponents = xp.stack([high - low + 1, xp.ones_like(low)], axis=-1)
    rate = xp.abs(tilt.shift) + xp.finfo(tilt.shift.dtype).eps ** 2
    decay = xp.expm1(-rate[..., None] * exponents)[..., None]
    powers = _product_less_one(decay, turn(be, spectrum, direction[..., None] * exponents))
    phase = 1 + turn(be, spectrum, (spectrum.origin - end)[..., None])[..., 0, :]
    return spectrum.values * (phase * powers[..., 0, :] / powers[..., 1, :])


def window(be: Backend, spectrum: Spectrum, size: int) -> tuple[Array, Array]:
    """The counts that hold all the mass of `size` coins, and their probabilities.

    Each is within rounding error of the truth, so the tiniest may be negative.
    """
    xp = be.xp
    steps = arange(be, widest_window(size), spectrum.start)
    phase = 1 + turn(be, spectrum, (spectrum.origin - spectrum.start)[..., None])[..., 0, :]
    pmf = be.matmul(1 + turn(be, spectrum, -steps), (spectrum.values * phase)[..., None])
    inside = steps < spectrum.period[..., None]
    return spectrum.start[..., None] + steps, xp.where(inside, xp.real(pmf[..., 0]), 0)
