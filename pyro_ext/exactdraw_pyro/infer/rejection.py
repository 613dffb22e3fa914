"""Rejection sampling as a kernel."""

from collections.abc import Sequence

from exactdraw.gibbs import plan
from exactdraw.gibbs.rules import Planning
from exactdraw.gibbs.update import Update
from exactdraw_pyro.infer.kernel import Kernel


class Rejection(Kernel):
    """Joint draws of a few continuous values by rejection from a learned flow.

    Halfway through warm-up the kernel trains a proposal q as `learn_proposal` does, on the
    unconstrained scale, and then learns a bound M on p / q. Both are then frozen. A step draws y
    by rejection and moves from x to y with probability
    min(1, max(M, p(y) / q(y)) / max(M, p(x) / q(x))), so the draws are independent where the bound
    holds and the chain is right where it does not. It needs the `flows` extra.

    Args:
        model: the model. Alone, the kernel updates all its latent sites; as a block of `Gibbs`,
            those that it is given, and q follows their conditional from sweep to sweep.
        init_strategy: one of the host's strategies, such as `init_to_value`. Sites that it leaves
            out are searched for.
    """

    def plan(self, planning: Planning, names: Sequence[str]) -> Sequence[Update]:
        return plan.rejection(planning, names)
