"""A normal linear model that stands in for the likelihood, and is equal to it for normal data.

It is the quadratic expansion at a fixed predictor, the anchor. The ungated covariates are projected
out of the columns, so that nothing cancels when those are far from centred. Of the Gram matrix it
keeps the diagonal, and the rows of the columns that warm-up saw in use.
"""

from typing import NamedTuple

import numpy as np

from exactdraw.backend import Array
from exactdraw.gibbs.selection.predictor import Predictor
from exactdraw.gibbs.selection.slab import Ungated
from exactdraw.model.host import Values

# The Gram rows that are kept hold about this many entries, but there are at least so many rows.
_KEPT_ENTRIES = 2**18
_LEAST_KEPT = 128
# Data that are all masked get this precision.
_LEAST_PRECISION = 1e-30


class Geometry(NamedTuple):
    """What is costly to find, and so changes only in warm-up."""

    anchor: Array
    weights: Array
    """The curvature in each row at the anchor, relative to the mean."""
    basis: Array
    """Rows that span the ungated covariates, orthonormal under the weights."""
    to_ungated: Array
    """From coordinates in that basis to the ungated coefficients."""
    loadings: Array
    """The coordinates of each column in that basis."""
    diagonal: Array
    kept_rows: Array
    row_of_column: Array
    """Its place among the kept rows, or -1."""


class Quadratic(NamedTuple):
    """The log likelihood of the effects, with the ungated coefficients integrated out."""

    precision: Array
    """The mean curvature."""
    response: Array
    """The slope in each row where the predictor equals the offset."""
    slope: Array
    diagonal: Array
    pull: Array
    """The ungated coefficients' prior adds `loadings.T @ pull` to the Gram matrix."""


class Surrogate:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._model = predictor.model
        self._size = len(predictor.columns)
        self._kept = min(self._size, max(_KEPT_ENTRIES // self._size, _LEAST_KEPT))
        self._span, self._to_ungated = _orthonormal(predictor.ungated_columns, self._model.eps)

    def geometry(self, values: Values, anchor: Array, usage: Array) -> Geometry:
        """The geometry at `anchor`, which keeps rows for the columns of the greatest `usage`."""
        model = self._model
        be = model.be
        xp = be.xp
        columns = self._predictor.columns
        _, curvature = self.expand(values, anchor)
        weights = curvature / xp.mean(curvature)
        # Resting on the tuning keeps XLA from working out the products below as it compiles.
        weights = xp.where(xp.all(xp.isfinite(weights + anchor + usage[0])), weights, 1.0)
        span = model.array(self._span)
        root = self._inverse_root((span * weights) @ span.T, model.like + 16 * model.eps)
        basis = root @ span
        loadings = (columns @ (basis * weights).T).T
        residuals = columns - loadings.T @ basis if len(self._span) else columns
        kept = model.index(np.arange(self._size))
        row_of_column = kept
        if self._kept < self._size:
            kept = model.index(be.argsort(-usage)[: self._kept])
            row_of_column = be.put(0 * row_of_column - 1, kept, row_of_column[: self._kept])
        return Geometry(
            anchor,
            weights,
            basis,
            model.array(self._to_ungated) @ root.T,
            loadings,
            xp.sum(residuals * weights * residuals, axis=1),
            (residuals @ (residuals[kept] * weights).T).T,
            row_of_column,
        )

    def expand(self, values: Values, predictor: Array) -> tuple[Array, Array]:
        """Each row's slope and a curvature that is not negative, nor 0 for all rows."""
        xp = self._model.be.xp
        slope, curvature = self._predictor.expand(values, predictor)
        curvature = xp.where(curvature > 0, curvature, 0.0)
        return slope, xp.where(xp.sum(curvature) > 0, curvature, slope**2)

    def quadratic(
        self, values: Values, geometry: Geometry, offset: Array, ungated: Ungated
    ) -> Quadratic:
        """The surrogate given the other sites, at the cost of one pass over the design."""
        xp = self._model.be.xp
        slope, curvature = self.expand(values, geometry.anchor)
        precision = xp.clip(xp.mean(curvature), min=_LEAST_PRECISION)
        response = slope + precision * geometry.weights * (geometry.anchor - offset)
        along = geometry.basis @ response
        slope = self._against_columns(
            geometry, response - geometry.weights * (along @ geometry.basis)
        )

        to_ungated = geometry.to_ungated
        normals = ungated.normals
        weighted = to_ungated.T * normals.precision + to_ungated.T @ ungated.joint_precision
        prior = weighted @ to_ungated
        prior_slope = (normals.precision * normals.mean + ungated.joint_slope) @ to_ungated
        root = self._inverse_root(prior, precision)
        shrunk = precision * root.T @ (root @ geometry.loadings)
        pull = prior @ shrunk
        slope = slope + (prior @ along / precision - prior_slope) @ shrunk
        diagonal = precision * geometry.diagonal + xp.sum(geometry.loadings * pull, axis=0)
        return Quadratic(precision, response, slope, diagonal, pull)

    def residuals(self, geometry: Geometry, positions: Array) -> Array:
        """Some columns without their part in the span of the ungated covariates."""
        columns = self._predictor.columns[positions]
        return (
            columns - geometry.loadings.T[positions] @ geometry.basis
            if len(self._span)
            else columns
        )

    def gram_row(
        self, geometry: Geometry, quadratic: Quadratic, position: Array, is_needed: Array
    ) -> Array:
        """The Gram row of the column in the vector `position`, or anything if it is not needed."""
        be = self._model.be
        if self._kept == self._size:
            row = geometry.kept_rows[position][0]
        else:
            place = geometry.row_of_column[position]
            kept = geometry.kept_rows[be.xp.clip(place, min=0)][0]
            row = be.cond(
                is_needed & (place[0] < 0),
                lambda: self._against_columns(
                    geometry, self.residuals(geometry, position)[0] * geometry.weights
                ),
                lambda: kept,
            )
        row = quadratic.precision * row
        return row + geometry.loadings.T[position][0] @ quadratic.pull if len(self._span) else row

    def _against_columns(self, geometry: Geometry, vector: Array) -> Array:
        return self._predictor.columns @ vector - (geometry.basis @ vector) @ geometry.loadings

    def _inverse_root(self, matrix: Array, ridge: Array) -> Array:
        if not len(self._span):
            return matrix
        identity = self._model.array(np.eye(len(self._span)))
        return self._model.be.inverse_cholesky(matrix + ridge * identity)


def _orthonormal(columns: np.ndarray, eps: float) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal rows with the span of `columns`, and the map back to their coefficients.

    A direction that the columns do not span gets a row of zeros.
    """
    if not len(columns):
        return columns, np.zeros((0, 0))
    lengths = np.linalg.norm(columns.astype(float), axis=1, keepdims=True)
    lengths[lengths == 0] = 1
    scaled = columns / lengths
    squares, directions = np.linalg.eigh(scaled @ scaled.T)
    is_spanned = squares > max(16 * eps**2, 1e-14)
    to_coefficients = directions / lengths / np.sqrt(np.where(is_spanned, squares, 1))
    return to_coefficients.T @ columns, to_coefficients
