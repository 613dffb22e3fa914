"""Rejection sampling as a kernel."""

from collections.abc import Sequence

from exactdraw.gibbs import plan
from exactdraw.gibbs.rules import Planning
from exactdraw.gibbs.update import Update
from exactdraw_pyro.infer.kernel import Kernel


class Rejection(Kernel):
    """Joint draws of a few continuous values by rejection from a learned flow."""

    def plan(self, planning: Planning, names: Sequence[str]) -> Sequence[Update]:
        return plan.rejection(planning, names)
