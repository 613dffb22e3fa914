import math
import pickle

import numpy as np
import pytest
from scipy import stats

from exactdraw.rejection import chain, components, fitting, training
from exactdraw_pyro.backend import TORCH


def test_step_keeps_the_target_under_any_bound(host, be):
    """A poor proposal, under a bound that is far too low or one that rejects most proposals."""
    mean = 0.7
    starts = host.array(np.random.default_rng(0).normal(mean, 1, (600, 2)))
    frozen = chain.untrained(be, 0 * starts[0])
    frame = frozen.frame._replace(centre=frozen.frame.centre - 0.3)
    law_of_sum = stats.norm(2 * mean, math.sqrt(2))

    def target(x):
        return -((x - mean) ** 2).sum(-1) / 2

    @host.jit
    def step(key, log_bound, point):
        return chain.step(be, key, target, frozen, frame, log_bound, point)[0]

    keys = be.split(host.key() if host.name == "numpyro" else None, len(starts))
    for log_bound in (-5.0, 5.5):
        ends = [step(key, log_bound, x) for key, x in zip(keys, starts, strict=True)]
        ends = np.stack([host.numpy(end) for end in ends])
        assert stats.kstest(ends.sum(axis=1), law_of_sum.cdf).pvalue > 1e-4
        assert 0.15 < np.mean(ends != host.numpy(starts)) < 0.9


def test_proposal_follows_a_target_that_moves_shrinks_and_sinks(pyro_host, monkeypatch):
    """Once fitted to a standard normal, it meets one that is 50 of its own widths away."""
    host = pyro_host
    be = TORCH

    def normal(mean, sd, height):
        return lambda x: height - (((x - mean) / sd) ** 2).sum(-1) / 2

    standard = components.standard_mixture(be, host.array([0.0, 0.0]))
    monkeypatch.setattr(fitting, "fit", lambda *_: (standard, None))
    frozen = chain.learn(be, None, normal(0, 1, 0), host.array([0.0, 0.0]))
    target, point, moves = normal(10, 0.2, -300), host.array([10.0, 10.0]), []
    placing = chain.follow(be, target, frozen)
    for _ in range(50):
        point, tries, moved = chain.step(be, None, target, frozen, *placing, point)
        moves.append((int(tries), bool(moved)))
    tries, moved = np.mean(moves, axis=0)
    assert tries < 2
    assert moved > 0.7


def test_alone_it_gives_independent_draws(pyro_host, assert_means):
    host = pyro_host

    def model():
        rate = host.sample("rate", host.dist.Gamma(3.0, 1.0))
        host.sample("y", host.dist.Poisson(rate), obs=host.array(7.0))

    mcmc = host.mcmc(host.ed.Rejection(model), warmup=0, samples=300)
    rate = host.numpy(mcmc.get_samples()["rate"])
    assert stats.kstest(rate, "gamma", (10, 0, 0.5)).pvalue > 1e-4
    assert host.ed.to_arviz(mcmc).sample_stats["rate_moved"].mean() == 1
    assert_means([(rate[1:] - 5) * (rate[:-1] - 5)], 0)


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.slow
def test_as_a_block_it_follows_a_moving_conditional(host, assert_means, monkeypatch):
    """The sibling shifts one site of the block and rescales the other."""
    if host.name == "pyro":
        # The test above trains in Pyro, and the kernel must be right for any proposal.
        monkeypatch.setattr(training, "train", lambda be, key, target, start, *_: (start, None))

    def model():
        shift = host.sample("shift", host.dist.Normal(0.0, 1.0))
        host.sample("x", host.dist.Normal(shift, 1.0))
        host.sample("rate", host.dist.Gamma(5.0, host.xp.exp(shift / 3)))

    blocks = [(host.ed.Rejection(model), ["x", "rate"]), (host.ed.ARS(model), None)]
    mcmc = host.mcmc(host.Gibbs(blocks), warmup=20, samples=300 if host.name == "pyro" else 5000)
    shift, x, rate = (host.numpy(mcmc.get_samples()[name]) for name in ("shift", "x", "rate"))
    scaled = rate * np.exp(shift / 3)
    assert_means([x[::4] - shift[::4], (x[::4] - shift[::4]) ** 2, scaled[::4]], [0, 1, 5])


def test_refusals_and_pickling(host):
    def coin():
        host.sample("c", host.dist.Bernoulli(0.5))

    def large():
        host.sample("x", host.dist.Normal(0.0, 1.0).expand([100]).to_event(1))

    for model, message in ((coin, "continuous sites"), (large, "100 dimensions.*NUTS")):
        with pytest.raises(ValueError, match=message):
            host.mcmc(host.ed.Rejection(model), warmup=1, samples=1)
    assert pickle.loads(pickle.dumps(host.ed.Rejection(print))).model is print
