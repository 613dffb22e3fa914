"""Statements written in a loop are computed together, and give what they give one by one."""

import numpy as np
import pytest

from exactdraw.model import summing
from exactdraw.tracing import graph, rolling
from tests.gibbs.support import traced


def looped(h, turns):
    """Equal and unequal constants, a chain, a wall, and two laws that take turns."""
    rng = np.random.default_rng(0)

    def model():
        scale = h.sample("scale", h.dist.HalfNormal(1.0))
        level = h.sample("level", h.dist.Normal(0.0, 1.0))
        for t in range(turns):
            level = h.sample(f"level_{t}", h.dist.Normal(0.9 * level, scale))
            data = h.array(np.arange(3.0) + t)
            law = h.dist.Poisson(level + 5 + t) if t % 2 else h.dist.Laplace(level, 1.0 + t)
            h.sample(f"y_{t}", law, obs=data)
            h.factor(f"same_{t}", -scale)

    model = traced(h, model)
    values = {name: h.array(rng.uniform(0.5, 2)) for name in model.sites}
    return model, values


@pytest.mark.parametrize("turns", [3, 12])
def test_terms_and_gradients_are_those_of_the_loop(any_host, turns):
    h = any_host
    model, values = looped(h, turns)
    nodes = [term.node for term in model.terms]
    found = summing.arrays(model, values, model.terms)
    for ours, expected in zip(found, graph.evaluate(nodes, values), strict=True):
        np.testing.assert_allclose(h.numpy(ours), h.numpy(expected).ravel(), rtol=1e-5)

    def rolled(scale):
        return summing.total(model, values | {"scale": scale}, model.terms)

    def one_by_one(scale):
        return sum(term.sum() for term in graph.evaluate(nodes, values | {"scale": scale}))

    ours, expected = (model.be.value_and_grad(fn, values["scale"]) for fn in (rolled, one_by_one))
    np.testing.assert_allclose([*map(float, ours)], [*map(float, expected)], rtol=1e-4)


def test_the_number_of_operations_does_not_grow_with_the_loop(single_host):
    def operations(turns):
        model, values = looped(single_host, turns)
        rolls = rolling.roll(model.be, [term.node for term in model.terms], values)
        return sum(node.run is not None for node in graph.ancestry(each.node for each in rolls))

    assert operations(30) == operations(10)
