"""Small array helpers that the whole core shares."""

import math
from typing import Any

from exactdraw.backend import Array, Backend, DType, Shape


def shape_of(x: Any) -> Shape:
    """The shape of an array or a number as plain ints, which `torch.jit.trace` does not give."""
    return tuple(int(size) for size in getattr(x, "shape", ()))


def broadcast_shapes(*shapes: Shape) -> Shape:
    """As in NumPy, but in plain Python, which `torch.compile` can follow."""
    result = [1] * max(len(shape) for shape in shapes)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size not in (1, result[axis]):
                raise ValueError(f"The shapes {shapes} do not broadcast together.")
    return tuple(result)


def broadcast_with(be: Backend, x: Array, shape: Shape) -> Array:
    """`x` in the broadcast of its own shape and `shape`."""
    return be.xp.broadcast_to(x, broadcast_shapes(shape_of(x), tuple(shape)))


def index_dtype(be: Backend) -> DType:
    """The host's default integer dtype."""
    return be.xp.asarray(0).dtype


def arange(be: Backend, size: int, like: Array) -> Array:
    """0, 1, ... as indices on the device of `like`."""
    indices = be.xp.arange(size)
    return be.asarray(indices, like, indices.dtype)


def count(be: Backend, flags: Array) -> Array:
    """How many flags are set along the last axis."""
    return be.xp.sum(flags, axis=-1, dtype=be.xp.int32)


def pad(be: Backend, x: Array, multiple: int, axis: int = -1) -> Array:
    """`x` with zeros appended until the length of `axis` is a multiple of `multiple`."""
    shape = list(shape_of(x))
    shape[axis] = -shape[axis] % multiple
    if shape[axis] == 0:
        return x
    return be.xp.concat([x, be.xp.broadcast_to(be.asarray(0, x), tuple(shape))], axis=axis)


def blocks(be: Backend, x: Array, size: int) -> Array:
    """The last axis of `x`, padded with zeros and cut into (blocks, size)."""
    *batch, length = shape_of(x)
    return be.xp.reshape(pad(be, x, size), (*batch, -(-length // size), size))


def pieces_of(be: Backend, x: Array, most: int) -> Array:
    """The last axis of `x` in equal pieces of at most `most`, padded, along a new first axis."""
    length = shape_of(x)[-1]
    return be.xp.moveaxis(blocks(be, x, -(-length // -(-length // most))), -2, 0)


def snap(be: Backend, x: Array, value: Array) -> Array:
    """`value`, which is `x` rid of its rounding error, with the derivatives of `x`."""
    return be.stop_gradient(value) + (x - be.stop_gradient(x))


def safe_log(be: Backend, x: Array) -> Array:
    """log x, or -inf, with derivatives that do not overflow where a result leaves it unused."""
    xp = be.xp
    positive = x > 0
    x = xp.where(positive, x, 1)
    constant = be.stop_gradient(x)
    # XLA would rewrite the derivative of log(x / constant) with their product, which underflows.
    return xp.where(positive, xp.log(constant) + xp.log1p((x - constant) / constant), -math.inf)


def nan_unless(be: Backend, valid: Array, x: Array, event_dim: int = 0) -> Array:
    """`x` with NaN, or -1 if it holds integers, in the rows that are not valid."""
    blank = math.nan if be.xp.isdtype(x.dtype, "real floating") else -1
    return be.xp.where(valid[(..., *(None,) * event_dim)], x, blank)


def row_numbers(be: Backend, rows: Shape, shape: Shape, like: Array) -> Array:
    """For each element of `shape`, the flat position in `rows` of the row broadcast to it."""
    return be.xp.broadcast_to(be.xp.reshape(arange(be, math.prod(rows), like), rows), shape)


class ByRow:
    """Regroups draws of some shape as (rows, draws per row), for tables that broadcast to it."""

    def __init__(self, be: Backend, rows: Shape, shape: Shape) -> None:
        rows = (1,) * (len(shape) - len(rows)) + rows
        own = [axis for axis, size in enumerate(rows) if size != 1]
        shared = [axis for axis, size in enumerate(rows) if size == 1]
        self._xp, self._shape, self._order = be.xp, shape, (*own, *shared)
        self.shape = (math.prod(rows), math.prod([shape[axis] for axis in shared]))

    def group(self, x: Array) -> Array:
        x = self._xp.broadcast_to(x, self._shape)
        return self._xp.reshape(self._xp.permute_dims(x, self._order), self.shape)

    def ungroup(self, x: Array) -> Array:
        """The inverse of `group`. Axes after the first two are kept."""
        tail, rank = shape_of(x)[2:], len(self._shape)
        x = self._xp.reshape(x, (*(self._shape[axis] for axis in self._order), *tail))
        restored = [self._order.index(axis) for axis in range(rank)]
        return self._xp.permute_dims(x, (*restored, *range(rank, x.ndim)))
