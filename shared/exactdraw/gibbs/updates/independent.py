"""Proposals from a fitted mixture of Student t laws, which do not depend on the current point.

So a whole batch is evaluated in one call. One of them is picked by its importance weight, and a
Metropolis test follows: multiple-try Metropolis (Liu, Liang and Wong 2000).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from exactdraw.backend import Array, Backend, Key
from exactdraw.gibbs import variates

DEGREES_OF_FREEDOM = 8


class Mixture(NamedTuple):
    """Each field has a leading axis for the components."""

    log_weights: Array
    centres: Array
    roots: Array
    """Lower triangular factors of the scale matrices."""
    inverse_roots: Array
    log_volumes: Array
    """The log determinants of the roots."""

    def draw(self, be: Backend, key: Key, count: int) -> Array:
        """`count` rows of independent draws."""
        xp = be.xp
        normal_key, uniform_key = be.split(key)
        pick, *factors = be.uniform(uniform_key, (1 + DEGREES_OF_FREEDOM // 2, count), self.centres)
        chi_squared = -2 * xp.log(math.prod(factors))
        noise = be.normal(normal_key, (count, self.centres.shape[1]), self.centres)
        noise = noise * xp.sqrt(DEGREES_OF_FREEDOM / chi_squared)[:, None]
        if len(self.centres) == 1:
            return self.centres + noise @ self.roots[0].T
        component = variates.choose(be, self.log_weights[:, None], pick)
        return self.centres[component] + xp.sum(self.roots[component] * noise[:, None], axis=-1)

    def log_components(self, be: Backend, points: Array) -> Array:
        """The weighted log density of each (component, point), up to a constant."""
        xp = be.xp
        white = (points - self.centres[:, None]) @ self.inverse_roots.mT
        power = (DEGREES_OF_FREEDOM + points.shape[1]) / 2
        decay = power * xp.log1p(xp.sum(white**2, axis=-1) / DEGREES_OF_FREEDOM)
        return (self.log_weights - self.log_volumes)[:, None] - decay

    def log_prob(self, be: Backend, points: Array) -> Array:
        components = self.log_components(be, points)
        return components[0] if len(components) == 1 else be.logsumexp(components, axis=0)


def step(
    be: Backend,
    key: Key,
    log_densities: Callable[[Array], Array],
    proposal: Mixture,
    tries: int,
    start: Array,
) -> tuple[Array, Array]:
    """The next point and the chance that it had of moving, for a log density of rows of points."""
    xp = be.xp
    draw_key, uniform_key = be.split(key)
    pick, test = be.uniform(uniform_key, (2,), start)
    points = xp.concat([start[None], proposal.draw(be, draw_key, tries)])
    log_weights = log_densities(points) - proposal.log_prob(be, points)
    chosen = 1 + variates.choose(be, log_weights[1:], pick)
    weights = xp.exp(log_weights - xp.max(log_weights))
    place = be.asarray(xp.arange(tries + 1), chosen)
    forward = xp.sum(xp.where(place == 0, 0.0, weights))
    backward = xp.sum(xp.where(place == chosen, 0.0, weights))
    acceptance = xp.where(forward > 0, xp.clip(forward / backward, max=1.0), 0.0)
    new = xp.sum(xp.where((place == chosen)[:, None], points, 0.0), axis=0)
    return xp.where(test < acceptance, new, start), acceptance
