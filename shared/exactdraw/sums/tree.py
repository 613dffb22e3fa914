"""The laws of partial sums, on a binary tree whose leaves are the counts.

Going up, a parent's table is the convolution of its children's. Going down, a parent's sum is split
between its children, either in law, which gives the marginals, or at random, which gives a draw.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from exactdraw.arrays import arange, blocks, pad, row_numbers, shape_of
from exactdraw.backend import Array, Backend, Key
from exactdraw.categorical import categorical
from exactdraw.loops import draw_in_chunks
from exactdraw.sums.special import flushed

_LARGEST_EXPONENT = 40.0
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
    return _by_block(be, left, right).total(be, axis=-2)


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
    xp = be.xp
    rows, size, _ = shape_of(levels[0].table.mantissa)
    pairs = [siblings(be, level.table) for level in levels[:-1]]
    by_block = [_by_block(be, *pair).map(lambda x: x.mT) for pair in pairs]

    def draw(key: Key, root: Array) -> Array:
        position = root[:, None, :]
        keys = be.split(key, len(levels))
        for height in reversed(range(len(pairs))):
            offset = levels[height + 1].offset
            total = position if offset is None else position + offset[..., None]
            left = _left_share(be, keys[height], *pairs[height], by_block[height], total)
            position = _interleaved(be, xp.stack([left, total - left], axis=-2))
            position = position[:, : shape_of(levels[height].table.mantissa)[-2]]
        return position

    chunk = max(_DRAWN_AT_ONCE // max(rows * size, 1), 1)
    return xp.permute_dims(draw_in_chunks(be, key, draw, [root], chunk, axis=-1), (0, 2, 1))


def _block_size(table: Table) -> int:
    """About the square root of the width."""
    return 2 ** (table.width.bit_length() // 2)


def _by_block(be: Backend, left: Table, right: Table) -> Table:
    """`joint`, with the left sums added up in blocks of `_block_size`."""
    block = _block_size(left)
    if left.exponent is not None:
        in_blocks = joint(be, left, right).map(lambda x: blocks(be, x.mT, block))
        return in_blocks.total(be).map(lambda x: x.mT)
    # One matrix product does it. An FFT would lose the small masses, which can matter.
    copies = shifted_copies(be, flushed(be, right.mantissa), block)
    parts = _skewed(be, be.matmul(blocks(be, flushed(be, left.mantissa), block), copies), block)
    return Table(parts[..., : left.width + right.width - 1])


def _left_share(
    be: Backend, key: Key, left: Table, right: Table, by_block: Table, total: Array
) -> Array:
    """Draw the left child's share of each `total` (rows, nodes, draws): its block, then within it.

    `by_block` has the shape (rows, nodes, totals, blocks).
    """
    xp = be.xp
    block = _block_size(left)
    shape = shape_of(total)
    node = row_numbers(be, (*shape[:2], 1), shape, total)

    def rows_at(table: Table, index: Array) -> Table:
        *_, length, width = shape_of(table.mantissa)
        flat = xp.reshape(node * length + xp.clip(index, 0, length - 1), (-1,))
        found = table.map(lambda x: xp.take(xp.reshape(x, (-1, width)), flat, axis=0))
        return found.map(lambda x: xp.reshape(x, (*shape, width)))

    def choose(key: Key, masses: Table) -> Array:
        peak = None if masses.exponent is None else masses.peak(be)
        return categorical(be, key, masses.scaled(be, peak), shape)

    block_key, key = be.split(key)
    chosen = choose(block_key, rows_at(by_block, total))
    left_masses = rows_at(left.map(lambda x: blocks(be, x, block)), chosen)
    completions = right.map(lambda x: shifted_copies(be, x, block).mT)
    right_masses = rows_at(completions, total - chosen * block)
    return chosen * block + choose(key, left_masses.times(right_masses))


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
