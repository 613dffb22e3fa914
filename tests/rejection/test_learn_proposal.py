import math

import numpy as np
import pandas as pd
import pytest

from benchmarks import shapes
from exactdraw.rejection import training


def learn(host, log_density, init=(0.5, 0.5), **options):
    return host.draw(host.ed.learn_proposal, log_density, init, progress_bar=False, **options)


def draw(host, log_density, proposal, size=20_000):
    return host.draw(host.ed.rejection, log_density, proposal, size, progress_bar=False)


@pytest.mark.slow_in("numpyro")
def test_banana(host, assert_exact, assert_means):
    banana = shapes.banana(host)
    proposal = learn(host, banana.log_density)
    draws = draw(host, banana.log_density, proposal, 100_000)
    assert_exact(host, banana, draws)
    assert draws.num_proposals <= 160_000
    assert draws.num_violations == 0
    assert draws.proposal is proposal
    assert proposal.history.shape == (training.ROUNDS,)

    # As a distribution, it draws from the density that it reports: E[p / q] = 1 for any p.
    assert isinstance(proposal, host.dist.Distribution)
    points = host.draw(proposal.sample, (3, 4099))
    wide = host.dist.Normal(host.array([0.0, 0.0]), 3.0).to_event(1)
    assert_means(np.exp(host.numpy(wide.log_prob(points) - proposal.log_prob(points))), 1)


@pytest.mark.parametrize(
    ("host", "make"),
    [
        ("numpyro", shapes.two_modes),
        ("numpyro", shapes.triangle),
        ("pyro", shapes.badly_scaled),
    ],
    indirect=["host"],
)
def test_other_shapes(host, make, assert_exact):
    """The training is the same code in both hosts, so each shape is tried in one."""
    shape = make(host)
    draws = draw(host, shape.log_density, learn(host, shape.log_density, [0.5] * shape.dim))
    assert_exact(host, shape, draws)
    assert draws.num_proposals <= 4 * len(draws.samples)


def test_samples_reveal_a_mode_that_no_search_would_find(numpyro_host, assert_means):
    host = numpyro_host

    def log_density(x):
        return host.xp.logaddexp(-x @ x / 2, math.log(1e4) - 5e3 * ((x - 1e6) ** 2).sum())

    noise = np.random.default_rng(0).normal(size=(2, 500, 2))
    samples = np.concatenate([noise[0], 1e6 + 0.01 * noise[1]])
    draws = draw(host, log_density, learn(host, log_density, samples=pd.DataFrame(samples)))
    assert_means([host.numpy(draws.samples)[:, 0] > 1e3], 0.5)


@pytest.mark.parametrize(
    ("log_density", "options", "message"),
    [
        (lambda x: x.sum(), {"init": 0.0}, r"shape \(d,\)"),
        (lambda x: x.sum(), {"init": [0.0] * 100}, "Use NUTS"),
        (lambda x: x.sum(), {"init": [0.0, math.nan]}, "init must be finite"),
        (lambda x: x.sum(), {"samples": np.zeros((3, 2))}, "samples must have shape"),
        (lambda x: x, {}, "must return one number"),
        (lambda x: x.sum() * math.nan, {}, "NaN or -inf at init"),
    ],
)
def test_bad_input(host, log_density, options, message):
    with pytest.raises(ValueError, match=message):
        learn(host, log_density, **options)


def test_improper_target_is_refused(numpyro_host):
    with pytest.raises(ValueError, match="No proposal could be fitted"):
        learn(numpyro_host, lambda x: -(x[0] ** 2))


def test_loading_the_flows_leaves_validation_on(pyro_host):
    import exactdraw_pyro.flows  # noqa: F401

    with pytest.raises(ValueError, match="scale"):
        pyro_host.dist.Normal(0.0, -1.0)
