"""The laws of partial sums, on a binary tree whose leaves are the counts.

Going up, a parent's table is the convolution of its children's. Going down, a parent's sum is split
between its children, either in law, which gives the marginals, or at random, which gives a draw.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from exactdraw.arrays import arange, blocks, pad, shape_of
from exactdraw.backend import Array, Backend, Key
from exactdraw.loops import draw_in_chunks, iterate
from exactdraw.sums.special import flushed

_LARGEST_EXPONENT = 40.0
_BLOCK = 16
"""How many splits a draw looks at in one step."""
_DRAWN_AT_ONCE = 2**15


class Table(NamedTuple):
    """Masses `mantissa * exp(exponent)` of consecutive sums, of shape (..., nodes, width).

    The exponents are whole numbers, and constants, so that no range of sizes costs any accuracy.
    They are None for tilted counts, whose masses are within the range of a float.
    """

    mantissa: Array
    exponent: Any = None

    @property
    def width(self) -> int:
        return shape_of(self.mantissa)[-1]

    def map(self, fn: Callable[[Array], Array]) -> "Table":
        return Table(fn(self.mantissa), None if self.exponent is None else fn(self.exponent))

    def times(self, other: "Table") -> "Table":
        exponent = None if self.exponent is None else self.exponent + other.exponent
        return Table(self.mantissa * other.mantissa, exponent)

    def peak(self, be: Backend, axis: int = -1) -> Array:
        """The largest exponent of a mass that is not 0 along `axis`, which is kept, or else 0."""
        xp = be.xp
        exponent = xp.where(self.mantissa > 0, self.exponent, -math.inf)
        largest = xp.max(exponent, axis=axis, keepdims=True)
        return xp.where(largest > -math.inf, largest, 0)

    def scaled(self, be: Backend, exponent: Array | int | None = 0) -> Array:
        """The masses over exp(`exponent`). Only a mass of 0 may have a much larger exponent."""
        if self.exponent is None:
            return self.mantissa
        gap = be.xp.clip(self.exponent - exponent, None, _LARGEST_EXPONENT)
        return self.mantissa * be.xp.exp(gap)

    def total(self, be: Backend, axis: int = -1) -> "Table":
        """The sum of the masses along `axis`, which is dropped."""
        xp = be.xp
        if self.exponent is None:
            return Table(xp.sum(self.mantissa, axis=axis))
        peak = self.peak(be, axis)
        total = xp.sum(self.scaled(be, peak), axis=axis)
        carry = xp.round(xp.log(xp.where(total > 0, be.stop_gradient(total), 1)))
        return Table(total * xp.exp(-carry), xp.squeeze(peak, axis) + carry)

    def normalized(self, be: Backend) -> "Table":
        """The masses over their sum along the last axis."""
        total = self.total(be).map(lambda x: x[..., None])
        mantissa = self.mantissa / be.xp.where(total.mantissa > 0, total.mantissa, 1)
        if self.exponent is None:
            return Table(mantissa)
        return Table(mantissa, self.exponent - total.exponent)

    def or_zero(self, be: Backend, empty: Array) -> "Table":
        """The table with a sum of 0 for certain in the nodes that are `empty`, and so all zeros."""
        first = arange(be, self.width, self.mantissa) == 0
        return self._replace(mantissa=be.xp.where(empty[..., None] & first, 1, self.mantissa))


class Level(NamedTuple):
    """The nodes at one height of the tree."""

    table: Table
    offset: Array | None = None
    """How far each node's first sum lies above the sum of its children's first sums, if not 0."""


def siblings(be: Backend, table: Table) -> tuple[Table, Table]:
    """The left and the right children. An odd one out gets a sibling that is 0 for certain."""
    nodes = shape_of(table.mantissa)[-2]
    if nodes % 2:
        added = arange(be, nodes + 1, table.mantissa) == nodes
        table = table.map(lambda x: pad(be, x, 2, axis=-2)).or_zero(be, added)
    return table.map(lambda x: x[..., 0::2, :]), table.map(lambda x: x[..., 1::2, :])


def shifted_copies(be: Backend, x: Array, copies: int) -> Array:
    """A new axis -2 whose row j is `x` moved j places up, among zeros."""
    *batch, width = shape_of(x)
    return _skewed(be, be.xp.broadcast_to(x[..., None, :], (*batch, copies, width)), 1)


def joint(be: Backend, left: Table, right: Table) -> Table:
    """The masses of the left sum, on a new axis -2, and of both sums together, on the last."""
    copies = right.map(lambda x: shifted_copies(be, x, left.width))
    return left.map(lambda x: x[..., None]).times(copies)


def convolve(be: Backend, left: Table, right: Table) -> Table:
    """The masses of the sum of two independent sums."""
    if left.exponent is not None:
        return joint(be, left, right).total(be, axis=-2)
    # The same sum of products, as one matrix product over blocks of the left table. An FFT would
    # be no faster at these widths, and would lose the small masses.
    xp = be.xp
    block = 2 ** (left.width.bit_length() // 2)
    copies = shifted_copies(be, flushed(be, right.mantissa), block)
    parts = blocks(be, flushed(be, left.mantissa), block) @ copies
    total = xp.sum(_skewed(be, parts, block), axis=-2)
    return Table(total[..., : left.width + right.width - 1])


def grow(
    be: Backend, leaves: Table, widths: Sequence[int], offsets: Sequence[Array | None]
) -> list[Level]:
    """The levels from the leaves to the root, given the width and offsets of each new one."""
    levels = [Level(leaves)]
    for width, offset in zip(widths, offsets, strict=True):
        table = convolve(be, *siblings(be, levels[-1].table))
        levels.append(Level(_cut(be, table, 0, offset, width), offset))
    return levels


def node_counts(leaves: int) -> list[int]:
    """How many nodes each level has, from the leaves to the root."""
    return [-(-leaves // 2**height) for height in range((leaves - 1).bit_length() + 1)]


def marginals(be: Backend, levels: Sequence[Level], weights: Table) -> Array:
    """The law of each leaf (..., m, width), once the root's sums are reweighted by `weights`."""
    xp = be.xp
    outside = weights
    for parents, children in zip(levels[:0:-1], levels[-2::-1], strict=True):
        # What lies outside a child is what lies outside its parent, and its sibling.
        left, right = siblings(be, children.table)
        others = right.map(lambda x: x[..., None, :]), left.map(lambda x: x[..., None, :])
        others_flipped = _joined(be, *others).map(lambda x: xp.flip(x, axis=-1))
        both = convolve(be, others_flipped, outside.map(lambda x: x[..., None, :]))
        offset = None if parents.offset is None else -parents.offset[..., None]
        both = _cut(be, both, left.width - 1, offset, left.width)
        nodes = shape_of(children.table.mantissa)[-2]
        outside = both.map(lambda x, nodes=nodes: _interleaved(be, x)[..., :nodes, :])  # type: ignore[misc]
    return levels[0].table.times(outside).normalized(be).scaled(be)


def sample(be: Backend, key: Key, levels: Sequence[Level], root: Array) -> Array:
    """Positions (rows, draws, m) in the leaves' tables, given those (rows, draws) in the root's."""
    rows, size, _ = shape_of(levels[0].table.mantissa)
    chunk = max(_DRAWN_AT_ONCE // max(rows * size, 1), 1)
    drawn = draw_in_chunks(be, key, partial(_split, be, levels), [root], chunk, axis=-1)
    return be.xp.permute_dims(drawn, (0, 2, 1))


def _split(be: Backend, levels: Sequence[Level], key: Key, root: Array) -> Array:
    xp = be.xp
    rows, draws = shape_of(root)
    parents = [shape_of(level.table.mantissa)[-2] for level in levels[1:]]
    uniform = be.uniform(key, (rows, sum(parents), draws), levels[0].table.mantissa)
    position = root[:, None, :]
    for height in range(len(levels) - 1, 0, -1):
        level, children = levels[height], levels[height - 1].table
        u = uniform[:, sum(parents[: height - 1]) : sum(parents[:height])]
        mass = level.table.map(lambda x, at=position: be.gather(x, at))  # type: ignore[misc]
        total = position if level.offset is None else position + level.offset[..., None]
        left = _left_share(be, *siblings(be, children), total, mass, u)
        pairs = xp.stack([left, total - left], axis=-2)
        position = _interleaved(be, pairs)[:, : shape_of(children.mantissa)[-2]]
    return position


class _Walk(NamedTuple):
    first: Array
    """The first share of the block that comes next."""
    passed: Array
    target: Array
    share: Array
    """The draw, or the width until it is found."""


def _left_share(
    be: Backend, left: Table, right: Table, total: Array, mass: Table, u: Array
) -> Array:
    """The left child's share of each `total`, whose `mass` is known, by inversion at `u`.

    The shares are walked through in blocks, so the cost follows the draws and not the width.
    """
    xp = be.xp
    rows, nodes, draws = shape_of(total)
    block = min(_BLOCK, left.width)
    left = left.map(lambda x: pad(be, x, block))
    width = left.width
    # A zero at either end stands for every share that the right child cannot complete.
    right = right.map(lambda x: xp.roll(pad(be, x, right.width + 2), 1, axis=-1))
    steps = xp.astype(arange(be, block, total), total.dtype)
    exponent = None if mass.exponent is None else mass.exponent[:, :, None, :]

    def look(walk: _Walk) -> _Walk:
        shares = walk.first + steps
        rest = xp.clip(total[:, :, None, :] + 1 - shares[:, None], 0, right.width - 1)
        flat = xp.reshape(rest, (rows, nodes, block * draws))
        right_mass = right.map(lambda x: xp.reshape(be.gather(x, flat), rest.shape))
        weight = left.map(lambda x: x[..., shares, None]).times(right_mass).scaled(be, exponent)
        passed = walk.passed[:, :, None, :] + xp.cumulative_sum(weight, axis=2)
        reached = (passed >= walk.target[:, :, None, :]) & (weight > 0)
        found = xp.min(xp.where(reached, shares[:, None], width), axis=2)
        # If rounding left the target above all the mass, walk again to that part of what there is.
        again = walk.first + block == width
        return _Walk(
            first=(walk.first + block) % width,
            passed=xp.where(again, 0, passed[:, :, -1]),
            target=xp.where(again, u * passed[:, :, -1], walk.target),
            share=xp.where(walk.share < width, walk.share, found),
        )

    start = _Walk(steps[0], xp.zeros_like(u), u * mass.mantissa, xp.zeros_like(total) + width)
    walk = iterate(be, lambda walk: xp.any(walk.share == width), look, start, 2 * width // block)
    return xp.where(walk.share < width, walk.share, 0)


def _skewed(be: Backend, x: Array, step: int) -> Array:
    """The matrices `x` with row j moved `j * step` places up, among zeros."""
    *batch, rows, width = shape_of(x)
    length = width + (rows - 1) * step
    flat = be.xp.reshape(pad(be, x, length + step), (*batch, rows * (length + step)))
    return be.xp.reshape(flat[..., : rows * length], (*batch, rows, length))


def _cut(be: Backend, table: Table, start: int, offset: Array | None, width: int) -> Table:
    """`width` entries from `start + offset` on, with zeros for those beyond the table."""
    xp = be.xp
    if offset is None:
        return table.map(lambda x: x[..., start : start + width])
    index = start + offset[..., None] + arange(be, width, offset)
    index = xp.broadcast_to(index, (*shape_of(table.mantissa)[:-1], width))
    inside = xp.clip(index, 0, table.width - 1)
    return table.map(lambda x: xp.where(index == inside, be.gather(x, inside), 0))


def _joined(be: Backend, first: Table, second: Table) -> Table:
    """Two tables as one, along the axis -2."""
    pairs = zip(first, second, strict=True)
    return Table(*(be.xp.concat(pair, axis=-2) for pair in pairs if pair[0] is not None))


def _interleaved(be: Backend, pairs: Array) -> Array:
    """The children (..., parents, 2, n) in a row, (..., 2 parents, n)."""
    *batch, parents, _, last = shape_of(pairs)
    return be.xp.reshape(pairs, (*batch, 2 * parents, last))
