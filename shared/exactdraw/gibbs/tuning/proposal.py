"""Fitting the mixture of independent proposals, by importance-weighted EM (Cappé et al. 2008)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from exactdraw.gibbs.tuning.modes import Mode
from exactdraw.gibbs.tuning.numpy_backend import NUMPY
from exactdraw.gibbs.updates.independent import Mixture

_ROUNDS = 2
_DRAWS_PER_DIMENSION = 30
_LEAST_DRAWS = 200
# A mode keeps this share of the proposals, however light it seems.
_LEAST_SHARE = 0.02


def mixture(weights: np.ndarray, centres: np.ndarray, covariances: np.ndarray) -> Mixture:
    widths = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))[..., None]
    correlations = covariances / widths / widths.mT + 1e-10 * np.eye(centres.shape[1])
    factors = np.linalg.cholesky(correlations)
    roots = widths * factors
    log_volumes = np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
    inverse_roots = np.linalg.inv(factors) / widths.mT
    return Mixture(np.log(weights / weights.sum()), centres, roots, inverse_roots, log_volumes)


def first_guess(draws: np.ndarray, covariance: np.ndarray, modes: Sequence[Mode]) -> Mixture:
    """One component for each mode, or one around the draws if there is a single mode."""
    if len(modes) > 1:
        weights = softmax([mode.log_mass for mode in modes]) + _LEAST_SHARE
        centres = np.array([mode.centre for mode in modes])
        return mixture(weights, centres, np.array([mode.covariance for mode in modes]))
    spread = (np.atleast_2d(np.cov(draws.T)) + covariance) / 2
    return mixture(np.ones(1), draws.mean(axis=0)[None], spread[None])


def refine(
    rng: np.random.Generator, log_density: Callable[[np.ndarray], float], proposal: Any
) -> Mixture:
    """The proposal moved toward the target, as far as its weighted draws can be trusted."""
    components, size = proposal.centres.shape
    count = max(_LEAST_DRAWS, _DRAWS_PER_DIMENSION * size) * min(components, 4)
    for _ in range(_ROUNDS):
        points = proposal.draw(NUMPY, rng, count)
        log_weights = np.array([log_density(x) for x in points]) - proposal.log_prob(NUMPY, points)
        if not np.isfinite(log_weights).any():
            break
        shares = softmax(proposal.log_components(NUMPY, points), axis=0) * softmax(log_weights)
        centres = proposal.centres.copy()
        covariances = proposal.roots @ proposal.roots.mT
        for k, weights in enumerate(shares + 1e-300):
            weights = weights / weights.sum()
            effective = 1 / (weights @ weights)
            trust = (effective - 1) / (effective + 10 * size)
            mean = weights @ points
            spread = (points - mean).T * weights @ (points - mean)
            centres[k] += trust * (mean - centres[k])
            covariances[k] += trust * (spread - covariances[k])
        proposal = mixture(shares.sum(axis=1) + _LEAST_SHARE, centres, covariances)
    return proposal


def padded(proposal: Any, components: int) -> Mixture:
    """The same law with this many components, some of which may have no weight."""
    index = np.minimum(np.arange(components), len(proposal.centres) - 1)
    wide = Mixture(*(field[index] for field in proposal))
    is_real = np.arange(components) < len(proposal.centres)
    return wide._replace(log_weights=np.where(is_real, wide.log_weights, -np.inf))
