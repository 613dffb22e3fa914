"""The proposals that `learn_proposal` and `rejection` return."""

import math
from typing import Any, ClassVar

import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor

from exactdraw.backend import Shape
from exactdraw.rejection import trials
from exactdraw_pyro.backend import TORCH
from exactdraw_pyro.precision import full_precision


class HeavyTailedProposal(TorchDistribution):
    """A law on vectors whose tails are at least as heavy as a Cauchy's.

    `history` is the proposals per draw in each round of training, or None if there was none.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real_vector

    def __init__(self, mixture: trials.Mixture, history: Tensor | None = None) -> None:
        self.mixture = mixture
        self.history = history
        super().__init__(event_shape=mixture.centre().shape)

    @full_precision()
    def sample(self, sample_shape: Shape = ()) -> Tensor:
        points = trials.sample(TORCH, self.mixture, None, size=math.prod(sample_shape))
        return points.reshape(self.shape(torch.Size(sample_shape)))

    @full_precision()
    def log_prob(self, value: Tensor) -> Tensor:
        return trials.log_prob(TORCH, self.mixture, TORCH.asarray(value))
