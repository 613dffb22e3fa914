"""New values for the coefficients of coins that flip.

A coin rarely turns on beside a coefficient that has drifted under its prior. So the coefficient is
proposed with it, from a Laplace approximation to its conditional after the flip. That fit takes
account of the coin that leaves, which lets a chain cross between correlated columns whatever their
signs and units. It may take in a coin that stays on, whose coefficient then makes room. The
Metropolis ratio needs the same fit for the way back (Green 1995).
"""

from collections.abc import Callable

import numpy as np

from exactdraw.backend import Array, Key
from exactdraw.gibbs.moments import Moments
from exactdraw.gibbs.selection import lanes
from exactdraw.model.coordinates import Coordinates
from exactdraw.model.sites import Kind

_NEWTON_STEPS = 2
# The scale at which a logistic density is closest to the standard normal.
_LOGISTIC_SCALE = 0.6
# The longest Newton step on the unconstrained scale of a bounded site.
_LONGEST_LOG_STEP = 2.0

Density = Callable[[Array, Array], Array]
"""The log density of a vector of coins and a vector of unconstrained coefficients."""


class Companions:
    """Proposals for the coefficients that some coins gate.

    Args:
        coordinates: the gated sites.
        owners: the coin of each coordinate.
        coins: the number of coins.
    """

    def __init__(self, coordinates: Coordinates, owners: np.ndarray, coins: int) -> None:
        self.coordinates = coordinates
        self.owners = owners
        self._model = model = coordinates.model
        self._members = lanes.table(owners, coins + 1)
        self._is_real = coordinates.spread(
            {name: model.sites[name].kind is Kind.REAL for name in coordinates.names}
        )

    def propose(
        self, key: Key, density: Density, states: Array, chosen: Array, free: Array, seen: Moments
    ) -> tuple[Array, Array]:
        """New coefficients for some coins.

        Args:
            key: the source of randomness.
            density: the log conditional.
            states: all coins before the move and after it, along the first axis.
            chosen: a row of coins for each lane, padded with the number of coins.
            free: the current coefficients.
            seen: their moments in warm-up, which serve where the density is not concave.

        Returns:
            All the coefficients, and the log Hastings ratio for each lane.
        """
        model = self._model
        be = model.be
        xp = be.xp
        places = xp.reshape(model.index(self._members)[chosen], (len(chosen), -1))
        is_used = places < self.coordinates.size
        centres, roots, whiteners = self._fit(density, states, places, free, seen)

        uniform = be.uniform(key, places.shape, free)
        noise = _LOGISTIC_SCALE * (xp.log(uniform) - xp.log1p(-uniform))
        new = centres[1] + xp.sum(roots[1] * noise[..., None], axis=-2)
        old = self._padded(free)[places]
        old_noise = xp.sum(whiteners[0] * (old - centres[0])[..., None, :], axis=-1)
        distance = xp.abs(xp.stack([old_noise, noise])) / _LOGISTIC_SCALE
        diagonals = xp.sum(roots * model.array(np.eye(places.shape[-1])), axis=-1)
        log_proposals = -distance - 2 * xp.log1p(xp.exp(-distance)) - xp.log(diagonals)
        backward, forward = xp.unstack(xp.sum(xp.where(is_used, log_proposals, 0.0), axis=-1))
        return self._put(free, places, new), backward - forward

    def _fit(
        self, density: Density, states: Array, places: Array, free: Array, seen: Moments
    ) -> tuple[Array, ...]:
        """For each state, the centres at `places`, and L^-1 and L' for their precisions L L'.

        Nothing here may depend on the current values at those places.
        """
        model = self._model
        be = model.be
        xp = be.xp
        width = places.shape[-1]
        identity = model.array(np.eye(width))
        is_real = self._padded(model.array(self._is_real))[places] > 0
        is_used = places < self.coordinates.size
        spread = xp.sqrt(self._padded(seen.variance, 1)[places])[..., None]
        fallback = [xp.stack([x, x]) for x in (identity * spread, identity / spread)]
        mean = self._padded(seen.mean)[places]
        if model.opaque or not model.has_gradient:
            return xp.stack([mean, mean]), *fallback
        numbers = model.array(np.arange(width) + 1)
        number = self._put(xp.zeros_like(free), places, xp.zeros_like(mean) + numbers)
        directions = model.array(number == numbers[:, None])

        def derivatives(on: Array, point: Array) -> tuple[Array, Array]:
            def gradient(x: Array) -> Array:
                return be.vjp(lambda x: density(on, x), x)[1](model.like + 1)[0]

            slope, pull_back = be.vjp(gradient, point)
            return slope, be.vmap(pull_back)(directions)[0]

        def newton(loop: tuple[Array, ...]) -> tuple[Array, ...]:
            steps, centres = loop[:2]
            points = xp.stack([self._put(free, places, centre) for centre in xp.unstack(centres)])
            slopes, columns = be.vmap(derivatives)(states, points)
            inside = xp.where(is_used, places, 0)
            slopes = xp.where(is_used, slopes[:, inside], 0.0)
            precision = -xp.moveaxis(columns[:, :, inside], 1, -1)
            precision = xp.where(is_used[..., None] & is_used[..., None, :], precision, identity)
            roots = 1 / xp.sqrt(precision) if width == 1 else be.inverse_cholesky(precision)
            whiteners = be.matmul(roots, precision)
            whitened = xp.sum(roots * slopes[..., None, :], axis=-1)
            step = xp.sum(roots * whitened[..., None], axis=-2)
            step = xp.where(is_real, step, xp.clip(step, -_LONGEST_LOG_STEP, _LONGEST_LOG_STEP))
            is_finite = xp.isfinite(step) & xp.all(xp.isfinite(precision), axis=-1)
            is_sound = xp.all(is_finite, axis=-1, keepdims=True)
            return (
                steps + 1,
                xp.where(is_sound, centres + step, centres),
                xp.where(is_sound[..., None], roots, fallback[0]),
                xp.where(is_sound[..., None], whiteners, fallback[1]),
            )

        start = xp.where(is_real, 0.0, mean)
        first = (model.like, xp.stack([start, start]), *fallback)
        return be.while_loop(lambda loop: loop[0] < _NEWTON_STEPS, newton, first)[1:]

    def _padded(self, vector: Array, filling: float = 0) -> Array:
        return self._model.be.xp.concat([vector, self._model.zeros(1) + filling])

    def _put(self, vector: Array, places: Array, new: Array) -> Array:
        be = self._model.be
        flat = (be.xp.reshape(x, (-1,)) for x in (places, new))
        return be.put(self._padded(vector), *flat)[:-1]
