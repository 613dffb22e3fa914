"""The slow path: a graph of one step, which runs the model itself and may mix all it is given."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import numpy as np

from exactdraw.backend import Array, Backend
from exactdraw.model.host import Field, Host, Run, Values
from exactdraw.tracing import graph
from exactdraw.tracing.graph import Node

_NAME = "Python code"


def opaque_graph(
    host: Host, read: Callable[[Values], dict[Field, Any]], example: Run
) -> dict[Field, Node]:
    """The nodes of what `read` returns for the latent values of a model."""
    be = host.be
    latent = {name: s.value for name, s in example.statements.items() if not s.observed}
    inputs = {name: graph.input_node(name, tuple(x.shape)) for name, x in latent.items()}

    def run(*arrays: Array) -> dict[Field, Array]:
        found = read(dict(zip(inputs, arrays, strict=True)))
        return {field: be.asarray(x) for field, x in found.items()}

    whole = Node(_NAME, (), run, list(inputs.values()))
    blanks = (be.xp.broadcast_to(host.zero(x), x.shape) for x in latent.values())
    nodes = {}
    for (what, name), x in run(*(latent.values() if host.runs_in_python else blanks)).items():
        node = Node(_NAME, tuple(x.shape), itemgetter((what, name)), [whole])
        node.links = [graph.Axes(source, (None,) * len(source.shape)) for source in inputs.values()]
        if name in latent and what not in ("log_prob", "deterministic"):
            # A distribution is built before its site is sampled, so it rests on earlier ones only.
            node.inputs = frozenset(list(latent)[: list(latent).index(name)])
            if what == "value":
                node = inputs[name]
            elif not node.inputs or (what in ("low", "high") and _has_fixed_support(example, name)):
                node = graph.constant(x)
        nodes[what, name] = node
    return nodes


def has_true_slope(be: Backend, fn: Callable[..., Array], x: Array) -> bool:
    """False if differences contradict the gradient, as they do once Python has read a value."""
    eps = float(be.xp.finfo(x.dtype).eps)
    direction = be.asarray(np.random.default_rng(0).uniform(0.5, 1, x.shape), x)
    step = eps ** (1 / 3) * direction * be.xp.where(x == 0, 1.0, x)
    height, gradient = be.value_and_grad(fn, x)
    predicted = float(be.xp.sum(gradient * step))
    found = float(fn(x + step) - fn(x - step)) / 2
    rounding = 4 * eps * (1 + abs(float(height)))
    return not abs(found - predicted) > (abs(found) + abs(predicted)) / 10 + rounding


def _has_fixed_support(example: Run, name: str) -> bool:
    """Whether the whole class shares one support, which no parameter can then move."""
    law = example.statements[name].law
    return type(law).support is law.support
