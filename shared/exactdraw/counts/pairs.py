"""Joint inclusion probabilities, among all the coins or a few of them.

Dividing two coins' factors out of the characteristic function gives the chance that both are on.
Each Fourier term then splits into one factor for each coin, so the matrix is a product of two thin
ones, and n coins out of m cost O(m + n^2).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from exactdraw.arrays import (
    arange,
    broadcast_shapes,
    index_dtype,
    nan_unless,
    row_numbers,
    shape_of,
    snap,
)
from exactdraw.backend import Array, Backend, Shape
from exactdraw.counts.arguments import whole
from exactdraw.counts.groups import end_to_end
from exactdraw.counts.inputs import as_numpy, broadcast, check_entries, first, to_array
from exactdraw.counts.law import Law, bucket_law
from exactdraw.counts.moments import marginals, solve, squared_modulus, unit_rotation


class _Chosen(NamedTuple):
    """What the joint probabilities need to know about each of n coins."""

    left: Array
    right: Array
    """Of shape `(..., n, terms)`, like `left`. Their product is right for two coins of a group."""
    mean: Array
    sure: Array
    alone: Array
    """Whether the bounds leave room for only one of the group's uncertain coins."""


def checked_indices(be: Backend, law: Law, indices: Any, batch_shape: Shape) -> Array:
    """The argument of `pairwise_mean` as integers of shape `(..., n)`. None means all coins."""
    size = law.coins.size
    if indices is None:
        indices = arange(be, size, law.coins.given)
    else:
        indices = to_array(be, indices, "indices")
        _check_indices(be, indices, size)
    *batch, length = shape_of(indices)
    shapes = {"a batch of indices": tuple(batch), "the distribution's batch": tuple(batch_shape)}
    remedy = "Pass the indices of the coins that you need, such as those of a sample."
    check_entries("pairwise_mean", (*broadcast(shapes), length, length), remedy)
    return be.asarray(indices, law.coins.given, indices.dtype)


def pairwise_mean(be: Backend, law: Law, indices: Array) -> Array:
    """E[x_i x_j] for i and j among `indices`, of shape `(..., n, n)`.

    The padding -1 stands for a coin that is never on. A batch element with any other index out of
    range is NaN.
    """
    xp = be.xp
    size = law.coins.size
    padding = indices == -1
    indices = xp.astype(whole(be, indices, size, indices), index_dtype(be))
    valid = xp.all(padding | ((indices >= 0) & (indices < size)), axis=-1)
    coins = xp.clip(indices, 0, size - 1)

    if law.groups is None:
        chosen, has_outcome = _choose(be, law, coins, has_rows=False)
    else:
        chosen, has_outcome = _choose_in_groups(be, law, coins)
    left, right = (xp.where(padding[..., None], 0, x) for x in (chosen.left, chosen.right))
    mean = nan_unless(be, valid & has_outcome, xp.where(padding, 0, chosen.mean), event_dim=1)
    first_mean, second_mean = _outer(mean)

    joint = be.matmul(left, right.mT)
    rounded = xp.where(xp.logical_and(*_outer(chosen.alone)), 0, xp.clip(joint, 0, None))
    rounded = xp.minimum(rounded, xp.minimum(first_mean, second_mean))
    # Variance estimates subtract this product, and take-all units carry the largest values.
    rounded = xp.where(xp.logical_or(*_outer(chosen.sure)), first_mean * second_mean, rounded)
    joint = snap(be, joint, rounded)

    if law.groups is not None:
        ids = be.asarray(law.groups.ids, coins)[coins]
        joint = xp.where(xp.equal(*_outer(ids)), joint, first_mean * second_mean)
    return xp.where(xp.equal(*_outer(indices)), first_mean, joint)


def _choose_in_groups(be: Backend, law: Law, indices: Array) -> tuple[_Chosen, Array]:
    """`_choose` from each bucket, which then has terms of its own that are 0 for other coins."""
    assert law.groups is not None
    xp = be.xp
    cells = be.asarray(law.groups.cell_of_coin, indices)[indices]
    parts = []
    valid = []
    for bucket in law.groups.buckets:
        size = math.prod(bucket.positions.shape)
        part, has_outcome = _choose(
            be, bucket_law(be, law, bucket), xp.clip(cells, 0, size - 1), has_rows=True
        )
        parts.append((part, (cells >= 0) & (cells < size)))
        valid.append(has_outcome)
        cells = cells - size

    left = end_to_end(be, [xp.where(inside[..., None], part.left, 0) for part, inside in parts])
    right = end_to_end(be, [part.right for part, _ in parts])
    chosen = parts[0][0]
    for part, inside in parts[1:]:
        chosen = chosen._replace(
            mean=xp.where(inside, part.mean, chosen.mean),
            sure=xp.where(inside, part.sure, chosen.sure),
            alone=xp.where(inside, part.alone, chosen.alone),
        )
    return chosen._replace(left=left, right=right), xp.all(end_to_end(be, valid), axis=-1)


def _choose(be: Backend, law: Law, cells: Array, *, has_rows: bool) -> tuple[_Chosen, Array]:
    """The coins at `cells`, and which rows of the law have an outcome.

    If the law `has_rows`, its last batch axis holds groups, and `cells` run through them all.
    """
    xp = be.xp
    width = law.coins.size
    solved = solve(be, law)
    rows = solved.rows
    law_shape = shape_of(rows.valid)
    batch = law_shape[:-1] if has_rows else law_shape
    shape = (*broadcast_shapes(batch, shape_of(cells)[:-1]), shape_of(cells)[-1])
    cells_in_batch = width * (law_shape[-1] if has_rows else 1)
    cells = row_numbers(be, (*batch, 1), shape, cells) * cells_in_batch + cells

    def of_coins(x: Array) -> Array:
        return xp.reshape(xp.broadcast_to(x, (*law_shape, width)), (-1,))[cells]

    def of_rows(x: Array) -> Array:
        terms = shape_of(x)[-1]
        return xp.reshape(xp.broadcast_to(x, (*law_shape, terms)), (-1, terms))[cells // width]

    on, off = (of_coins(side)[..., None] for side in solved.coins.on_and_off(be))
    rotation = of_rows(unit_rotation(be, solved.spectrum))
    rare = of_coins(solved.coins.rare)[..., None]
    share = on * (off * rotation + on) / squared_modulus(be, rare, rotation)
    weighted = share * of_rows(solved.terms)
    chosen = _Chosen(
        left=xp.concat([xp.real(weighted), -xp.imag(weighted)], axis=-1),
        right=xp.concat([xp.real(share), xp.imag(share)], axis=-1),
        mean=of_coins(marginals(be, solved)[0]),
        sure=of_coins(rows.logits) == math.inf,
        alone=of_coins((rows.high - rows.sure < 2)[..., None]),
    )
    return chosen, rows.valid


def _outer(x: Array) -> tuple[Array, Array]:
    """A vector as a column and as a row."""
    return x[..., :, None], x[..., None, :]


def _check_indices(be: Backend, indices: Array, size: int) -> None:
    if indices.ndim == 0 or indices.dtype == be.xp.bool:
        raise ValueError(
            "indices must hold the positions of coins along its last axis, as sample_indices "
            f"gives them, but has shape {shape_of(indices)} and dtype {indices.dtype}."
        )
    if be.is_concrete(indices):
        values = as_numpy(be, indices)
        if (bad := ~((values >= -1) & (values < size) & (values == np.floor(values)))).any():
            raise ValueError(
                f"indices must be whole numbers from 0 to {size - 1}, or the padding -1, but "
                f"{first('indices', values, bad)}."
            )
