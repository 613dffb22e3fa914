"""The main job of one extra, run against an installed exactdraw: `main_jobs.py HOST EXTRA`."""

import sys
from importlib import import_module

import numpy as np
from hosts import HOSTS

name, extra = sys.argv[1:]
host = HOSTS[name]("float32")
ed, dist = host.ed, host.dist


def log_rate(t):
    return 40 * t - 8 * host.xp.exp(t) - t**2 / 8


def model():
    gamma = host.sample("gamma", ed.TruncatedBernoulli(logits=host.xp.zeros(6), exactly=2))
    with host.plate("rows", 6):
        theta = host.sample("theta", dist.LogNormal(0.0, 1.0))
        host.sample("y", dist.Normal(gamma + theta, 1.0), obs=host.xp.ones(6))


def assert_asks_for(wanted, module):
    try:
        import_module(module)
    except ImportError as error:
        assert f"exactdraw[{wanted}]" in str(error), error
    else:
        raise AssertionError(f"{wanted} came with {extra}")


if extra == name:
    (other,) = set(HOSTS) - {name}
    assert_asks_for(other, f"exactdraw_{other}")
    assert_asks_for("plot", "exactdraw.plot")
    rare = host.draw(ed.NonZeroBernoulli(host.array([1e-8, 2e-8])).sample, (20_000,))
    np.testing.assert_allclose(host.numpy(rare).mean(axis=0), [1 / 3, 2 / 3], atol=0.02)
    np.testing.assert_allclose(ed.LogConcave(log_rate).mean, 1.586873, rtol=1e-4)
    np.testing.assert_allclose(host.draw(ed.ars, log_rate, 5000).samples.mean(), 1.5869, atol=0.01)
    gamma = host.mcmc(ed.AutoGibbs(model), warmup=50, samples=600).get_samples()["gamma"]
    np.testing.assert_allclose(host.numpy(gamma).mean(axis=0), 1 / 3, atol=0.12)
elif extra == "plot":
    assert import_module("exactdraw.plot").envelope(host.draw(ed.ars, log_rate, 100)).lines
elif extra == "arviz":
    mcmc = host.mcmc(ed.AutoGibbs(model), warmup=10, samples=20)
    assert ed.to_arviz(mcmc).log_likelihood["y"].shape == (1, 20, 6)
else:

    def density(x):
        return host.xp.sum(log_rate(x))

    proposal = host.draw(ed.learn_proposal, density, host.xp.zeros(2))
    draws = host.draw(ed.rejection, density, proposal, 5000)
    np.testing.assert_allclose(draws.log_evidence, 2 * 23.134168, atol=0.05)
print(f"exactdraw[{extra}] works with {name}")
