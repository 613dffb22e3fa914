"""NumPyro's NUTS as one move of a plan."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from numpyro.infer.hmc import HMCState, hmc
from numpyro.infer.util import ParamInfo

from exactdraw.backend import Array, Key
from exactdraw.gibbs.block import Block
from exactdraw.gibbs.model import Model, Values
from exactdraw.gibbs.sweep import Clock, Move, Statistics, Task


class Nuts(Move):
    label = "NUTS"
    statistics = ("diverging", "accept_rate", "num_steps")

    def __init__(self, model: Model, task: Task, num_warmup: int) -> None:
        super().__init__(model, task, num_warmup)
        self.block = Block(model, task.sites)
        self._init, self._sample = hmc(potential_fn_gen=self._potential)

    def _potential(self, values: Values) -> Callable[[Array], Array]:
        return lambda vector: -self.block.log_density(values, vector)

    def init(self, key: Key, values: Values) -> HMCState:
        vector = self.block.flatten(values)
        point = ParamInfo(vector, *jax.value_and_grad(self._potential(values))(vector))
        begin = partial(self._init, trajectory_length=None, model_args=(values,), rng_key=key)
        return begin(point, self.num_warmup)

    def step(
        self, key: Key, values: Values, tuning: HMCState, clock: Clock
    ) -> tuple[Values, HMCState, Statistics]:
        # `hmc` keeps its settings in a closure that only its `init` fills.
        fresh = self.init(key, values)
        # Other moves, the data or the user may have changed the density since the last step.
        state = fresh._replace(i=tuning.i, adapt_state=tuning.adapt_state)
        state = self._sample(state, model_args=(values,))
        moved = jnp.any(state.z != fresh.z)
        new = self.block.unflatten(values, state.z)[0]
        values = jax.tree.map(partial(jnp.where, moved), new, values)
        found = (state.diverging, state.accept_prob, state.num_steps)
        return values, state, dict(zip(self.statistics, found, strict=True))
