"""The members of `TruncatedBernoulli`, for a law with groups or without.

Groups are independent. So each member runs on the buckets of `groups`, in which a group is one
more row of the batch, and the results are put back in the order of the coins or of the groups.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from exactdraw.arrays import (
    arange,
    nan_unless,
)
from exactdraw.backend import Array, Backend, Key, Shape
from exactdraw.counts import density, information, inverse, moments, sampling
from exactdraw.counts.arguments import bounded
from exactdraw.counts.groups import end_to_end, flatten_cells
from exactdraw.counts.inputs import as_numpy, broadcast
from exactdraw.counts.law import Bound, Coins, Law, as_result, bucket_law, constant_rows
from exactdraw.counts.long_table import make_groups
from exactdraw.counts.support import without_missing


def draw(
    be: Backend, key: Key, logits: Array, at_least: Bound, at_most: Bound, groups: Any = None
) -> Array:
    """One draw for each row of `logits`, in their dtype. A row that has no outcome is NaN.

    Args:
        groups: A concrete id for each coin. The bounds then have the groups on their last axis.
    """
    law = bounded(Coins(None, logits, None), at_least, at_most)
    law = replace(law, groups=make_groups(be, groups, law.coins.size))
    return sample(be, key, law, law.batch_shape, logits.dtype)


def log_chance(be: Backend, logits: Array, at_least: Bound, at_most: Bound) -> Array:
    """The log probability that each row of independent coins meets the bounds, or NaN if none."""
    return log_normalizer(be, bounded(Coins(None, logits, None), at_least, at_most))


def sample(be: Backend, key: Key, law: Law, shape: Shape, dtype: Any) -> Array:
    """Vectors of zeros and ones, one for each element of `shape`."""
    if law.groups is None:
        return sampling.sample(be, key, law, shape, dtype)
    tables = [
        sampling.sample(be, own_key, part, (*shape, part.coins.shape[-2]), dtype)
        for own_key, part in _keyed_parts(be, key, law)
    ]
    return _join_coins(be, law, tables)


def sample_straight_through(be: Backend, key: Key, law: Law, shape: Shape) -> Array:
    """Draws as floats, with the derivatives of the mean."""
    if law.groups is None:
        draws = sampling.sample_straight_through(be, key, law, shape)
    else:
        tables = [
            sampling.sample_straight_through(be, own_key, part, (*shape, part.coins.shape[-2]))
            for own_key, part in _keyed_parts(be, key, law)
        ]
        draws = _join_coins(be, law, tables)
    return as_result(be, law, draws, ())


def index_widths(be: Backend, law: Law) -> tuple[int, ...]:
    """The most ones in a draw, and then the most in a row of each bucket, for `sample_indices`."""
    if not law.capped:
        raise ValueError(
            "sample_indices needs an upper bound, which sets the shape of its result. "
            "Give at_most or exactly, or use sample."
        )
    if law.groups is None and isinstance(law.at_most, int):
        return (law.at_most,)
    if not be.is_concrete(law.at_most):
        raise ValueError(
            "sample_indices needs a concrete at_most or exactly, which sets the shape of its "
            "result, but the bound is traced. Close over it or make it static, or use sample."
        )
    if law.groups is None:
        return (min(int(as_numpy(be, law.at_most).max(initial=0)), law.coins.size),)
    most = np.minimum(as_numpy(be, law.at_most), law.groups.sizes)
    parts = [most.sum(-1), *(most[..., bucket.members] for bucket in law.groups.buckets)]
    return tuple(int(part.max(initial=0)) for part in parts)


def sample_indices(be: Backend, key: Key, law: Law, shape: Shape, widths: tuple[int, ...]) -> Array:
    """The ascending positions of the ones, padded with -1 to the first of `index_widths`."""
    xp = be.xp
    size = law.coins.size
    width, *bucket_widths = widths
    if law.groups is None:
        return sampling.sample_indices(be, key, law, shape, width)

    found = []
    valid = []
    parts = zip(law.groups.buckets, _keyed_parts(be, key, law), bucket_widths, strict=True)
    for bucket, (own_key, part), bucket_width in parts:
        rows = len(bucket.members)
        columns = sampling.sample_indices(be, own_key, part, (*shape, rows), bucket_width)
        positions = be.asarray(bucket.positions, columns)
        positions = positions[arange(be, rows, columns)[:, None], xp.clip(columns, 0, None)]
        found.append(flatten_cells(be, xp.where(columns < 0, size, positions)))
        valid.append(constant_rows(be, part).valid)
    positions = xp.sort(end_to_end(be, found), axis=-1)[..., :width]
    all_valid = xp.all(end_to_end(be, valid), axis=-1)
    return xp.where((positions < size) & all_valid[..., None], positions, -1)


def log_prob(be: Backend, law: Law, value: Array) -> Array:
    """log P(value), which is -inf outside the support."""
    return _sum_over_groups(be, law, _log_probs(be, law, value))


def log_prob_by_group(be: Backend, law: Law, value: Array) -> Array:
    """The terms of `log_prob`, with the groups on a last axis. Without groups there is one."""
    terms = _log_probs(be, law, value)
    return terms[..., None] if law.groups is None else terms


def log_normalizer(be: Backend, law: Law) -> Array:
    """The log probability that the independent coins meet the bounds."""
    return _sum_over_groups(be, law, _for_each_group(be, density.log_normalizer, law))


def entropy(be: Backend, law: Law) -> Array:
    """-E[log P(x)]."""
    return _sum_over_groups(be, law, _for_each_group(be, information.entropy, law))


def mean(be: Backend, law: Law) -> Array:
    """The inclusion probabilities."""
    return _for_each_coin(be, moments.mean, law)


def variance(be: Backend, law: Law) -> Array:
    """The variance of each coin."""
    return _for_each_coin(be, moments.variance, law)


def mode(be: Backend, law: Law, dtype: Any) -> Array:
    """A likeliest outcome, in `dtype`."""
    return _for_each_coin(be, lambda be, part: moments.mode(be, part, dtype), law)


def fitted_coins(be: Backend, wanted: Law) -> Coins:
    """Coins whose inclusion probabilities, under the bounds of `wanted`, are its `probs`."""
    if wanted.groups is None:
        logits = inverse.fitted_logits(be, wanted)
    else:
        tables = [inverse.fitted_logits(be, part) for part in _parts(be, wanted)]
        logits = wanted.groups.join_coins(be, tables)
    return Coins(None, logits, wanted.coins.active)


def kl_divergence(be: Backend, p: Law, q: Law) -> Array:
    """E_p[log p - log q], for laws with the same groups, or of which one has no bounds."""
    if p.coins.size != q.coins.size:
        raise ValueError(
            f"A KL divergence needs the same coins on both sides, but p has {p.coins.size} "
            f"and q has {q.coins.size}."
        )
    broadcast({"the batch of p": p.batch_shape, "the batch of q": q.batch_shape})
    if p.groups != q.groups:
        raise NotImplementedError(information.NO_FORMULA)
    if p.groups is None:
        divergence = information.kl_divergence(be, p, q)
    else:
        pairs = zip(_parts(be, p), _parts(be, q), strict=True)
        terms = [information.kl_divergence(be, *pair) for pair in pairs]
        divergence = be.xp.sum(end_to_end(be, terms), axis=-1)
    return as_result(be, p, divergence, ()) if p.dtype == q.dtype else divergence


def with_common_groups(p: Law, q: Law) -> tuple[Law, Law]:
    """The two laws for `kl_divergence`. Coins without bounds are independent in any groups."""

    def regrouped(law: Law, other: Law) -> Law:
        unbounded = isinstance(law.at_least, int) and law.at_least == 0 and not law.capped
        return replace(law, groups=other.groups) if unbounded else law

    p = regrouped(p, q)
    return p, regrouped(q, p)


def _log_probs(be: Backend, law: Law, value: Array) -> Array:
    value = without_missing(be, value, law.coins.active)
    if law.groups is None:
        return density.log_prob(be, law, value)
    columns = []
    for bucket in law.groups.buckets:
        cells = bucket.select_coins(be, value)
        if (filled := bucket.select_mask(be, None, value)) is not None:
            cells = be.xp.where(filled, cells, be.asarray(0, cells))
        columns.append(density.log_prob(be, bucket_law(be, law, bucket), cells))
    return law.groups.join_groups(be, columns)


def _parts(be: Backend, law: Law) -> list[Law]:
    assert law.groups is not None
    return [bucket_law(be, law, bucket) for bucket in law.groups.buckets]


def _keyed_parts(be: Backend, key: Key, law: Law) -> list[tuple[Key, Law]]:
    parts = _parts(be, law)
    return list(zip(be.split(key, len(parts)), parts, strict=True))


def _for_each_group(be: Backend, member: Callable[[Backend, Law], Array], law: Law) -> Array:
    if law.groups is None:
        return member(be, law)
    return law.groups.join_groups(be, [member(be, part) for part in _parts(be, law)])


def _for_each_coin(be: Backend, member: Callable[[Backend, Law], Array], law: Law) -> Array:
    if law.groups is None:
        return member(be, law)
    return _join_coins(be, law, [member(be, part) for part in _parts(be, law)])


def _sum_over_groups(be: Backend, law: Law, terms: Array) -> Array:
    return terms if law.groups is None else be.xp.sum(terms, axis=-1)


def _join_coins(be: Backend, law: Law, tables: list[Array]) -> Array:
    """Results that are never negative, by coin. One blank group blanks its batch element."""
    assert law.groups is not None
    valid = be.xp.all(end_to_end(be, [table[..., 0] >= 0 for table in tables]), axis=-1)
    return nan_unless(be, valid, law.groups.join_coins(be, tables), event_dim=1)
