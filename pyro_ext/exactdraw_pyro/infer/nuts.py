"""Pyro's NUTS or HMC as one update of a plan."""

from collections.abc import Sequence
from typing import Any

import torch
from pyro.infer import HMC, NUTS
from torch import Tensor

from exactdraw.gibbs.integrals.integral import Collapse
from exactdraw.gibbs.target import Target
from exactdraw.gibbs.update import Clock, Step, Update
from exactdraw.model.host import Function, Values
from exactdraw.model.model import Model
from exactdraw_pyro import private


class _Potential(torch.autograd.Function):
    """Hands autograd a gradient that has already been computed."""

    @staticmethod
    def forward(ctx: Any, energy: Tensor, gradients: Any, *_: Tensor) -> Tensor:
        ctx.gradients = gradients
        return energy.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Any, ...]:
        return None, None, *(upstream * gradient for gradient in ctx.gradients)


class Nuts(Update):
    """`kernel` is a user's kernel whose settings to use. The tuning is a copy of it, at work.

    The potential takes the other sites as inputs, so it is never stale, and it is always compiled,
    whatever `jit_compile` says.
    """

    statistics = ("diverging",)

    def __init__(
        self, model: Model, sites: Sequence[str], reason: str, kernel: HMC | None = None
    ) -> None:
        super().__init__(model, sites, reason)
        self._target = Target(Collapse(model), sites)
        self._kernel = kernel or NUTS(potential_fn=torch.sum)
        self.label = type(self._kernel).__name__
        self._enter = model.compile(lambda values: self._target.enter(None, values, (), ()))
        self._energy = model.compile(self._energy_and_gradients)
        self._leave = model.compile(lambda context, x: self._target.locate(context, (), x).values)

    def compile(self, fn: Function) -> Function:
        return fn

    def init(self, key: Any, values: Values, num_warmup: int) -> HMC:
        kernel = private.with_potential(self._kernel, self._potential)
        kernel.initial_params = self._parts(values)
        with torch.enable_grad():
            kernel.setup(num_warmup)
        return kernel

    def step(self, key: Any, values: Values, tuning: HMC, clock: Clock) -> Step:
        old = self._parts(values)
        divergences = private.divergences_of(tuning)
        tuning.clear_cache()
        with torch.enable_grad():
            new = tuning.sample(old)
        if not all(torch.equal(new[name], old[name]) for name in old):
            values = self._leave(self._context, self._join(new))
        diverging = self.model.array(private.divergences_of(tuning) > divergences)
        return Step(values, tuning, {"diverging": diverging})

    def _parts(self, values: Values) -> dict[str, Tensor]:
        self._context, position = self._enter(values)
        return {
            name: torch.clone(position[span]) for name, span in self._target.plain.slices.items()
        }

    def _join(self, parts: dict[str, Tensor]) -> Tensor:
        return torch.cat([parts[name].detach() for name in self._target.names])

    def _potential(self, parts: dict[str, Tensor]) -> Tensor:
        ordered = [parts[name] for name in self._target.names]
        return _Potential.apply(*self._energy(self._context, self._join(parts)), *ordered)

    def _energy_and_gradients(self, context: Values, position: Tensor) -> tuple[Any, ...]:
        energy, gradient = self.be.value_and_grad(
            lambda x: -self._target.log_density(context, (), x), position
        )
        gradient = torch.nan_to_num(gradient, 0.0, 0.0, 0.0)
        return energy, tuple(gradient[span] for span in self._target.plain.slices.values())
