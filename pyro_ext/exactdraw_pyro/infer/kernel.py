"""A plan of the core's updates as a Pyro kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from pyro.infer.mcmc.mcmc_kernel import MCMCKernel

from exactdraw.gibbs.rules import Planning
from exactdraw.gibbs.sampler import Sampler
from exactdraw.gibbs.sweep import Chain
from exactdraw.gibbs.update import Update
from exactdraw.model import start
from exactdraw.model.host import Values
from exactdraw.model.model import Model
from exactdraw_pyro.infer.dtypes import Restore
from exactdraw_pyro.infer.host import PyroHost
from exactdraw_pyro.infer.nuts import Nuts


class Kernel(MCMCKernel):
    """A subclass says which updates move the sites that it is given."""

    def __init__(
        self, model: Callable[..., Any], *, init_strategy: Callable[..., Any] | None = None
    ) -> None:
        if not callable(model):
            raise ValueError(f"model must be a function with `sample` statements, not {model!r}.")
        self.model = model
        self.init_strategy = init_strategy
        self.transforms: dict[str, Restore] | None = None
        self.cleanup()

    def plan(self, planning: Planning, names: Sequence[str]) -> Sequence[Update]:
        raise NotImplementedError

    def strategic_values(self, host: PyroHost, names: Sequence[str]) -> Values:
        """The starting values that `init_strategy` gives to some sites."""
        found = host.initial_values(self.init_strategy) if self.init_strategy else {}
        return {name: found[name] for name in names if name in found}

    @torch.inference_mode(False)
    def sampler_for(self, args: Any, kwargs: dict[str, Any]) -> Sampler:
        """The sampler of the model with these arguments."""
        probe = start.verified(Model(PyroHost(self.model, args, kwargs)), None)
        return Sampler(probe.model, self.plan, list(probe.model.sites), Nuts, probe)

    def cleanup(self) -> None:
        self._initial: Values | None = None
        self._run: _Run | None = None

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

    # The updates need gradients, which inference mode would silently set to zero.
    @torch.inference_mode(False)
    def setup(self, warmup_steps: int, *args: Any, **kwargs: Any) -> None:
        given, self._initial = self._initial or {}, None
        sampler = self.sampler_for(args, kwargs)
        model = sampler.model
        if unknown := [name for name in getattr(self, "_saved", ()) if name not in model.sites]:
            raise ValueError(
                f"save_params names {unknown}, but the latent sites are {list(model.sites)}. "
                "Deterministic sites come from `to_arviz` or `Predictive`."
            )
        with torch.no_grad():
            host: Any = model.host
            given = self.strategic_values(host, sampler.names) | given
            chain = sampler.start(None, start.check_given(model, given), warmup_steps)
        self._run = _Run(sampler, chain, warmup_steps)
        self._initial = chain.values
        self.transforms = {name: Restore(x.dtype) for name, x in chain.values.items()}

    @torch.inference_mode(False)
    def sample(self, params: Values) -> Values:
        assert self._run is not None, "`setup` must be called before `sample`."
        with torch.no_grad():
            return self._run.advance(params)

    def logging(self) -> dict[str, str]:
        statistics = self._run.chain.statistics if self._run else {}
        return {name: f"{float(x):.2g}" for name, x in list(statistics.items())[:2]}

    def diagnostics(self) -> dict[str, Any]:
        """The sweeps that diverged, and each statistic for every sweep after warm-up."""
        assert self._run is not None
        history = self._run.history
        found: dict[str, Any] = {"divergences": [k for k, (bad, _) in enumerate(history) if bad]}
        for name in self._run.chain.statistics:
            found[name] = [float(statistics[name]) for _, statistics in history]
        return found

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the kernel's settings, not a chain in progress."""
        return vars(self) | {"_run": None}


class _Run:
    """One chain in progress."""

    def __init__(self, sampler: Sampler, chain: Chain, num_warmup: int) -> None:
        self._sampler = sampler
        self.chain = chain
        self._num_warmup = num_warmup
        self._sweeps = 0
        self.history: list[tuple[Any, Any]] = []

    def advance(self, values: Values) -> Values:
        model = self._sampler.model
        chain = self.chain._replace(values={name: values[name] for name in model.sites})
        self.chain = self._sampler.step(None, chain, model.index(self._sweeps), self._num_warmup)
        self._sweeps += 1
        if self._sweeps > self._num_warmup:
            self.history.append((self.chain.diverging, self.chain.statistics))
        return self.chain.values
