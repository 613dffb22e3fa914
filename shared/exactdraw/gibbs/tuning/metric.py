"""The coordinates in which trajectories run, fitted to draws and their gradients.

The fit makes the draws and the gradients equally spread, which minimises the Fisher divergence from
a standard normal, as nutpie does. For a normal target it is exact, however
little the chain has moved.
"""

import numpy as np

from exactdraw.gibbs.target import Target
from exactdraw.gibbs.updates.trajectory import Metric

# One window of draws may change a scale by this factor at most.
_MOST_CHANGE = 1e3


def basis_of(target: Target) -> np.ndarray | None:
    """Orthonormal columns: each dense coordinate, and the mean of each other site."""
    if len(target.dense) == target.size:
        return None
    large = [span for span in target.site_spans.values() if span[0] not in target.dense]
    basis = np.zeros((target.size, len(target.dense) + len(large)))
    basis[target.dense, np.arange(len(target.dense))] = 1
    for column, span in enumerate(large, start=len(target.dense)):
        basis[span, column] = len(span) ** -0.5
    return basis


def from_widths(widths: np.ndarray, mixing: np.ndarray, basis: np.ndarray | None) -> Metric:
    """The metric with `mixing` on the dense coordinates alone."""
    whole = np.eye(len(widths) if basis is None else basis.shape[1])
    whole[: len(mixing), : len(mixing)] = mixing
    return Metric(widths, whole, basis)


def refit(metric: Metric, positions: np.ndarray, gradients: np.ndarray) -> Metric:
    """The metric after a window of draws, unchanged in directions that it says little about."""
    positions = positions - positions.mean(axis=0)
    gradients = gradients - gradients.mean(axis=0)
    if not (np.isfinite(gradients).all() and positions.any()):
        return metric
    scale, mixing, basis = metric
    if basis is not None:
        ratio = np.sqrt(
            (positions.std(axis=0) / scale + 0.1) / (gradients.std(axis=0) * scale + 0.1)
        )
        is_dense = (basis == 1).any(axis=1)
        scale = np.where(is_dense, scale, scale * np.clip(ratio, 1 / _MOST_CHANGE, _MOST_CHANGE))
    draws = positions / scale
    slopes = gradients * scale
    if basis is not None:
        draws, slopes = draws @ basis, slopes @ basis
    draws = np.linalg.solve(mixing, draws.T)
    slopes = mixing @ slopes.T

    # Both spreads are pulled toward the old metric, by as much as a few draws would.
    count = len(positions)
    typical = np.sqrt(np.mean(draws**2) * min(np.mean(slopes**2), 1.0)) + 1e-12
    prior = (2 + len(mixing) / 8) * min(typical, 1.0) * np.eye(len(mixing))
    spread = _power((draws @ draws.T + prior) / count, 0.5)
    precision = (slopes @ slopes.T + prior) / count
    covariance = spread @ _power(spread @ precision @ spread, -0.5) @ spread
    covariance = mixing @ covariance @ mixing

    # The scales of the dense coordinates take over the diagonal, so that `mixing` stays near 1.
    dense = np.arange(len(scale)) if basis is None else np.flatnonzero((basis == 1).any(axis=1))
    stretch = np.ones(len(mixing))
    stretch[: len(dense)] = np.sqrt(np.diag(covariance))[: len(dense)]
    scale = scale.copy()
    scale[dense] *= stretch[: len(dense)]
    return Metric(scale, _power(covariance / np.outer(stretch, stretch), 0.5), basis)


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, axes = np.linalg.eigh((matrix + matrix.T) / 2)
    return axes * np.maximum(values, 1e-14 * values.max()) ** exponent @ axes.T


def root(covariance: np.ndarray) -> np.ndarray:
    """The symmetric square root."""
    return _power(covariance, 0.5) if covariance.size else covariance
