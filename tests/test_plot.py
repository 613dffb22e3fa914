"""The pictures show the numbers that they name."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

from exactdraw import plot


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def curves(ax):
    return {line.get_label(): line.get_data() for line in ax.lines}


def normal_draws(host, dim):
    proposal = host.dist.Normal(host.array([0.0] * dim), host.array(2.0)).to_event(1)
    return host.draw(host.ed.rejection, lambda x: -x @ x / 2, proposal, 5000, progress_bar=False)


def test_rejection_in_two_dimensions_holds_the_draws(host):
    draws = normal_draws(host, 2)
    ax = plot.rejection(draws)
    assert [text.get_text() for text in ax.get_legend().texts] == ["proposal", "accepted", "target"]
    np.testing.assert_array_equal(ax.collections[1].get_offsets(), host.numpy(draws.samples)[:2000])
    outer, inner = ax.collections[2].get_paths()
    np.testing.assert_allclose(np.hypot(*outer.vertices.T), 4, rtol=0.01)
    np.testing.assert_allclose(np.hypot(*inner.vertices.T), 2, rtol=0.01)


def test_rejection_in_one_dimension_normalises_the_target(pyro_host):
    x, y = curves(plot.rejection(normal_draws(pyro_host, 1)))["target"]
    np.testing.assert_allclose(y, stats.norm.pdf(x), rtol=0.04)


def test_envelope_holds_the_target_between_squeeze_and_hull(pyro_host):
    found = curves(plot.envelope(pyro_host.ed.ars(lambda x: 7 - (x - 1e3) ** 2 / 2, 500)))
    x, target = found["target"]
    np.testing.assert_allclose(target, stats.norm.pdf(x, 1e3), rtol=1e-4)
    assert np.all(found["squeeze"][1] - 1e-9 <= target)
    assert np.all(target <= found["hull"][1] + 1e-9)


def test_inclusion_ranks_the_coins(pyro_host):
    ax = plot.inclusion(pyro_host.ed.NonZeroBernoulli(pyro_host.array([0.2, 0.5])))
    np.testing.assert_allclose(curves(ax)["independent"], [[1, 2], [0.5, 0.2]])
    heights = np.unique(ax.collections[0].get_paths()[0].vertices[:, 1])
    np.testing.assert_allclose(heights, [0, 0.2 / 0.6, 0.5 / 0.6])


@pytest.mark.parametrize("picture", [plot.envelope, plot.inclusion, plot.rejection])
def test_anything_else_is_refused(picture):
    with pytest.raises(ValueError, match="must be"):
        picture(np.zeros(3))
