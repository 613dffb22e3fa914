"""The Laplace approximation to the coefficients of one model, which is exact for normal data.

The coefficients are the ungated ones and then an effect for each slot. Newton's method starts from
the surrogate's mode, never from the current values, so the fit is a function of the model alone.
It works in coordinates that the surrogate has whitened. That second pass over the columns keeps
duplicates apart in float32, where one Cholesky factor would not (Fukaya et al. 2020).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from exactdraw.backend import Array
from exactdraw.gibbs.selection.predictor import Predictor
from exactdraw.gibbs.selection.slab import Normals, Ungated
from exactdraw.gibbs.selection.slots import JITTER
from exactdraw.gibbs.selection.surrogate import Geometry, Quadratic, Surrogate
from exactdraw.model import summing
from exactdraw.model.host import Values

_MOST_EVALUATIONS = 24
# Newton's method takes a last, unchecked step once that is this short, in squared deviations.
_CLOSE = 1.0


class Fit(NamedTuple):
    """A normal law, as a map from standard noise to the coefficients and to the predictor."""

    mode: Array
    predictor: Array
    to_coefficients: Array
    to_predictor: Array
    prior_precision: Array
    curvature: Array
    log_volume: Array
    log_evidence: Array
    """The log of the integral over the coefficients."""

    def coefficients_at(self, noise: Array) -> tuple[Array, Array]:
        return self.mode + noise @ self.to_coefficients, self.predictor + noise @ self.to_predictor

    def noise_at(self, coefficients: Array, predictor: Array) -> Array:
        """The inverse of `coefficients_at`."""
        by_prior = self.to_coefficients @ (self.prior_precision @ (coefficients - self.mode))
        return by_prior + self.to_predictor @ (self.curvature * (predictor - self.predictor))


class _Search(NamedTuple):
    """The best point so far, what was found there, and the step to try from it."""

    point: Array
    height: Array
    step: Array
    decrement: Array
    root: Array
    prior_precision: Array
    curvature: Array
    evaluations: Array


class Laplace(NamedTuple):
    """The fits, given all the other sites."""

    predictor: Predictor
    surrogate: Surrogate
    geometry: Geometry
    quadratic: Quadratic
    values: Values
    offset: Array
    ungated: Ungated
    slab: Normals
    is_exact: bool

    def fit(self, slots: Array, log_prior: Callable[[Array], Array]) -> Fit:
        """The fit for the columns in these slots, whose coefficients have this `log_prior`."""
        model = self.predictor.model
        be = model.be
        xp = be.xp
        is_used, prior, columns, to_coefficients = self._design(slots)
        identity = model.array(np.eye(len(is_used)))
        first = identity[: self.predictor.ungated.size]
        joint_precision = first.T @ self.ungated.joint_precision @ first

        def with_joint(precision: Array) -> Array:
            return identity * precision + joint_precision

        def hessian(curvature: Array, prior_precision: Array) -> Array:
            by_prior = to_coefficients @ with_joint(prior_precision) @ to_coefficients.T
            return (columns * curvature) @ columns.T + by_prior

        rough = hessian(self.quadratic.precision * self.geometry.weights, prior.precision)
        first_root = be.inverse_cholesky(rough * (1 + JITTER * model.eps * identity))
        columns = first_root @ columns
        to_coefficients = first_root @ to_coefficients
        pull = prior.precision * prior.mean + self.ungated.joint_slope @ first
        start = columns @ self.quadratic.response + to_coefficients @ pull

        def evaluate(best: _Search) -> _Search:
            point = best.point + best.step
            coefficients = point @ to_coefficients
            predictor = self.offset + point @ columns
            height, pull_back = be.vjp(log_prior, coefficients)
            (prior_slope,) = pull_back(model.like + 1)
            height = summing.valid(
                model, height + self.predictor.log_likelihood(self.values, predictor)
            )
            slope, curvature = self.surrogate.expand(self.values, predictor)
            precision = self._prior_precision(prior, coefficients, prior_slope)
            root = be.inverse_cholesky(hessian(curvature, precision))
            whitened = root @ (columns @ slope + to_coefficients @ prior_slope)
            here = (point, height, whitened @ root, whitened @ whitened, root, precision, curvature)
            is_better = (height >= best.height) & xp.isfinite(here[3])
            shorter = best._replace(step=best.step / 4)
            kept = (xp.where(is_better, a, b) for a, b in zip(here, shorter, strict=False))
            return _Search(*kept, best.evaluations + 1)  # type: ignore[call-arg]

        origin = xp.zeros_like(start)
        floor = model.like - math.inf
        if not self.is_exact:
            floor = log_prior(origin) + self.predictor.log_likelihood(self.values, self.offset)
            # A mode far from the origin may be worth a first step downhill.
            floor = summing.valid(model, floor - xp.abs(floor))
        curvature = self.quadratic.precision * self.geometry.weights
        far = model.like + math.inf
        best = be.while_loop(
            lambda best: (
                (best.decrement > _CLOSE)
                & (best.evaluations < (2 if self.is_exact else _MOST_EVALUATIONS))
            ),
            evaluate,
            _Search(origin, floor, start, far, identity, prior.precision, curvature, model.like),
        )

        mode = best.point + xp.where(self.is_exact | (best.decrement <= _CLOSE), best.step, 0.0)
        diagonal = xp.sum(best.root * identity, axis=1) * xp.sum(first_root * identity, axis=1)
        log_volume = xp.sum(xp.where(is_used, xp.log(diagonal * math.sqrt(math.tau)), 0.0))
        return Fit(
            mode @ to_coefficients,
            self.offset + mode @ columns,
            best.root @ to_coefficients,
            best.root @ columns,
            with_joint(best.prior_precision),
            best.curvature,
            log_volume,
            best.height + best.decrement / 2 + log_volume,
        )

    def _design(self, slots: Array) -> tuple[Array, Normals, Array, Array]:
        """Which coefficients exist and their priors, and maps to the predictor and to them.

        The maps start from the coordinates in the basis of the ungated covariates, and the effects.
        """
        model = self.predictor.model
        xp = model.be.xp
        geometry = self.geometry
        ungated = self.predictor.ungated.size
        is_filled = slots < len(self.slab.mean)
        inside = xp.where(is_filled, slots, 0)
        mean, precision = self.ungated.normals
        prior = Normals(
            xp.concat([mean, xp.where(is_filled, self.slab.mean[inside], 0.0)]),
            xp.concat([precision, xp.where(is_filled, self.slab.precision[inside], 1.0)]),
        )
        residuals = xp.where(is_filled[:, None], self.surrogate.residuals(geometry, inside), 0.0)
        loadings = xp.where(is_filled[:, None], geometry.loadings.T[inside], 0.0)
        to_ungated = xp.concat([geometry.to_ungated.T, -loadings @ geometry.to_ungated.T])
        to_effects = model.array(np.eye(ungated + len(slots))[:, ungated:])
        return (
            xp.concat([model.zeros(ungated) == 0, is_filled]),
            prior,
            xp.concat([geometry.basis, residuals]),
            xp.concat([to_ungated, to_effects], axis=1),
        )

    def _prior_precision(self, prior: Normals, coefficients: Array, slope: Array) -> Array:
        """That of the normal stand-ins, or less far out in a heavier tail."""
        if self.is_exact:
            return prior.precision
        xp = self.predictor.model.be.xp
        distance = coefficients - prior.mean
        secant = -slope / distance
        is_far = (prior.precision * distance**2 > 1) & (secant > 0)
        return xp.where(is_far, xp.minimum(secant, prior.precision), prior.precision)
