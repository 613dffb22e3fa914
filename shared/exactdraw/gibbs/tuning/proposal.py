"""Fitting the mixture of independent proposals to an importance sample of the target.

The sample is drawn in rounds and weighted as one (Cornuet et al. 2012), and the mixture is fitted
by weighted EM (Cappé et al. 2008).
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from exactdraw.gibbs.tuning.modes import Mode
from exactdraw.gibbs.tuning.numpy_backend import NUMPY
from exactdraw.gibbs.updates.independent import Mixture

_ROUNDS = 4
_MOST_ROUNDS = 14
_MULTIMODAL_ROUNDS = 10
"""For a target with several modes, which is likely to have other surprises."""
_FLATTENING = 0.6
_DRAWS_PER_DIMENSION = 128
_LEAST_DRAWS = 512
_EM_STEPS = 6
# A component keeps this share of the proposals, however light it seems.
_LEAST_SHARE = 0.03
_DEFENSIVE_SHARE = 0.1
# The sample explores the tails with this share of its draws, which are this many times as wide.
_WIDE_SHARE = 0.3
_WIDENING = 2.0
# Below this effective share, more rounds would not make the sample of any use.
_HOPELESS = 0.005
# Above this one, the proposal is already close to the target.
_AMPLE = 0.55


class Sample(NamedTuple):
    points: np.ndarray
    log_density: np.ndarray
    """Of the target."""
    log_source: np.ndarray
    """Of the law that the points were drawn from."""

    @property
    def weights(self) -> np.ndarray:
        return softmax(self.log_density - self.log_source)

    @property
    def effective_size(self) -> float:
        return float(np.nan_to_num(1 / np.sum(self.weights**2)))


def mixture(weights: np.ndarray, centres: np.ndarray, covariances: np.ndarray) -> Any:
    """A `Mixture` of NumPy arrays."""
    widths = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))[..., None]
    correlations = covariances / widths / widths.mT + 1e-10 * np.eye(centres.shape[1])
    factors = np.linalg.cholesky(correlations)
    roots = widths * factors
    log_volumes = np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
    inverse_roots = np.linalg.inv(factors) / widths.mT
    fields: Any = (np.log(weights / weights.sum()), centres, roots, inverse_roots, log_volumes)
    return Mixture(*fields)


def first_guess(draws: np.ndarray, covariance: np.ndarray, modes: Sequence[Mode]) -> Any:
    """One component for each mode, or one around the draws if there is a single mode."""
    if len(modes) > 1:
        weights = softmax([mode.log_mass for mode in modes]) + _LEAST_SHARE
        centres = np.array([mode.centre for mode in modes])
        return mixture(weights, centres, np.array([mode.covariance for mode in modes]))
    spread = (np.atleast_2d(np.cov(draws.T)) + covariance) / 2
    return mixture(np.ones(1), draws.mean(axis=0)[None], spread[None])


def explore(
    rng: np.random.Generator, log_densities: Callable[[np.ndarray], np.ndarray], guess: Any
) -> tuple[Any, Sample]:
    """`guess` refitted to the target, and the importance sample that this took."""
    count = max(_LEAST_DRAWS, _DRAWS_PER_DIMENSION * guess.centres.shape[1])
    sources = []
    points = np.zeros((0, guess.centres.shape[1]))
    log_density = np.zeros(0)
    fitted = scout = guess
    for round_ in range(1, _MOST_ROUNDS + 1):
        sources.append(_widened(scout))
        new = sources[-1].draw(NUMPY, rng, count)
        points = np.concatenate([points, new])
        log_density = np.concatenate([log_density, log_densities(new)])
        log_source = logsumexp([source.log_prob(NUMPY, points) for source in sources], axis=0)
        sample = Sample(points, log_density, log_source)
        # One heavy point shows only a gap in the sample, which the next round fills.
        others = Sample(*(np.delete(field, np.argmax(sample.weights), axis=0) for field in sample))
        if others.effective_size < _HOPELESS * len(points):
            break
        fitted = _fit(fitted, sample)
        is_simple = len(guess.centres) == 1
        is_done = round_ >= (_ROUNDS if is_simple else _MULTIMODAL_ROUNDS)
        is_ample = is_simple and sample.effective_size > _AMPLE * len(points)
        if is_ample or (is_done and sample.effective_size > others.effective_size / 2):
            break
        # A flattened target leads the next draws along arms and ridges.
        flattened = sample._replace(log_density=_FLATTENING * log_density)
        scout = enriched(scout, flattened, len(scout.centres) + 2)
    return fitted, sample


def enriched(proposal: Any, sample: Sample, components: int) -> Any:
    """A proposal with this many components. New ones start where the old fit is thinnest."""
    if len(proposal.centres) >= components:
        kept = np.argsort(-proposal.log_weights)[:components]
        return mixture(
            np.exp(proposal.log_weights[kept]), proposal.centres[kept], _covariances(proposal)[kept]
        )
    if not sample.effective_size > 1:
        return padded(proposal, components)
    for _ in range(components - len(proposal.centres)):
        log_ratio = sample.log_density - proposal.log_prob(NUMPY, sample.points)
        worst = sample.points[np.argmax(log_ratio + sample.log_density - sample.log_source)]
        nearest = np.argmax(proposal.log_components(NUMPY, worst[None]))
        centre = worst + (proposal.centres[nearest] - worst) / 4
        covariances = _covariances(proposal)
        proposal = mixture(
            np.append(np.exp(proposal.log_weights), 0.15),
            np.vstack([proposal.centres, centre]),
            np.concatenate([covariances, covariances[[nearest]]]),
        )
    return _fit(proposal, sample)


def defended(proposal: Any, sample: Sample) -> Any:
    """`proposal` and a wide component, which bounds the weights in stray arms (Hesterberg 1995)."""
    shortfall = sample.log_density - proposal.log_prob(NUMPY, sample.points)
    shares = softmax((shortfall + sample.log_density - sample.log_source) / 2)
    centre = shares @ sample.points
    spread = (sample.points - centre).T * shares @ (sample.points - centre)
    covariances = _covariances(proposal)
    return mixture(
        np.append(np.exp(proposal.log_weights), _DEFENSIVE_SHARE),
        np.vstack([proposal.centres, centre]),
        np.concatenate([covariances, [spread + covariances[np.argmax(proposal.log_weights)]]]),
    )


def padded(proposal: Any, components: int) -> Any:
    """The first component of `proposal`, repeated this many times."""
    return Mixture(*(field[[0] * components] for field in proposal))


def _fit(proposal: Any, sample: Sample) -> Any:
    """EM steps, each of which trusts the sample only as far as its effective size allows."""
    points = sample.points
    # Truncated weights (Ionides 2008), so that no one point makes a component of its own.
    weights = np.minimum(sample.weights, len(points) ** -0.5)
    start = proposal
    for _ in range(_EM_STEPS if len(start.centres) > 1 else 1):
        shares = softmax(proposal.log_components(NUMPY, points), axis=0) * weights + 1e-100
        centres = start.centres.copy()
        covariances = _covariances(start)
        for k, own in enumerate(shares / shares.sum(axis=1, keepdims=True)):
            effective = 1 / (own @ own)
            trust = (effective - 1) / (effective + 2 * points.shape[1])
            mean = own @ points
            spread = (points - mean).T * own @ (points - mean)
            centres[k] += trust * (mean - centres[k])
            covariances[k] += trust * (spread - covariances[k])
        proposal = mixture(shares.sum(axis=1) + _LEAST_SHARE, centres, covariances)
    return proposal


def _widened(proposal: Any) -> Any:
    weights = np.exp(proposal.log_weights)
    covariances = _covariances(proposal)
    return mixture(
        np.concatenate([(1 - _WIDE_SHARE) * weights, _WIDE_SHARE * weights]),
        np.tile(proposal.centres, (2, 1)),
        np.concatenate([covariances, _WIDENING**2 * covariances]),
    )


def _covariances(proposal: Any) -> np.ndarray:
    return proposal.roots @ proposal.roots.mT
