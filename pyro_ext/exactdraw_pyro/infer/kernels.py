"""The Gibbs kernels that are derived from a model."""

from collections.abc import Sequence

from exactdraw.gibbs import planner
from exactdraw.gibbs.model import Model
from exactdraw_pyro.infer.kernel import Kernel
from exactdraw_pyro.infer.nuts import Nuts


class ARS(Kernel):
    """Gibbs updates of continuous sites by adaptive rejection from their conditionals."""

    def plan(self, model: Model, names: Sequence[str]) -> planner.Plan:
        return planner.plan_ars(model, names)


class SubsetGibbs(Kernel):
    """Gibbs updates of `TruncatedBernoulli` and `Bernoulli` sites."""

    def plan(self, model: Model, names: Sequence[str]) -> planner.Plan:
        return planner.plan_subset(model, names)


class AutoGibbs(Kernel):
    """A Gibbs sampler that chooses its own blocks."""

    def plan(self, model: Model, names: Sequence[str]) -> planner.Plan:
        return planner.plan_auto(model, names, Nuts)
