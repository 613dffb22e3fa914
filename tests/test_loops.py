"""The loops and the root finder that the whole core shares, eager and traced."""

import jax
import numpy as np
import pytest
from scipy import special

from exactdraw import newton
from exactdraw.loops import draw_in_chunks, in_chunks, iterate


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("differentiable", [False, True])
def test_iterate_stops_when_finished_or_at_the_limit(host, be, mapped, differentiable):
    def double(x):
        return iterate(be, lambda x: x < 100, lambda x: 2 * x, x, 5, differentiable=differentiable)

    starts = host.array([1.0, 30.0, 200.0])
    ends = be.vmap(double)(starts) if mapped else [double(x) for x in starts]
    assert list(map(float, ends)) == [32, 120, 200]
    if differentiable:
        slopes = host.grad(lambda x: be.vmap(double)(x).sum())(starts)
        assert slopes.tolist() == [32, 4, 1]


@pytest.mark.parametrize(("axis", "size"), [(0, 3), (-1, 4), (0, 7), (-1, 1)])
def test_chunks_give_the_result_of_one_call(host, be, axis, size):
    x, widths = np.arange(49.0).reshape(7, 7), []

    def fn(a, b):
        widths.append(a.shape[axis])
        return a * b, a.sum(1 + axis)

    product, total = host.jit(lambda x: in_chunks(be, fn, [x, x + 1], size, axis))(host.array(x))
    np.testing.assert_array_equal(product, x * (x + 1))
    np.testing.assert_array_equal(total, x.sum(1 + axis))
    assert max(widths) <= size


def test_each_chunk_draws_its_own_numbers(host, be):
    def draw(key, chunk):
        return be.uniform(key, chunk.shape, chunk)

    key = jax.random.key(0) if host.name == "numpyro" else None
    assert len(set(draw_in_chunks(be, key, draw, [host.array(np.zeros(50))], 7).tolist())) == 50


def test_newton_converges_where_its_plain_steps_diverge(host, be):
    wanted = host.array([1e-4, 0.3, 0.9, 0.5])

    def step(_, x):
        miss = be.sigmoid(x) - wanted
        proposal = x - miss / (be.sigmoid(x) * be.sigmoid(-x))
        return newton.Step(miss < 0, proposal, abs(miss) < 1e-12)

    start, active = 0 * wanted + 20, wanted != 0.5
    solve = host.jit(lambda x: newton.find_root(be, step, x, (x - 60, x + 60), active, 30))
    np.testing.assert_allclose(solve(start), [*special.logit([1e-4, 0.3, 0.9]), 20])
