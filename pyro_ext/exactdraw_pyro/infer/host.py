"""A Pyro model with its arguments, as the core's `Host`."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import pyro
import torch
from pyro import distributions as dist
from pyro import poutine
from pyro.distributions.torch_distribution import ExpandedDistribution
from pyro.distributions.util import scale_and_mask
from pyro.poutine.util import site_is_subsample

from exactdraw.backend import Array, Key, Shape
from exactdraw.gibbs import refusals
from exactdraw.gibbs.model import Fn, Run, Values
from exactdraw.gibbs.sites import Field, Statement
from exactdraw.tracing import graph
from exactdraw.tracing.graph import Node
from exactdraw_pyro.backend import TORCH
from exactdraw_pyro.infer import operations, tracing
from exactdraw_pyro.infer.compiling import Compiled

_WRAPPERS = (torch.distributions.Independent, ExpandedDistribution, dist.MaskedDistribution)
# A site's distribution is built before the site is sampled, so these depend on earlier sites only.
_OF_THE_LAW = {"low", "high", "loc", "scale", "logits", "at_least", "at_most"}
_REPEATS = 4


class _Substitute(poutine.messenger.Messenger):
    """Gives each latent site its value; one without a value gets a feasible one."""

    def __init__(self, values: Values) -> None:
        super().__init__()
        self._values = values

    def _pyro_sample(self, msg: dict[str, Any]) -> None:
        if msg["is_observed"] or site_is_subsample(msg):
            return
        law = msg["fn"]
        if msg["name"] in self._values:
            msg["value"] = self._values[msg["name"]]
        elif isinstance(law, dist.ImproperUniform) or isinstance(
            getattr(law, "base_dist", None), dist.ImproperUniform
        ):
            bijection = torch.distributions.biject_to(law.support)
            msg["value"] = bijection(torch.zeros(bijection.inverse_shape(law.shape())))
        elif law.support.is_discrete:
            msg["value"] = law.sample()
        else:
            bijection, value = torch.distributions.biject_to(law.support), law.sample()
            msg["value"] = bijection(value.new_zeros(bijection.inverse_shape(value.shape)))
        msg["done"] = True


class PyroHost:
    be = TORCH
    trials_at_once = 8
    biject_to = staticmethod(torch.distributions.biject_to)

    def __init__(self, model: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> None:
        self._model, self._args, self._kwargs = model, args, kwargs
        self.traceable = True

    def example(self) -> Run:
        return self.run({})

    def sites(self, values: Values) -> Any:
        """Pyro's own trace of a run."""
        with poutine.block(), pyro.validation_enabled(False), poutine.trace() as tracer:
            _Substitute(values)(self._model)(*self._args, **self._kwargs)
        return tracer.trace

    def run(self, values: Values) -> Run:
        statements, deterministic = {}, {}
        with pyro.validation_enabled(False):
            for name, site in self.sites(values).nodes.items():
                if site_is_subsample(site):
                    if site["value"].numel() < site["fn"].size:
                        raise refusals.subsampling(name)
                elif site["type"] == "sample" and site["infer"].get("_deterministic"):
                    deterministic[name] = site["value"]
                elif site["type"] == "sample":
                    statements[name] = _statement(site)
        return Run(statements, deterministic)

    def zero(self, like: Array) -> Array:
        return like.new_zeros(())

    def draw(self, key: Key, law: Any, shape: Shape) -> Array:
        return law.expand(shape[: len(shape) - len(law.event_shape)]).sample()

    def compile(self, fn: Fn) -> Fn:
        return Compiled(fn) if self.traceable else fn  # type: ignore[return-value]

    def trace(
        self, fn: Callable[..., dict[Field, Any]], inputs: dict[Any, Array]
    ) -> dict[Field, Node]:
        with torch.no_grad():
            runs = [fn(inputs) for _ in range(_REPEATS)]
            _require_repeatable(runs)
            try:
                nodes = tracing.trace(fn, inputs, differentiable=True)
            except RuntimeError:  # It has just run, so this says only that it cannot be traced.
                self.traceable = False
                return _opaque(fn, inputs, runs[0])
        terms = {name: node for (what, name), node in nodes.items() if what == "log_prob"}
        if noisy := [name for name, node in terms.items() if operations.RANDOM in node.inputs]:
            raise refusals.hidden_randomness(noisy)
        return nodes


def _require_repeatable(runs: list[dict[Field, Any]]) -> None:
    noisy = {
        name
        for run in runs[1:]
        for (what, name), x in run.items()
        if what == "log_prob" and not torch.allclose(x, runs[0][what, name], equal_nan=True)
    }
    if noisy:
        raise refusals.hidden_randomness(noisy)


def _opaque(
    fn: Callable[..., Any], inputs: dict[Any, Array], outputs: dict[Field, Any]
) -> dict[Field, Node]:
    """A graph of one step, which runs the model and may mix all that it is given."""
    sources = [graph.input_node(key, tuple(x.shape)) for key, x in inputs.items()]

    def run(*arrays: Array) -> dict[Field, Array]:
        found = fn(dict(zip(inputs, arrays, strict=True)))
        return {field: torch.as_tensor(x) for field, x in found.items()}

    whole, nodes, order = Node("Python code", (), run, sources), {}, list(inputs)
    for (what, name), x in outputs.items():
        node = Node(
            "Python code", tuple(torch.as_tensor(x).shape), itemgetter((what, name)), [whole]
        )
        node.links = [graph.Axes(source, (None,) * len(source.shape)) for source in sources]
        if what in _OF_THE_LAW:
            node.inputs = frozenset(order[: order.index(name)])
        nodes[what, name] = node if torch.is_tensor(x) else graph.constant(torch.tensor(x))
    return nodes


def _statement(site: dict[str, Any]) -> Statement:
    law, value = site["fn"], torch.as_tensor(site["value"])
    log_prob = scale_and_mask(law.log_prob(value), site["scale"], site["mask"])
    weight = _per_element(site["scale"], law, log_prob)
    if site["mask"] is not None:
        weight = weight * _per_element(site["mask"], law, log_prob)
    while isinstance(law, _WRAPPERS):
        if isinstance(law, dist.MaskedDistribution):
            weight = weight * _per_element(law._mask, law, log_prob)
        law = law.base_dist
    return Statement(value, site["is_observed"], log_prob, law, weight)


def _per_element(factor: Any, law: Any, like: Array) -> Array:
    return TORCH.asarray(factor, like)[(..., *(None,) * len(law.event_shape))]
