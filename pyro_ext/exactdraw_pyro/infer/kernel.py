"""A plan of the core's moves as a Pyro kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from pyro.infer.mcmc.mcmc_kernel import MCMCKernel

from exactdraw.gibbs import start
from exactdraw.gibbs.model import Model, Values
from exactdraw.gibbs.planner import Plan
from exactdraw.gibbs.sweep import Statistics, Sweep, report
from exactdraw_pyro.infer.dtypes import Restore
from exactdraw_pyro.infer.host import PyroHost


class Kernel(MCMCKernel):
    """A subclass says which moves update the sites that it is given."""

    def __init__(self, model: Callable[..., Any]) -> None:
        if not callable(model):
            raise ValueError(f"model must be a function with `sample` statements, not {model!r}.")
        self.model = model
        self.transforms: dict[str, Restore] | None = None
        self.cleanup()

    def plan(self, model: Model, names: Sequence[str]) -> Plan:
        raise NotImplementedError

    def cleanup(self) -> None:
        self._initial: Values | None = None
        self._sweep: Any = None

    @property
    def initial_params(self) -> Values | None:
        return self._initial

    @initial_params.setter
    def initial_params(self, params: Values) -> None:
        self._initial = params

    @property
    def save_params(self) -> list[str]:
        return self._saved

    @save_params.setter
    def save_params(self, names: Sequence[str]) -> None:
        # `MCMC` writes the sites in the order given and reads them back in sorted order.
        self._saved = sorted(names)

    # The moves need gradients, which inference mode would silently set to zero.
    @torch.inference_mode(False)
    def setup(self, warmup_steps: int, *args: Any, **kwargs: Any) -> None:
        given, self._initial = self._initial or {}, None
        model = Model(PyroHost(self.model, args, kwargs))
        self._plan = self.plan(model, list(model.sites))
        with torch.no_grad():
            values = start.search(model, None, start.check_given(model, given), given)
            start.require_valid(model, start.faults(model, values), given)
            self._sweep = Sweep(model, self._plan, warmup_steps)
            self._chain = self._sweep.init(None, values)
            self._initial = {**values, **model.derived(values)}
        self._derived = model.host.compile(model.derived) if model.deterministic else lambda _: {}
        self.transforms = {name: Restore(x.dtype) for name, x in self._initial.items()}
        self._steps = 0
        self._history: list[tuple[Statistics, ...]] = []

    @torch.inference_mode(False)
    def sample(self, params: Values) -> Values:
        model = self._sweep.model
        chain = self._chain._replace(values={name: params[name] for name in model.sites})
        with torch.no_grad():
            self._chain = self._sweep.step(
                None, chain, torch.tensor(self._steps, device=model.like.device)
            )
            self._steps += 1
            if self._steps > self._sweep.num_warmup:
                self._history.append(self._chain.statistics)
            return {**self._chain.values, **self._derived(self._chain.values)}

    def diagnostics(self) -> dict[str, Any]:
        """The sweeps that diverged, and each statistic for every sweep after warm-up."""
        reports = [report(self._plan, statistics) for statistics in self._history]
        found: dict[str, Any] = {"divergences": [k for k, (bad, _) in enumerate(reports) if bad]}
        for name in report(self._plan, self._chain.statistics)[1]:
            found[name] = [float(named[name]) for _, named in reports]
        return found

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the kernel's settings, not a chain in progress."""
        transient = ("_chain", "_derived", "_history", "_plan")
        return {k: v for k, v in vars(self).items() if k not in transient} | {"_sweep": None}
