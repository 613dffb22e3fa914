"""The Gibbs kernels that are derived from a model."""

from collections.abc import Sequence

from exactdraw.gibbs import plan
from exactdraw.gibbs.rules import Planning
from exactdraw.gibbs.update import Update
from exactdraw_pyro.infer.kernel import Kernel


class ARS(Kernel):
    """Gibbs updates of continuous sites by adaptive rejection from their conditionals.

    Conditionally independent elements are drawn at once, and coupled ones in turn. A draw is
    exact where the conditional is log-concave, and a valid Markov step elsewhere. If the kernel
    holds both a plate of effects and their shared parameters, it interweaves them.

    Args:
        model: the model. Alone, the kernel updates all its latent sites; as a block of `Gibbs`,
            those that it is given.
        init_strategy: one of the host's strategies, such as `init_to_value`. Sites that it leaves
            out are searched for.
    """

    def plan(self, planning: Planning, names: Sequence[str]) -> Sequence[Update]:
        return plan.ars(planning, names)


class SubsetGibbs(Kernel):
    """Gibbs updates of `TruncatedBernoulli` and `Bernoulli` sites.

    Where the likelihood factorises over the coins, the whole site is drawn exactly. Otherwise coins
    are added, dropped and swapped within the support. A continuous site of the same shape that is
    in the same block is taken as coefficients, each of which moves with the coin that gates it.

    Args:
        model: the model.
        init_strategy: one of the host's strategies, such as `init_to_value`. Sites that it leaves
            out are searched for.
    """

    def plan(self, planning: Planning, names: Sequence[str]) -> Sequence[Update]:
        return plan.subset(planning, names)


class AutoGibbs(Kernel):
    """A Gibbs sampler that is derived from the model.

    It integrates out what it can: discrete sites, normal effects, conjugate sites, and normals that
    are seen only through a bound. It standardises other random effects, and moves what is left by
    fitted independent proposals or short trajectories, which a pilot run tunes before warm-up. The
    draws include every latent site. `explain` shows the choices.

    Args:
        model: the model.
        init_strategy: one of the host's strategies, such as `init_to_value`. Sites that it leaves
            out are searched for.

    Example:
        >>> import pyro, pyro.distributions as dist, torch
        >>> import exactdraw_pyro as ed
        >>> def model(y):
        ...     gap = pyro.sample("gap", dist.HalfNormal(5.0))
        ...     with pyro.plate("rows", len(y)):
        ...         label = pyro.sample("label", dist.Bernoulli(0.5))
        ...         pyro.sample("y", dist.Normal(gap * label, 1.0), obs=y)
        >>> "integrated out" in ed.explain(ed.AutoGibbs(model), torch.arange(8.0))
        True
    """

    def plan(self, planning: Planning, names: Sequence[str]) -> Sequence[Update]:
        return plan.auto(planning, names)
