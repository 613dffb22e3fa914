"""The proposals that `learn_proposal` and `rejection` return."""

import math
from typing import Any, ClassVar

import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor

from exactdraw.backend import Shape
from exactdraw.rejection import trials
from exactdraw_pyro.backend import TORCH


class HeavyTailedProposal(TorchDistribution):
    """A law on vectors whose tails are at least as heavy as a Cauchy's."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real_vector

    def __init__(self, law: Any, history: Tensor | None = None) -> None:
        self.law, self.history = law, history
        super().__init__(event_shape=law.point().shape)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        points = trials.sample(TORCH, self.law, None, size=math.prod(sample_shape))
        return points.reshape(self.shape(torch.Size(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return trials.log_prob(TORCH, self.law, torch.as_tensor(value))
