"""Inclusion probabilities and the other summaries of a count-truncated law."""

import math
from typing import Any, NamedTuple

from exactdraw.arrays import arange, count, nan_unless, shape_of, snap
from exactdraw.backend import Array, Backend
from exactdraw.counts.arguments import check_entries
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
    """Scaled so that their real parts add up to 1."""
    mass: Array


def solve(be: Backend, law: Law) -> Solved:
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
    xp, (on, off) = be.xp, solved.coins.on_and_off(be)
    ahead, level, behind = _divided_sums(be, solved)
    can_be_on, can_be_off = possible_sides(be, solved.rows)
    on, off = on * (off * ahead + on * level), off * (off * level + on * behind)
    on = snap(be, on, xp.where(can_be_on & (on > 0), on, 0))
    off = snap(be, off, xp.where(can_be_off & (off > 0), off, 0))
    valid = solved.rows.valid
    return nan_unless(be, valid, on / (on + off), 1), nan_unless(be, valid, off / (on + off), 1)


def possible_sides(be: Backend, rows: Rows) -> tuple[Array, Array]:
    """Whether some outcome has the coin on, and whether some outcome has it off."""
    sure, never = rows.logits == math.inf, rows.logits == -math.inf
    room, slack = (rows.high > rows.sure)[..., None], (rows.low < rows.possible)[..., None]
    return sure | (room & ~never), never | (slack & ~sure)


def count_window(be: Backend, solved: Solved) -> tuple[Array, Array]:
    """The counts that hold all the mass within the bounds, and their probabilities."""
    counts, pmf = window(be, solved.spectrum, solved.rows.coins.size)
    pmf = pmf * count_weights(be, solved.rows, solved.tilt, counts)
    return counts, pmf / be.xp.sum(pmf, axis=-1, keepdims=True)


def excess_moments(be: Backend, solved: Solved) -> tuple[Array, Array]:
    """The mean of (count - anchor), and the variance of the count."""
    xp, (counts, pmf) = be.xp, count_window(be, solved)
    excess = counts - solved.tilt.anchor[..., None]
    mean = xp.sum(pmf * excess, axis=-1)
    return mean, xp.sum(pmf * (excess - mean[..., None]) ** 2, axis=-1)


def mean(be: Backend, law: Law) -> Array:
    if not law.non_zero:
        return over_rows(be, _marginals, law)[0]
    rows = settle(be, law)
    _, coins, mass = tilted_mass(be, law, rows)
    ratio = coins.on_and_off(be)[0] / mass[..., None]
    return nan_unless(be, rows.valid, snap(be, ratio, be.xp.clip(ratio, 0, 1)), 1)


def variance(be: Backend, law: Law) -> Array:
    on, off = over_rows(be, _marginals, law)
    return on * off


def mode(be: Backend, law: Law, dtype: Any) -> Array:
    """The coins that are likelier on than off, or as many of the likeliest as the bounds ask."""
    xp, rows = be.xp, settle(be, law)
    ones = xp.minimum(xp.maximum(count(be, rows.logits > 0), rows.low), rows.high)
    logits = xp.broadcast_to(rows.logits, (*shape_of(ones), law.coins.size))
    return nan_unless(be, rows.valid, xp.astype(largest(be, logits, ones)[0], dtype), 1)


def pairwise_mean(be: Backend, law: Law) -> Array:
    """E[s_i s_j], which is a matrix of low rank off its diagonal."""
    xp, solved = be.xp, solve(be, law)
    on, off = solved.coins.on_and_off(be)
    rotation = _rotation(be, solved.spectrum)
    share = on[..., None] * (off[..., None] * rotation[..., None, :] + on[..., None])
    share = share / _factor_size(be, solved.coins.rare, rotation).mT
    left = share * solved.terms[..., None, :]
    left = xp.concat([xp.real(left), -xp.imag(left)], axis=-1)
    pairs = left @ xp.concat([xp.real(share), xp.imag(share)], axis=-1).mT
    single, rows = marginals(be, solved)[0], solved.rows
    ceiling = xp.minimum(single[..., None], single[..., None, :])
    # With room for one uncertain coin only, no two of them are ever on together.
    doubtful = (rows.logits < math.inf) & (rows.high - rows.sure < 2)[..., None]
    never = (pairs < 0) | (doubtful[..., None] & doubtful[..., None, :])
    pairs = snap(be, pairs, xp.minimum(xp.where(never, 0, pairs), ceiling))
    index = arange(be, law.coins.size, pairs)
    return xp.where(index[:, None] == index, single[..., None], pairs)


def check_pairwise(shape: tuple[int, ...]) -> None:
    remedy = "Use fewer rows at a time, or estimate the pairs that you need from draws."
    check_entries("pairwise_mean()", (*shape, shape[-1]), remedy)


def _marginals(be: Backend, law: Law) -> tuple[Array, Array]:
    return marginals(be, solve(be, law))


def _rotation(be: Backend, spectrum: Spectrum) -> Array:
    """exp(i w) at each frequency."""
    return 1 + turn(be, spectrum, spectrum.nodes[1:2])[..., 0, :]


def _divided_sums(be: Backend, solved: Solved) -> tuple[Array, ...]:
    """The Fourier sums for counts 1, 0 and -1 away, over each coin's `_factor_size`."""
    xp, terms, rare, size = be.xp, solved.terms, solved.coins.rare, solved.rows.coins.size
    rotation = _rotation(be, solved.spectrum)
    moved = xp.real(xp.stack([terms * rotation, terms, terms * xp.conj(rotation)], axis=-2))

    def divide(rare: Array) -> Array:
        return moved @ _factor_size(be, rare, rotation) ** -1

    if size > be.chunks.coins:
        divide = be.recomputed(divide)
    return xp.unstack(in_chunks(be, divide, [rare], be.chunks.coins, axis=-1), axis=-2)


def _factor_size(be: Backend, rare: Array, rotation: Array) -> Array:
    """|off + on exp(i w)|^2, with frequencies and coins on the last two axes."""
    gap = be.xp.abs(1 + rotation[..., None]) ** 2
    rare = rare[..., None, :]
    return (1 - 2 * rare) ** 2 + rare * (1 - rare) * gap
