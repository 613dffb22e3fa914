"""Inclusion probabilities and the other summaries of a count-truncated law."""

import math
from typing import NamedTuple

from exactdraw.arrays import count, nan_unless, shape_of, snap
from exactdraw.backend import Array, Backend, DType
from exactdraw.counts.batching import over_rows
from exactdraw.counts.density import tilted_mass
from exactdraw.counts.law import Law, Rows, settle
from exactdraw.counts.pareto import largest
from exactdraw.counts.spectrum import Spectrum, bounded_terms, spectrum_of, turn, window
from exactdraw.counts.tilt import Tilt, Tilted, count_weights, find_tilt, tilted
from exactdraw.loops import in_chunks


class Solved(NamedTuple):
    """A law with its Fourier sum, from which every moment follows."""

    rows: Rows
    tilt: Tilt
    coins: Tilted
    spectrum: Spectrum
    terms: Array
    """The terms of the sum, scaled so that their real parts add up to 1."""
    mass: Array
    """The sum before that scaling."""


def solve(be: Backend, law: Law) -> Solved:
    """Tilt the coins, and sum their characteristic function over the bounds."""
    rows = settle(be, law)
    tilt = find_tilt(be, rows)
    coins = tilted(be, rows.coins, tilt)
    spectrum = spectrum_of(be, coins)
    terms = bounded_terms(be, spectrum, rows, tilt)
    mass = be.xp.sum(be.xp.real(terms), axis=-1)
    return Solved(rows, tilt, coins, spectrum, terms / mass[..., None], mass)


def marginals(be: Backend, solved: Solved) -> tuple[Array, Array]:
    """P(coin is on) and P(coin is off), each accurate even when it is tiny.

    Each comes from dividing the coin's own factor out of the characteristic function.
    """
    xp = be.xp
    free_on, free_off = solved.coins.on_and_off(be)
    ahead, level, behind = _divided_sums(be, solved)
    on = free_on * (free_off * ahead + free_on * level)
    off = free_off * (free_off * level + free_on * behind)

    can_be_on, can_be_off = possible_sides(be, solved.rows)
    on = snap(be, on, xp.where(can_be_on & (on > 0), on, 0))
    off = snap(be, off, xp.where(can_be_off & (off > 0), off, 0))
    total = nan_unless(be, solved.rows.valid, on + off, event_dim=1)
    return on / total, off / total


def possible_sides(be: Backend, rows: Rows) -> tuple[Array, Array]:
    """Whether some outcome has the coin on, and whether some outcome has it off."""
    sure = rows.logits == math.inf
    never = rows.logits == -math.inf
    room_for_more = (rows.high > rows.sure)[..., None]
    room_for_fewer = (rows.low < rows.possible)[..., None]
    return sure | (room_for_more & ~never), never | (room_for_fewer & ~sure)


def count_window(be: Backend, solved: Solved) -> tuple[Array, Array]:
    """The counts that hold all the mass within the bounds, and their probabilities."""
    counts, pmf = window(be, solved.spectrum, solved.rows.coins.size)
    pmf = pmf * count_weights(be, solved.rows, solved.tilt, counts)
    return counts, pmf / be.xp.sum(pmf, axis=-1, keepdims=True)


def excess_moments(be: Backend, solved: Solved) -> tuple[Array, Array]:
    """The mean of (count - anchor), and the variance of the count."""
    xp = be.xp
    counts, pmf = count_window(be, solved)
    excess = counts - solved.tilt.anchor[..., None]
    mean_excess = xp.sum(pmf * excess, axis=-1)
    return mean_excess, xp.sum(pmf * (excess - mean_excess[..., None]) ** 2, axis=-1)


def mean(be: Backend, law: Law) -> Array:
    """The inclusion probabilities, of shape `(..., coins)`."""
    if not law.non_zero:
        return over_rows(be, _marginals, law)[0]
    rows = settle(be, law)
    _, coins, mass = tilted_mass(be, law, rows)
    ratio = coins.on_and_off(be)[0] / mass[..., None]
    return nan_unless(be, rows.valid, snap(be, ratio, be.xp.clip(ratio, 0, 1)), event_dim=1)


def variance(be: Backend, law: Law) -> Array:
    """The variance of each coin, of shape `(..., coins)`."""
    on, off = over_rows(be, _marginals, law)
    return on * off


def mode(be: Backend, law: Law, dtype: DType) -> Array:
    """The coins that are likelier on than off, or as many of the likeliest as the bounds ask."""
    xp = be.xp
    rows = settle(be, law)
    ones = xp.minimum(xp.maximum(count(be, rows.logits > 0), rows.low), rows.high)
    logits = xp.broadcast_to(rows.logits, (*shape_of(ones), law.coins.size))
    flags, _ = largest(be, logits, ones)
    return nan_unless(be, rows.valid, xp.astype(flags, dtype), event_dim=1)


def unit_rotation(be: Backend, spectrum: Spectrum) -> Array:
    """exp(i w), with the frequencies w on the last axis."""
    return 1 + turn(be, spectrum, spectrum.nodes[1:2])[..., 0, :]


def squared_modulus(be: Backend, rare: Array, rotation: Array) -> Array:
    """|off + on exp(i w)|^2 of a coin's factor, from its rarer side and `unit_rotation`."""
    return (1 - 2 * rare) ** 2 + rare * (1 - rare) * be.xp.abs(1 + rotation) ** 2


def _marginals(be: Backend, law: Law) -> tuple[Array, Array]:
    return marginals(be, solve(be, law))


def _divided_sums(be: Backend, solved: Solved) -> tuple[Array, ...]:
    """The Fourier sums for counts 1, 0 and -1 away, over each coin's `squared_modulus`."""
    xp = be.xp
    terms = solved.terms
    rotation = unit_rotation(be, solved.spectrum)
    moved = xp.real(xp.stack([terms * rotation, terms, terms * xp.conj(rotation)], axis=-2))

    def divide(rare: Array) -> Array:
        return be.matmul(moved, squared_modulus(be, rare[..., None, :], rotation[..., None]) ** -1)

    if solved.rows.coins.size > be.chunks.coins:
        divide = be.recomputed(divide)
    sums = in_chunks(be, divide, [solved.coins.rare], be.chunks.coins, axis=-1)
    return xp.unstack(sums, axis=-2)
