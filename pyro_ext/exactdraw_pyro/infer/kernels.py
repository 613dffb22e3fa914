"""The Gibbs kernels that are derived from a model."""

from collections.abc import Sequence

from exactdraw.gibbs import plan
from exactdraw.gibbs.rules import Planning
from exactdraw.gibbs.update import Update
from exactdraw_pyro.infer.kernel import Kernel


class ARS(Kernel):
    """Gibbs updates of continuous sites by adaptive rejection from their conditionals."""

    def plan(self, planning: Planning, names: Sequence[str]) -> Sequence[Update]:
        return plan.ars(planning, names)


class SubsetGibbs(Kernel):
    """Gibbs updates of `TruncatedBernoulli` and `Bernoulli` sites."""

    def plan(self, planning: Planning, names: Sequence[str]) -> Sequence[Update]:
        return plan.subset(planning, names)


class AutoGibbs(Kernel):
    """A Gibbs sampler that chooses its own blocks."""

    def plan(self, planning: Planning, names: Sequence[str]) -> Sequence[Update]:
        return plan.auto(planning, names)
