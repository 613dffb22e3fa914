"""Draws with any number of ones in O(m): the top k of the logits plus logistic noise, corrected.

Let t be the k-th largest score and x the top k. Given t, x has the wanted law times
D(x) = sum over j in x of sigmoid(t - logit_j). D is least on the k largest logits, so accepting
with probability min D / D(x) makes x exact. More than about half the proposals are accepted.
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
    """Boolean draws, passed through `finish` a few at a time."""
    xp, size = be.xp, rows.coins.size
    count_key, key = be.split(key)
    ones = rows.low if exact else sample_count(be, count_key, rows, shape)
    ones = xp.reshape(xp.broadcast_to(xp.where(rows.valid, ones, 0), shape), (-1,))
    row = xp.reshape(row_numbers(be, shape_of(rows.logits)[:-1], shape, ones), (-1,))
    logits = xp.reshape(rows.logits, (-1, size))

    def chunk(key: Key, row: Array, ones: Array) -> Array:
        return finish(_exactly(be, key, logits[row], ones))

    draws = draw_in_chunks(be, key, chunk, (row, ones), _CHUNK_COINS // size)
    return xp.reshape(draws, (*shape, shape_of(draws)[-1]))


def sample_count(be: Backend, key: Key, rows: Rows, shape: Shape) -> Array:
    """Draws of the count, given that it lies within the bounds."""
    xp, tilt = be.xp, find_tilt(be, rows)
    spectrum = spectrum_of(be, tilted(be, rows.coins, tilt))
    counts, pmf = window(be, spectrum, rows.coins.size)
    low, high = rows.feasible_counts(be)
    weights = xp.clip(pmf, 0, None) * count_weights(
        be, rows._replace(low=low, high=high), tilt, counts
    )
    return spectrum.start + categorical(be, key, weights, shape)


def largest(be: Backend, logits: Array, ones: Array) -> tuple[Array, Array]:
    """Flags on the `ones` largest logits, the earlier of equals first, and the least of those."""
    xp = be.xp
    least = xp.where(ones > 0, be.kth_largest(logits, xp.clip(ones, 1, None)), math.inf)
    above, tied = logits > least[..., None], logits == least[..., None]
    place = xp.cumulative_sum(tied, axis=-1, dtype=xp.int32)
    return above | (tied & (place <= (ones - count(be, above))[..., None])), least


def _exactly(be: Backend, key: Key, logits: Array, ones: Array) -> Array:
    xp = be.xp
    top, least = largest(be, logits, ones)
    random = xp.isfinite(least)
    logits = logits - xp.where(random, least, 0)[:, None]

    def propose(attempt: _Attempt) -> _Attempt:
        key, noise_key, accept_key = be.split(attempt.key, 3)
        scores = logits + _logistic(be, noise_key, logits)
        threshold = be.kth_largest(scores, xp.clip(ones, 1, None))[:, None]
        chosen, miss = scores >= threshold, be.sigmoid(threshold - logits)
        u = be.uniform(accept_key, shape_of(ones), logits)
        accepted = u * xp.sum(miss * chosen, axis=-1) <= xp.sum(miss * top, axis=-1)
        # Scores that tie at the threshold choose too many.
        accepted = attempt.pending & accepted & (count(be, chosen) == ones)
        chosen = xp.where(accepted[:, None], chosen, attempt.chosen)
        return _Attempt(key, chosen, attempt.pending & ~accepted)

    start = _Attempt(key, top, random)
    return iterate(
        be, lambda attempt: xp.any(attempt.pending), propose, start, _MAX_PROPOSALS
    ).chosen


def _logistic(be: Backend, key: Key, like: Array) -> Array:
    """Logistic noise. Its tails decide the rare coins, so each is drawn from the fine end."""
    xp, shape = be.xp, shape_of(like)
    key, tail_key = be.split(key)
    u = be.uniform(key, shape, like)
    tail = xp.minimum(u, 1 - u)
    if xp.finfo(like.dtype).bits < 64:
        tail = xp.where(tail < _FINE_TAIL, _FINE_TAIL * be.uniform(tail_key, shape, like), tail)
    return xp.copysign(xp.log(tail / (1 - tail)), u - 0.5)
