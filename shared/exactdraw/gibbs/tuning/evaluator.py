"""The compiled pieces of a block's density, as functions of NumPy vectors."""

from functools import partial
from typing import Any

import numpy as np

from exactdraw.backend import Array, Key
from exactdraw.gibbs.update import Clock
from exactdraw.gibbs.updates.block import Block
from exactdraw.model.host import Values

BATCH = 128


class Evaluator:
    """Compiled once for a target, and shared by all its chains.

    The `context`, the `integrals` and the `surrogates` are trees of the host's arrays.
    """

    def __init__(self, block: Block, pilot_length: int) -> None:
        self._block = block
        self._target = target = block.target
        self._model = model = block.model
        self._pilot_length = pilot_length
        self.init = model.compile(target.collapse.init)
        self._free_effects = model.compile(self._flatten_effects)
        self._enter = model.compile(self._enter_with_key)
        self._leave = model.compile(self._leave_with_key)
        self._value_and_grad = model.compile(self._joined_value_and_grad)
        self._log_densities = model.compile(self._batch)
        self._slopes = [model.compile(partial(self._slope, k)) for k in range(len(target.effects))]

    def enter(
        self, key: Key, values: Values, integrals: Any, surrogates: Any
    ) -> tuple[Key, Values, np.ndarray]:
        """The next key, the context and the position."""
        key, context, position = self._enter(key, values, integrals, surrogates)
        return key, context, self._numpy(position)

    def leave(
        self,
        key: Key,
        context: Values,
        integrals: Any,
        surrogates: Any,
        position: np.ndarray,
        sweep: int,
    ) -> tuple[Key, Values, Any, float, list[np.ndarray]]:
        """The next key and values, the integrals' tuning and discrepancy, and the free effects."""
        given = self._vector(np.append(position, sweep))
        key, values, integrals, discrepancy, free = self._leave(
            key, context, integrals, surrogates, given
        )
        return key, values, integrals, float(discrepancy), [self._numpy(x) for x in free]

    def free_effects(self, key: Key, values: Values) -> list[np.ndarray]:
        """The unconstrained values of each group of effects."""
        return [self._numpy(x) for x in self._free_effects(key, values)] if self._slopes else []

    def value_and_grad(
        self, context: Values, surrogates: Any, position: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """The log density and its gradient, in which all that is not finite is 0."""
        joined = self._numpy(self._value_and_grad(context, surrogates, self._vector(position)))
        return joined[0], np.where(np.isfinite(joined[1:]), joined[1:], 0.0)

    def log_densities(self, context: Values, surrogates: Any, points: np.ndarray) -> np.ndarray:
        """The log density of each row. Their number must be a multiple of `BATCH`."""
        batches = np.split(points, len(points) // BATCH)
        found = (self._log_densities(context, surrogates, self._vector(x)) for x in batches)
        return np.concatenate([self._numpy(x) for x in found])

    def likelihood_slope(
        self, number: int, context: Values, surrogates: Any, position: np.ndarray, free: np.ndarray
    ) -> np.ndarray:
        """The gradient, in the unconstrained effects of one group, of all but their prior."""
        slope = self._slopes[number](
            context, surrogates, self._vector(position), self._vector(free)
        )
        return self._numpy(slope)

    def _flatten_effects(self, key: Key, values: Values) -> tuple[Array, ...]:
        return tuple(group.coordinates.flatten(key, values) for group in self._target.effects)

    def _enter_with_key(self, key: Key, *arguments: Any) -> tuple[Key, Values, Array]:
        key, here = self._model.be.split(key)
        return key, *self._target.enter(here, *arguments)

    def _leave_with_key(
        self, key: Key, context: Values, integrals: Any, surrogates: Any, given: Array
    ) -> tuple[Any, ...]:
        key, here = self._model.be.split(key)
        values, discrepancy = self._block.leave(here, context, surrogates, given[:-1])
        values = {name: values[name] for name in self._model.sites}
        clock = Clock(given[-1], self._pilot_length)
        integrals = self._target.collapse.learn(values, integrals, clock)
        free = self._target.locate(context, surrogates, given[:-1]).free
        return key, values, integrals, discrepancy, free

    def _joined_value_and_grad(self, context: Values, surrogates: Any, position: Array) -> Array:
        be = self._model.be
        log_density = partial(self._target.log_density, context, surrogates)
        value, gradient = be.value_and_grad(log_density, position)
        return be.xp.concat([value[None], gradient])

    def _batch(self, context: Values, surrogates: Any, points: Array) -> Array:
        log_density = partial(self._target.log_density, context, surrogates)
        return self._model.map(log_density, points, self._target.work)

    def _slope(
        self, number: int, context: Values, surrogates: Any, position: Array, free: Array
    ) -> Array:
        def log_likelihood(free: Array) -> Array:
            point = self._target.locate(context, surrogates, position, (number, free))
            prior = self._target.effects[number].log_prior(point.values, free)
            return self._target.log_density_at(point) - prior

        return self._model.be.value_and_grad(log_likelihood, free)[1]

    def _vector(self, x: np.ndarray) -> Array:
        return self._model.host.argument(x, self._model.like)

    def _numpy(self, x: Array) -> np.ndarray:
        return self._model.be.to_numpy(x).astype(float)
