"""The hull is a proper density that `propose` follows, whatever the tangents."""

from importlib import import_module

import numpy as np
import pytest
from scipy import integrate, stats

from exactdraw.envelope import hull as hulls

INF = np.inf
# points, values, slopes, low, high
TANGENTS = {
    "concave": ([-2, 0, 0.5, 2], [-2, 0, -0.125, -2], [2, 0, -0.5, -2], -INF, INF),
    "two modes": ([-3, -1, 1, 3], [0, -1, -2, 1], [1, -2, 2, -1], -INF, INF),
    "flat": ([0.1, 0.2, 0.5, 1], [3, 3, 3, 3], [0, 0, 0, 0], 0, 1),
    "straight": ([0, 1, 2, 3], [0, -1, -2, -3], [-1, -1, -1, -1], 0, INF),
    "parallel": ([0, 1, 2, 3], [0, 1, -2, 0], [-1, -1, -1, -1], -1, 5),
    "repeated": ([-1, -1, 1, 1], [0, 0, 0, 0], [1, 1, -1, -1], -INF, INF),
    "wall": ([-1, 0, 1, 3], [-1, 0, -1, -2e30], [1, 0, -1, -1e30], -INF, INF),
}


def backend(host):
    module = import_module(f"exactdraw_{host.name}.backend")
    return module.JAX if host.name == "numpyro" else module.TORCH


@pytest.mark.parametrize("name", TANGENTS)
def test_proposals_follow_the_height(any_host, name):
    host, be, lanes = any_host, backend(any_host), 40_000
    *tangents, low, high = TANGENTS[name]
    tangents = (host.array(np.tile(np.array(x, float)[:, None], lanes)) for x in tangents)
    hull = hulls.build(be, *tangents, low, high)
    x, height = hulls.propose(be, hull, *host.array(np.random.default_rng(0).random((2, lanes))))
    np.testing.assert_allclose(height, hulls.height(be, hull, x), atol=1e-5)

    grid = np.linspace(max(low, -20), min(high, 20), lanes)
    density = np.exp(host.numpy(hulls.height(be, hull, host.array(grid))))
    mass = integrate.cumulative_trapezoid(density, grid, initial=0)
    np.testing.assert_allclose(np.exp(host.numpy(hull.log_mass[:, 0])).sum(), mass[-1], rtol=2e-3)
    assert stats.kstest(host.numpy(x), lambda t: np.interp(t, grid, mass / mass[-1])).pvalue > 1e-4
