"""The proposals that `learn_proposal` and `rejection` return."""

import math

import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import validate_sample

from exactdraw.backend import Key, Shape
from exactdraw.rejection import trials
from exactdraw_numpyro.backend import JAX


class HeavyTailedProposal(Distribution):
    """A law on vectors whose tails are at least as heavy as a Cauchy's.

    `history` is the proposals per draw in each round of training, or None if there was none.
    """

    support = constraints.real_vector
    has_rsample = False
    pytree_data_fields = ("mixture", "history")

    def __init__(self, mixture: trials.Mixture, history: Array | None = None) -> None:
        self.mixture = mixture
        self.history = history
        super().__init__(event_shape=mixture.centre().shape)

    def sample(self, key: Key, sample_shape: Shape = ()) -> Array:
        points = trials.sample(JAX, self.mixture, key, size=math.prod(sample_shape))
        return points.reshape(self.shape(tuple(sample_shape)))

    @validate_sample
    def log_prob(self, value: Array) -> Array:
        return trials.log_prob(JAX, self.mixture, jnp.asarray(value))
