"""NumPyro's NUTS or HMC as one update of a plan."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array
from numpyro.infer import HMC, NUTS

from exactdraw.gibbs.integrals.integral import Collapse
from exactdraw.gibbs.target import Target
from exactdraw.gibbs.update import Clock, Step, Update
from exactdraw.model.host import Values
from exactdraw.model.model import Model
from exactdraw_numpyro import private


class Nuts(Update):
    """`kernel` is a user's kernel whose settings to use."""

    statistics = ("diverging", "accept_rate", "num_steps")

    def __init__(
        self, model: Model, sites: Sequence[str], reason: str, kernel: HMC | None = None
    ) -> None:
        super().__init__(model, sites, reason)
        self._target = Target(Collapse(model), sites)
        self._kernel = kernel or NUTS(potential_fn=jnp.sum)
        self.label = type(self._kernel).__name__

    def init(self, key: Any, values: Values, num_warmup: int) -> Any:
        return self._enter(key, values, num_warmup)[2].adapt_state

    def step(self, key: Any, values: Values, tuning: Any, clock: Clock) -> Step:
        # Other updates, the data or the user may have changed the density since the last step.
        context, kernel, start = self._enter(key, values, clock.num_warmup)
        sweep = jnp.asarray(clock.sweep, start.i.dtype)
        end = kernel.sample(start._replace(i=sweep, adapt_state=tuning), (), {})
        position = self._join(end.z)
        moved = jnp.any(position != self._join(start.z))
        new = self._target.locate(context, (), position).values
        values = {name: jnp.where(moved, new[name], values[name]) for name in self.sites}
        found = (end.diverging, end.accept_prob, end.num_steps)
        return Step(values, end.adapt_state, dict(zip(self.statistics, found, strict=True)))

    def _enter(self, key: Any, values: Values, num_warmup: int) -> tuple[Values, HMC, Any]:
        enter_key, key = self.be.split(key)
        context, position = self._target.enter(enter_key, values, (), ())
        kernel = private.with_potential(
            self._kernel, lambda parts: -self._target.log_density(context, (), self._join(parts))
        )
        parts = {name: position[span] for name, span in self._target.plain.slices.items()}
        return context, kernel, kernel.init(key, num_warmup, parts)

    def _join(self, parts: dict[str, Array]) -> Array:
        return jnp.concatenate([parts[name] for name in self._target.names])
