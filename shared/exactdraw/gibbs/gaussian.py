"""Normal laws whose precision is block tridiagonal: plates, state-space chains and dense blocks.

Vectors are arranged as a `Layout` arranges elements, with shape (steps, lanes, width). The
factorisation is the Kalman filter in information form (Rue and Held 2005, chapter 2).
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from exactdraw.backend import Array, Backend
from exactdraw.model.model import Model
from exactdraw.model.structure import Layout

# Algebra on matrices up to this wide is written out, which beats a call into LAPACK for each.
_NARROW = 4

_Stretch = tuple[Array, Array, Array]
"""The precision of its first end, that between its ends, and that of its last end."""
_AffineMap = tuple[Array, Array]
"""A matrix and a shift."""


class Precision(NamedTuple):
    diagonal: Array
    """The block of each cell, with shape (steps, lanes, width, width)."""
    lower: Array | None
    """The block between each cell but the first and the one before it, if there are several."""

    def plus(self, other: "Precision", factor: Array | float = 1.0) -> "Precision":
        if self.lower is None or other.lower is None:
            return Precision(self.diagonal + factor * other.diagonal, self.lower)
        return Precision(self.diagonal + factor * other.diagonal, self.lower + factor * other.lower)

    def energy(self, be: Backend, x: Array) -> Array:
        """x'Qx / 2 in each lane."""
        found = be.xp.sum(x * times(be, self.diagonal, x), axis=(0, 2)) / 2
        if self.lower is None:
            return found
        return found + be.xp.sum(x[1:] * times(be, self.lower, x[:-1]), axis=(0, 2))


class Cells:
    """Moves vectors into and out of a layout, and takes derivatives in it."""

    def __init__(self, model: Model, layout: Layout) -> None:
        self._model = model
        self.layout = layout
        cells = layout.cells
        self.size = int(cells.max()) + 1
        step, _, slot = np.indices(cells.shape)
        # Elements of one colour have no neighbour in common, so one product gives their columns.
        colour: Any = step % 3 * layout.width + slot
        self.passes = int(colour.max()) + 1
        self._directions = np.arange(self.passes)[:, None] == colour.reshape(-1)[layout.places]

        def entries(rows: slice, columns: slice) -> np.ndarray:
            index = colour[columns][..., None, :] * self.size + cells[rows][..., None]
            is_real = (cells[rows][..., None] >= 0) & (cells[columns][..., None, :] >= 0)
            return np.where(is_real, index, -1)

        self._diagonal = entries(slice(None), slice(None))
        self._lower = entries(slice(1, None), slice(-1))

    def arrange(self, vector: Array) -> Array:
        """A vector in its cells, with 0 in the empty places."""
        return self._take(vector, self.layout.cells)

    def flatten(self, cells: Array) -> Array:
        """The inverse of `arrange`."""
        return self._take(self._model.be.xp.reshape(cells, (-1,)), self.layout.places)

    def expand(self, fn: Callable[[Array], Array], x: Array) -> tuple[Array, Precision]:
        """The arranged gradient of a scalar `fn` at the vector `x`, and minus its Hessian."""
        model = self._model
        be = model.be
        gradient, pull_back = be.vjp(lambda x: gradient_of(be, fn, x), x)
        directions = model.array(self._directions)
        if self.passes == 1:
            (products,) = pull_back(directions[0])
        else:
            (products,) = be.vmap(pull_back)(directions)
        products = -be.xp.reshape(products, (-1,))
        lower = self._take(products, self._lower) if self.layout.steps > 1 else None
        return self.arrange(gradient), Precision(self._take(products, self._diagonal), lower)

    def factorise(self, precision: Precision) -> "Cholesky":
        """The factor of a precision, in which the empty places count as standard normal."""
        empty = self.layout.cells < 0
        if empty.any():
            identity = self._model.array(empty[..., None] * np.eye(self.layout.width))
            precision = precision._replace(diagonal=precision.diagonal + identity)
        return Cholesky(self._model.be, precision)

    def _take(self, vector: Array, index: np.ndarray) -> Array:
        xp = self._model.be.xp
        if np.array_equal(index.reshape(-1), np.arange(vector.shape[0])):
            return xp.reshape(vector, index.shape)
        taken = vector[self._model.index(np.maximum(index, 0))]
        return taken if index.min() >= 0 else xp.where(self._model.index(index) < 0, 0.0, taken)


class Cholesky:
    """The factor L of a precision Q = L L'. Everything is NaN if Q is not positive definite."""

    def __init__(self, be: Backend, precision: Precision) -> None:
        self._be = be
        self._schur = _schur_complements(be, precision)
        self._inverse = _inverse_root(be, self._schur)
        self._below = None
        if precision.lower is not None:
            self._below = _product(be, precision.lower, self._inverse[:-1].mT)

    @property
    def log_scale(self) -> Array:
        """-log det L in each lane, which is the log of the law's volume."""
        xp = self._be.xp
        width = self._inverse.shape[-1]
        if width > _NARROW:
            return xp.sum(xp.log(xp.linalg.diagonal(self._inverse)), axis=(0, 2))
        return xp.sum(sum(xp.log(self._inverse[..., k, k]) for k in range(width)), axis=0)

    def solve_lower(self, x: Array) -> Array:
        """The inverse of L, times `x`."""
        be = self._be
        own = times(be, self._inverse, x)
        if self._below is None:
            return own
        return _recurrence(be, -_product(be, self._inverse[1:], self._below), own)

    def colour(self, z: Array) -> Array:
        """The inverse of L', times `z`: standard normals become a draw with precision Q."""
        be = self._be
        own = times(be, self._inverse.mT, z)
        if self._below is None:
            return own
        gains = -_product(be, self._inverse[:-1].mT, self._below.mT)
        return be.xp.flip(
            _recurrence(be, be.xp.flip(gains, axis=0), be.xp.flip(own, axis=0)), axis=0
        )

    def whiten(self, x: Array) -> Array:
        """The inverse of `colour`."""
        be = self._be
        own = times(be, self._inverse, times(be, self._schur, x))
        if self._below is None:
            return own
        return own + be.xp.concat([times(be, self._below.mT, x[1:]), be.xp.zeros_like(x[:1])])


def gradient_of(be: Backend, fn: Callable[[Array], Array], x: Array) -> Array:
    """The gradient of a scalar function, in a form that can be differentiated again."""
    value, pull_back = be.vjp(fn, x)
    return pull_back(be.xp.ones_like(value))[0]


def times(be: Backend, matrices: Array, vectors: Array) -> Array:
    """Each matrix times its vector."""
    return _product(be, matrices, vectors[..., None])[..., 0]


def _product(be: Backend, a: Array, b: Array) -> Array:
    width = a.shape[-1]
    if width == 1:
        return a * b
    if width > _NARROW:
        return a @ b
    return reduce(be.xp.add, (a[..., k : k + 1] * b[..., k : k + 1, :] for k in range(width)))


def _inverse_root(be: Backend, matrices: Array) -> Array:
    """The inverse of each lower Cholesky factor, by Gaussian elimination where they are narrow."""
    xp = be.xp
    width = matrices.shape[-1]
    if width == 1:
        return 1 / xp.sqrt(matrices)
    if width > _NARROW:
        return be.inverse_cholesky(matrices)
    identity = be.asarray(np.eye(width), matrices)
    rest = [(matrices[..., k, :], identity[k]) for k in range(width)]
    rows = []
    for k in range(width):
        (pivot_row, pivot_inverse), *rest = rest
        pivot = pivot_row[..., k : k + 1]
        rows.append(pivot_inverse / xp.sqrt(pivot))
        factors = [row[..., k : k + 1] / pivot for row, _ in rest]
        rest = [
            (row - factor * pivot_row, inverse - factor * pivot_inverse)
            for (row, inverse), factor in zip(rest, factors, strict=True)
        ]
    return xp.stack(rows, axis=-2)


def _schur_complements(be: Backend, precision: Precision) -> Array:
    """The precision of each cell once all the earlier ones are integrated out."""
    diagonal, lower = precision
    if lower is None:
        return diagonal

    # A stretch of the chain is a quadratic form in its two ends. Joining two removes their meeting.
    def join(a: _Stretch, b: _Stretch) -> _Stretch:
        middle = a[2] + b[0]
        if middle.shape[-1] == 1:
            return a[0] - a[1] ** 2 / middle, -a[1] * b[1] / middle, b[2] - b[1] ** 2 / middle
        inverse = _inverse_root(be, middle)
        left = _product(be, inverse, a[1])
        right = _product(be, inverse, b[1].mT)
        return (
            a[0] - _product(be, left.mT, left),
            -_product(be, right.mT, left),
            b[2] - _product(be, right.mT, right),
        )

    zeros = be.xp.zeros_like(lower)
    return be.prefix(join, (zeros[0], zeros[0], diagonal[0]), (zeros, lower, diagonal[1:]))[2]


def _recurrence(be: Backend, gains: Array, shifts: Array) -> Array:
    """x[0] = shifts[0], and x[t] = gains[t - 1] x[t - 1] + shifts[t]."""

    def compose(a: _AffineMap, b: _AffineMap) -> _AffineMap:
        return _product(be, b[0], a[0]), times(be, b[0], a[1]) + b[1]

    return be.prefix(compose, (be.xp.zeros_like(gains[0]), shifts[0]), (gains, shifts[1:]))[1]
