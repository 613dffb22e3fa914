"""Rejection sampling as a kernel."""

from collections.abc import Sequence

from exactdraw.gibbs.model import Model
from exactdraw.gibbs.planner import Plan
from exactdraw.rejection import move
from exactdraw_pyro.backend import TORCH
from exactdraw_pyro.infer.kernel import Kernel


class _Move(move.RejectionMove):
    backend = TORCH


class Rejection(Kernel):
    """Joint draws of a few continuous values by rejection from a learned flow."""

    def plan(self, model: Model, names: Sequence[str]) -> Plan:
        return move.plan(model, names, _Move)
