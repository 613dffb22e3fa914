"""Draws with any number of ones in O(m): the top k of the logits plus logistic noise, corrected.

That top k is Pareto sampling (Rosén 1997), which Bondesson, Traat and Lundqvist (2006) correct by
rejection. Here, let t be the k-th largest score and x the top k. Given t, x has the wanted law
times D(x) = sum over j in x of sigmoid(t - logit_j). D is least on the k largest logits, so
accepting with probability min D / D(x) makes x exact. More than about half are accepted.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from exactdraw.arrays import count, row_numbers, shape_of
from exactdraw.backend import Array, Backend, Key, Shape
from exactdraw.categorical import categorical
from exactdraw.counts.law import Rows
from exactdraw.counts.spectrum import spectrum_of, window
from exactdraw.counts.tilt import count_weights, find_tilt, tilted
from exactdraw.loops import draw_in_chunks, iterate

_CHUNK_COINS = 2**16
_MAX_PROPOSALS = 100
_FINE_TAIL = 2.0**-12


class _Attempt(NamedTuple):
    key: Key
    chosen: Array
    pending: Array


def sample(
    be: Backend,
    key: Key,
    rows: Rows,
    shape: Shape,
    exact: bool,
    finish: Callable[[Array], Array],
) -> Array:
    """One draw for each element of `shape`.

    Args:
        exact: Whether the two bounds are the same.
        finish: Maps a few boolean draws, of shape `(draws, coins)`, to the form that is returned.
    """
    xp = be.xp
    size = rows.coins.size
    count_key, key = be.split(key)
    ones = rows.low if exact else sample_count(be, count_key, rows, shape)
    ones = xp.reshape(xp.broadcast_to(xp.where(rows.valid, ones, 0), shape), (-1,))
    row = xp.reshape(row_numbers(be, shape_of(rows.logits)[:-1], shape, ones), (-1,))
    logits = xp.reshape(rows.logits, (-1, size))

    def chunk(key: Key, row: Array, ones: Array) -> Array:
        return finish(_sample_exactly(be, key, logits[row], ones))

    draws = draw_in_chunks(be, key, chunk, (row, ones), _CHUNK_COINS // size)
    return xp.reshape(draws, (*shape, shape_of(draws)[-1]))


def sample_count(be: Backend, key: Key, rows: Rows, shape: Shape) -> Array:
    """Draws of the count, given that it lies within the bounds."""
    tilt = find_tilt(be, rows)
    spectrum = spectrum_of(be, tilted(be, rows.coins, tilt))
    counts, pmf = window(be, spectrum, rows.coins.size)
    low, high = rows.feasible_counts(be)
    untilt = count_weights(be, rows._replace(low=low, high=high), tilt, counts)
    return spectrum.start + categorical(be, key, be.xp.clip(pmf, 0, None) * untilt, shape)


def largest(be: Backend, logits: Array, ones: Array) -> tuple[Array, Array]:
    """Flags on the `ones` largest logits, the earlier of equals first, and the least of those."""
    xp = be.xp
    least = xp.where(ones > 0, be.kth_largest(logits, xp.clip(ones, 1, None)), math.inf)
    above = logits > least[..., None]
    tied = logits == least[..., None]
    place_among_tied = xp.cumulative_sum(tied, axis=-1, dtype=xp.int32)
    return above | (tied & (place_among_tied <= (ones - count(be, above))[..., None])), least


def _sample_exactly(be: Backend, key: Key, logits: Array, ones: Array) -> Array:
    """For each row of `logits`, flags on as many coins as `ones` says."""
    xp = be.xp
    top, least = largest(be, logits, ones)
    has_choice = xp.isfinite(least)
    logits = logits - xp.where(has_choice, least, 0)[:, None]

    def propose(attempt: _Attempt) -> _Attempt:
        key, noise_key, accept_key = be.split(attempt.key, 3)
        scores = logits + _logistic(be, noise_key, logits)
        threshold = be.kth_largest(scores, xp.clip(ones, 1, None))[:, None]
        chosen = scores >= threshold
        miss = be.sigmoid(threshold - logits)
        uniform = be.uniform(accept_key, shape_of(ones), logits)
        accepted = uniform * xp.sum(miss * chosen, axis=-1) <= xp.sum(miss * top, axis=-1)
        # Scores that tie at the threshold choose too many.
        accepted = attempt.pending & accepted & (count(be, chosen) == ones)
        chosen = xp.where(accepted[:, None], chosen, attempt.chosen)
        return _Attempt(key, chosen, attempt.pending & ~accepted)

    def unfinished(attempt: _Attempt) -> Array:
        return xp.any(attempt.pending)

    return iterate(be, unfinished, propose, _Attempt(key, top, has_choice), _MAX_PROPOSALS).chosen


def _logistic(be: Backend, key: Key, like: Array) -> Array:
    """Logistic noise. Its tails decide the rare coins, so each is drawn from the fine end."""
    xp = be.xp
    shape = shape_of(like)
    key, tail_key = be.split(key)
    uniform = be.uniform(key, shape, like)
    tail = xp.minimum(uniform, 1 - uniform)
    if xp.finfo(like.dtype).bits < 64:
        tail = xp.where(tail < _FINE_TAIL, _FINE_TAIL * be.uniform(tail_key, shape, like), tail)
    return xp.copysign(xp.log(tail / (1 - tail)), uniform - 0.5)
