"""What the truncated counts share: reading the base, the batch shape, and the support of a sum."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self

import numpy as np
import pyro.distributions as dist
import torch
from pyro.distributions import TorchDistribution
from torch import Tensor
from torch.distributions import Distribution, biject_to, constraints, transform_to

from exactdraw.arrays import shape_of
from exactdraw.backend import Shape
from exactdraw.counts.arguments import expanded_shape
from exactdraw.sums import arguments, support
from exactdraw.sums.law import RANGES, Law
from exactdraw_pyro.backend import TORCH

_KINDS: dict[type, str] = {
    dist.GammaPoisson: "GammaPoisson",
    dist.OrderedLogistic: "Categorical",
    **{
        getattr(module, kind): kind
        for module in (dist, torch.distributions)
        for kind in ("Binomial", "Poisson", "NegativeBinomial", "Geometric", "Categorical")
    },
}
"""The kind of each class. A subclass may be another law, so it is not read."""


def read_base(base: Any) -> arguments.Base:
    """The kind, parameters and batch shape of one of Pyro's laws of a count."""
    if type(base) not in _KINDS:
        arguments.refuse_base(base)
    kind = _KINDS[type(base)]
    names = [name for name in RANGES[kind] if name not in ("probs", "logits")]
    # Whichever of probs and logits was derived from the other has lost its tails. It is the one
    # that is not `_param` or, in a Geometric, the one that was stored later.
    stored = {name: x for name, x in vars(base).items() if name in ("probs", "logits")}
    given = [name for name, x in stored.items() if x is getattr(base, "_param", x)][:1]
    parameters = {name: getattr(base, name) for name in (*given, *names)}
    return arguments.Base(kind, parameters, tuple(int(size) for size in base.batch_shape))


class CountDistribution(TorchDistribution):
    """A base and bounds, as a `Law`. Expanding it copies no tensor."""

    _validate_args: bool
    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012

    def __init__(
        self, base: Distribution, law: Law, shapes: tuple[Shape, Shape], validate_args: bool | None
    ) -> None:
        self.base = base
        self._law = law
        super().__init__(*map(torch.Size, shapes), validate_args=validate_args)
        if self._validate_args:
            arguments.check_values(TORCH, law)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base})"

    @classmethod
    def infer_shapes(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"The shapes of {cls.__name__} follow from its base, not arrays.")

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> Self:
        new = copy.copy(self)
        wanted = tuple(int(size) for size in batch_shape)
        new._batch_shape = torch.Size(expanded_shape(tuple(self.batch_shape), wanted, exactly=True))
        return new

    def _outcome(self, value: Any) -> Tensor:
        value = arguments.outcome(TORCH, value, tuple(self.batch_shape), tuple(self.event_shape))
        law = self._law
        known = (value, *law.parameters.values(), law.at_least, law.at_most, law.active)
        if self._validate_args and all(map(TORCH.is_concrete, known)):
            self._validate_sample(value)
        return value

    def _compute(
        self, fn: Callable[..., Any], *args: Any, event_shape: Shape = (), **static: Any
    ) -> Tensor:
        result = fn(TORCH, self._law, *args, **static)
        shape = np.broadcast_shapes(shape_of(result), (*self.batch_shape, *event_shape))
        return result.expand(shape)

    def _draw(self, fn: Callable[..., Any], sample_shape: Shape, **static: Any) -> Tensor:
        """Draws in the dtype of the base's own: integers for a Categorical, or else floats."""
        with torch.no_grad():
            draws = fn(TORCH, None, self._law, shape=(*sample_shape, *self.batch_shape), **static)
        return draws.to(torch.int64 if self._law.has_scores else self._law.like.dtype)


class BoundedSum(support.SumSupport, constraints.Constraint):
    """The support of `TruncatedSum`."""

    def check(self, value: Any) -> Tensor:
        return self.contains(TORCH, value)


@biject_to.register(BoundedSum)
@transform_to.register(BoundedSum)
def _refuse_transform(constraint: BoundedSum) -> NoReturn:
    raise NotImplementedError(
        "A latent TruncatedSum site is discrete, so NUTS, HMC and the automatic guides cannot "
        "move it. Sample it with AutoGibbs."
    )
