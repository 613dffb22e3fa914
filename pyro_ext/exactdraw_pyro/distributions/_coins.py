"""What the distributions of coins share: their parameters and their batch shape."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from pyro.distributions import TorchDistribution
from torch import Tensor as Array
from torch.distributions import constraints

from exactdraw.arrays import shape_of
from exactdraw.backend import Shape
from exactdraw.counts import arguments
from exactdraw.counts.law import Law, logits_of, probs_of
from exactdraw_pyro.backend import TORCH


class CoinDistribution(TorchDistribution):
    """A distribution whose parameters are a `Law`. Expanding it copies no tensor."""

    _validate_args: bool
    arg_constraints = {  # noqa: RUF012
        "probs": constraints.independent(constraints.unit_interval, 1),
        "logits": constraints.real_vector,
    }

    def __init__(self, law: Law, event_shape: Shape, validate_args: bool | None) -> None:
        self._law = law
        # The host's own checks would refuse a NaN that belongs to an inactive coin.
        validate = self._validate_args if validate_args is None else validate_args
        super().__init__(torch.Size(law.batch_shape), torch.Size(event_shape), validate_args=False)
        self._validate_args = validate
        if validate:
            arguments.check_values(TORCH, law)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(coins: {torch.Size(self._law.coins.shape)})"

    @property
    def probs(self) -> Array:
        """The probabilities of the independent coins."""
        return self._per_coin(probs_of(TORCH, self._law.coins))

    @property
    def logits(self) -> Array:
        """The log odds of the independent coins."""
        return self._per_coin(logits_of(TORCH, self._law.coins))

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> Self:
        new, wanted = copy.copy(self), tuple(int(size) for size in batch_shape)
        new._batch_shape = torch.Size(arguments.expanded_shape(self.batch_shape, wanted))
        return new

    def _refuse_outside_support(self, value: Array) -> None:
        if self._validate_args and TORCH.is_concrete(value):
            self._validate_sample(value)

    def _compute(self, fn: Callable[..., Any], *args: Any) -> Array:
        return fn(TORCH, self._law, *args)

    def _per_row(self, x: Array, event_shape: Shape = ()) -> Array:
        return x.expand(np.broadcast_shapes(shape_of(x), (*self.batch_shape, *event_shape)))

    def _per_coin(self, x: Array) -> Array:
        return self._per_row(x, (self._law.coins.size,))
