"""A Pyro model with its arguments, as the core's `Host`."""

import math
from collections.abc import Callable, Collection
from functools import cached_property, partial
from typing import Any

import torch
from pyro import distributions as dist
from pyro import poutine
from pyro.distributions.torch_distribution import ExpandedDistribution
from pyro.distributions.util import scale_and_mask
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import biject_to

from exactdraw.model import refusals, start
from exactdraw.model.families import families_by_type
from exactdraw.model.host import Field, Run, Simulation, Statement, UntraceableError, Values
from exactdraw.model.sites import innermost
from exactdraw.tracing.graph import Node
from exactdraw_pyro import private
from exactdraw_pyro.infer import tracing
from exactdraw_pyro.infer.compiling import KERNEL_BACKEND, Compiled
from exactdraw_pyro.validation import unvalidated

_WRAPPERS = (torch.distributions.Independent, ExpandedDistribution, dist.MaskedDistribution)
_FAMILIES = families_by_type(dist, torch.distributions)
_MODERATE_RADIUS = 2
_REPEATS = 4

Site = dict[str, Any]


class _Substitute(poutine.messenger.Messenger):
    """Gives each latent site its value, or else the one that `choose` makes for it."""

    def __init__(self, values: Values, choose: Callable[[Site], Tensor]) -> None:
        super().__init__()
        self._values = values
        self._choose = choose

    def _pyro_sample(self, msg: Site) -> None:
        if msg["is_observed"] or site_is_subsample(msg):
            return
        value: Tensor = (
            self._values[msg["name"]] if msg["name"] in self._values else self._choose(msg)
        )
        support = innermost(msg["fn"].support)
        # Another site may have moved the support, and the model may use the value as an index.
        has_ends = hasattr(support, "upper_bound") and not support.event_dim
        if support.is_discrete and has_ends and not private.is_recording():
            inside = value.clamp(max=support.upper_bound).clamp(min=support.lower_bound)
            if not torch.equal(inside, value):
                msg["infer"]["outside"] = inside != value
                value = inside.to(value.dtype)
        msg["value"] = value
        msg["done"] = True


class PyroHost:
    """See `exactdraw.model.host.Host` for what each member means."""

    be: Any = KERNEL_BACKEND
    constraints = dist.constraints
    index_dtype = torch.int64
    runs_in_python = True
    call_cost = 500_000
    biject_to = staticmethod(biject_to)
    unvalidated = staticmethod(unvalidated)
    compile: Any = Compiled

    def __init__(self, model: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> None:
        self._model = model
        self._args = args
        self._kwargs = kwargs

    def example(self) -> Run:
        return self._example

    def run(self, values: Values) -> Run:
        return self._run(values, partial(_moderate, radius=0))

    def simulate(self, key: Any, given: Values, moderate: Collection[str]) -> Simulation:
        def choose(site: Site) -> Tensor:
            is_moderate = site["name"] in moderate or isinstance(
                _unwrapped(site["fn"]), dist.ImproperUniform
            )
            return _moderate(site) if is_moderate else site["fn"].sample()

        with torch.no_grad():
            try:
                run = self._run(given, choose)
            except RuntimeError:  # Wild draws from a vague prior are no parameters to draw with.
                run = self._run(given, _moderate)
            return start.summarise(self, run)

    def initial_values(self, strategy: Callable[[Site], Tensor]) -> Values:
        """What one of Pyro's `init_strategy` functions makes of the continuous sites."""

        def choose(site: Site) -> Tensor:
            return site["fn"].sample() if site["fn"].support.is_discrete else strategy(site)

        statements = self._run({}, choose).statements.items()
        return {
            n: torch.detach(s.value)
            for n, s in statements
            if not (s.observed or s.law.support.is_discrete)
        }

    def sites(self) -> dict[str, Site]:
        """Pyro's own record of a run."""
        return self._sites({}, _moderate)

    def trace(self, fn: Callable[[Values], dict[Field, Any]], example: Values) -> dict[Field, Node]:
        with torch.no_grad():
            _require_repeatable([fn(example) for _ in range(_REPEATS)])
        try:
            nodes = tracing.trace(fn, example)
        except (
            RuntimeError
        ) as error:  # It has just run, so this says only that it cannot be traced.
            raise UntraceableError from error
        terms = {name: node for (what, name), node in nodes.items() if what == "log_prob"}
        if noisy := [name for name, node in terms.items() if tracing.RANDOM in node.inputs]:
            raise refusals.hidden_randomness(noisy)
        return nodes

    def can_differentiate(self, fn: Callable[..., Any], first: Values, second: Values) -> bool:
        varied = {name: torch.as_tensor(x).clone().requires_grad_() for name, x in first.items()}
        try:
            with torch.enable_grad():
                torch.autograd.grad(fn(varied, second), list(varied.values()), allow_unused=True)
        except RuntimeError:
            return False
        return True

    def zero(self, like: Any) -> Any:
        return like.new_zeros(())

    def argument(self, x: Any, like: Any) -> Any:
        return torch.tensor(x, dtype=like.dtype, device=like.device)

    def seed(self, key: Any) -> int:
        return int(torch.randint(2**62, ()))

    @cached_property
    def _example(self) -> Run:
        with torch.no_grad():
            return self.run({})

    def _sites(self, values: Values, choose: Callable[[Site], Tensor]) -> dict[str, Site]:
        with unvalidated(), poutine.trace() as tracer:
            _Substitute(values, choose)(self._model)(*self._args, **self._kwargs)
        return tracer.trace.nodes

    def _run(self, values: Values, choose: Callable[[Site], Tensor]) -> Run:
        run = Run({}, {}, {})
        for name, site in self._sites(values, choose).items():
            if site_is_subsample(site):
                if site["value"].numel() < site["fn"].size:
                    raise refusals.subsampling(name)
            elif site["type"] == "sample":
                # A deterministic site counts all its axes as its event, whatever plates it is in.
                rank = 0 if site["infer"].get("_deterministic") else site["fn"].event_dim
                plates = (plate for plate in site["cond_indep_stack"] if plate.dim is not None)
                run.plates[name] = {plate.dim - rank: plate.name for plate in plates}
                if _is_deterministic(site):
                    run.deterministic[name] = site["value"]
                    continue
                with unvalidated():
                    run.statements[name] = _statement(site)
        return run


def _moderate(site: Site, radius: float = _MODERATE_RADIUS) -> Tensor:
    """A value near 0 on the unconstrained scale, or a draw for a site that has no such scale."""
    law = site["fn"]
    is_improper = isinstance(_unwrapped(law), dist.ImproperUniform)
    like = torch.zeros(law.shape()) if is_improper else law.sample()
    try:
        bijection = biject_to(law.support)
    except NotImplementedError:
        return like
    return bijection(
        radius * (2 * torch.rand_like(like.new_zeros(bijection.inverse_shape(like.shape))) - 1)
    )


def _require_repeatable(runs: list[dict[Field, Any]]) -> None:
    noisy = {
        name
        for run in runs[1:]
        for (what, name), x in run.items()
        if what == "log_prob" and not torch.allclose(x, runs[0][what, name], equal_nan=True)
    }
    if noisy:
        raise refusals.hidden_randomness(noisy)


def _is_deterministic(site: Site) -> bool:
    """Whether a site is a point mass that does not count, as a reparameterised one is."""
    law = site["fn"]
    while isinstance(law, _WRAPPERS) and not isinstance(law, dist.MaskedDistribution):
        law = law.base_dist
    is_masked_out = isinstance(law, dist.MaskedDistribution) and private.mask_of(law) is False
    return site["is_observed"] and is_masked_out and isinstance(_unwrapped(law), dist.Delta)


def _unwrapped(law: Any) -> Any:
    return _unwrapped(law.base_dist) if isinstance(law, _WRAPPERS) else law


def _statement(site: Site) -> Statement:
    law = site["fn"]
    value = torch.as_tensor(site["value"])
    weights = [_per_element(x, law, value) for x in (site["scale"], site["mask"]) if x is not None]
    inner = law
    while isinstance(inner, _WRAPPERS):
        if isinstance(inner, dist.MaskedDistribution):
            weights.append(_per_element(private.mask_of(inner), inner, value))
        inner = inner.base_dist
    weight: Tensor = math.prod(weights)
    if site["is_observed"] and weight.ndim and value.numel() and not inner.event_shape:
        value = _without_masked_values(value, weight)
    unscaled = KERNEL_BACKEND.as_float(scale_and_mask(law.log_prob(value), mask=site["mask"]))
    log_prob = scale_and_mask(unscaled, site["scale"])
    if "outside" in site["infer"]:
        log_prob = log_prob - math.inf
    family = _FAMILIES.get(type(inner))
    return Statement(
        value, site["is_observed"], log_prob, unscaled, inner, inner.support, family, weight
    )


def _without_masked_values(value: Tensor, weight: Tensor) -> Tensor:
    """A value that counts in place of each masked one, which may be NaN or a code such as -999."""
    value, weight = torch.broadcast_tensors(value, weight)
    counted = value.reshape(-1).index_select(0, weight.reshape(-1).argmax(0, keepdim=True))
    return torch.where(weight == 0, counted[0], value)


def _per_element(factor: Any, law: Any, like: Tensor) -> Tensor:
    dtype = KERNEL_BACKEND.as_float(like).dtype
    return KERNEL_BACKEND.asarray(factor, like, dtype)[(..., *(None,) * len(law.event_shape))]
