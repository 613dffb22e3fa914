"""Pyro's NUTS or HMC as one move of a plan."""

import copy
from typing import Any

import torch
from pyro.infer import NUTS

from exactdraw.backend import Array, Key
from exactdraw.gibbs.block import Block
from exactdraw.gibbs.model import Model, Values
from exactdraw.gibbs.sweep import Clock, Move, Statistics, Task


class _Potential(torch.autograd.Function):
    """Hands autograd a gradient that has already been computed."""

    @staticmethod
    def forward(ctx: Any, energy: Array, gradients: Any, *_: Array) -> Array:
        ctx.gradients = gradients
        return energy.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Array) -> tuple[Any, ...]:
        return None, None, *(upstream * gradient for gradient in ctx.gradients)


class Nuts(Move):
    """`task.options` is a user's kernel whose settings to use, or None.

    The potential takes the other sites as inputs, so it is never stale, and it is always compiled,
    whatever `jit_compile` says.
    """

    label = "NUTS"
    statistics = ("diverging",)

    def __init__(self, model: Model, task: Task, num_warmup: int) -> None:
        super().__init__(model, task, num_warmup)
        self.block = Block(model, task.sites)
        self._energy = model.host.compile(self._energy_and_gradients)

    def init(self, key: Key, values: Values) -> tuple[()]:
        self._kernel = copy.copy(self.task.options or NUTS(potential_fn=self._potential))
        self._kernel._adapter = copy.deepcopy(self._kernel._adapter)
        self._kernel.cleanup()
        self._kernel.model, self._kernel.potential_fn = None, self._potential
        self._kernel.initial_params = self._enter(values)
        with torch.enable_grad():
            self._kernel.setup(self.num_warmup)
        return ()

    def step(
        self, key: Key, values: Values, tuning: tuple[()], clock: Clock
    ) -> tuple[Values, tuple[()], Statistics]:
        kernel, old = self._kernel, self._enter(values)
        divergences = len(kernel._divergences)
        kernel.clear_cache()
        with torch.enable_grad():
            new = kernel.sample(old)
        if not all(torch.equal(new[name], old[name]) for name in old):
            values = self.block.unflatten(values, self._join(new))[0]
        return values, (), {"diverging": len(kernel._divergences) > divergences}

    def _enter(self, values: Values) -> Values:
        self._values = values
        return {
            name: self.model.unconstrain(values, name).detach().clone() for name in self.block.names
        }

    def _join(self, free: Values) -> Array:
        return torch.cat([free[name].detach().reshape(-1) for name in self.block.names])

    def _potential(self, free: Values) -> Array:
        ordered = {name: free[name].detach() for name in self.block.names}
        return _Potential.apply(*self._energy(self._values, ordered), *map(free.get, ordered))

    def _energy_and_gradients(
        self, values: Values, free: Values
    ) -> tuple[Array, tuple[Array, ...]]:
        energy, gradient = self.be.value_and_grad(
            lambda vector: -self.block.log_density(values, vector), self._join(free)
        )
        parts = gradient.split(list(self.block.sizes.values()))
        return energy, tuple(
            g.reshape(x.shape).to(x.dtype) for g, x in zip(parts, free.values(), strict=True)
        )
