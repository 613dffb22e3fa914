"""What the distributions of coins share: their parameters and their batch shape."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from pyro.distributions import TorchDistribution
from torch import Tensor
from torch.distributions import constraints

from exactdraw.backend import Shape
from exactdraw.counts import arguments
from exactdraw.counts.law import Law, as_result, logits_of, probs_of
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
    def probs(self) -> Tensor:
        """The probabilities of the independent coins."""
        return self._per_coin(probs_of(TORCH, self._law.coins))

    @property
    def logits(self) -> Tensor:
        """The log odds of the independent coins."""
        return self._per_coin(logits_of(TORCH, self._law.coins))

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> Self:
        wanted = tuple(int(size) for size in batch_shape)
        new = copy.copy(self)
        new._batch_shape = torch.Size(
            arguments.expanded_shape(self.batch_shape, wanted, exactly=True)
        )
        return new

    def _refuse_outside_support(self, value: Tensor) -> None:
        if self._validate_args and TORCH.is_concrete(value):
            self._validate_sample(value)

    def _compute(self, fn: Callable[..., Any], *args: Any) -> Any:
        return fn(TORCH, self._law, *args)

    def _draw(self, fn: Callable[..., Tensor], sample_shape: Shape, *args: Any) -> Tensor:
        return fn(TORCH, None, self._law, (*sample_shape, *self.batch_shape), *args)

    def _per_row(self, x: Tensor, event_shape: Shape = ()) -> Tensor:
        return as_result(TORCH, self._law, x, (*self.batch_shape, *event_shape))

    def _per_coin(self, x: Tensor) -> Tensor:
        return self._per_row(x, (self._law.coins.size,))
