"""What the hosts' own tools expect of a kernel: handlers, starts, diagnostics and prediction."""

import importlib
import re

import numpy as np
import pytest
from scipy import stats

from tests.gibbs.cases import assert_moments, run
from tests.hosts import HOSTS


def test_parameter_substituted_around_the_run():
    """Pyro's `MCMC.run` itself hides the model from outer handlers, under any kernel."""
    host = HOSTS["numpyro"]("float32")

    def model():
        host.sample("x", host.dist.Normal(host.ppl.param("centre", host.array(0.0)), 1.0))

    with host.handlers.substitute(data={"centre": host.array(5.0)}):
        x = run(host, model, samples=1000)["x"]
    assert_moments(x, 5, 1)


def test_prediction_on_new_rows(single_host):
    host = single_host

    def model(x, y=None):
        b = host.sample("b", host.dist.Normal(0.0, 1.0))
        mu = host.deterministic("mu", b * x)
        with host.plate("rows", len(x)):
            host.sample("y", host.dist.Normal(mu, 0.01), obs=y)

    x = np.array([1.0, 2.0, 3.0])
    new = np.array([-10.0, 0.0, 20.0])
    kernel = host.ed.AutoGibbs(model)
    mcmc = host.mcmc(kernel, host.array(x), host.array(2 * x), warmup=100, samples=20)
    samples = mcmc.get_samples()
    b = host.numpy(samples["b"])[:, None]
    predicted = host.numpy(host.predict(model, samples, host.array(new))["y"])
    np.testing.assert_allclose(predicted.reshape(20, 3), b * new, atol=0.06)
    np.testing.assert_allclose(host.ed.to_arviz(mcmc).posterior["mu"][0], b * x, rtol=1e-5)
    # As under each host's own NUTS.
    assert ("mu" in samples) == (host.name == "numpyro")


def test_arviz_gets_only_the_data_and_their_unscaled_likelihood(single_host):
    host = single_host
    y = np.array([0.5, -1.0, 2.0])
    reparam = importlib.import_module(f"{host.name}.infer.reparam")

    def model():
        tau = host.sample("tau", host.dist.HalfNormal(1.0))
        with host.plate("groups", 3):
            with host.handlers.reparam(config={"theta": reparam.LocScaleReparam(0.0)}):
                theta = host.sample("theta", host.dist.Normal(0.0, tau))
            with host.handlers.scale(scale=3.0):
                host.sample("y", host.dist.Normal(theta, 1.0), obs=host.array(y))

    idata = host.ed.to_arviz(host.mcmc(host.ed.AutoGibbs(model), warmup=50, samples=20))
    assert list(idata.observed_data) == list(idata.log_likelihood) == ["y"]
    expected = stats.norm.logpdf(y, idata.posterior["theta"])
    np.testing.assert_allclose(idata.log_likelihood["y"], expected, rtol=1e-4)


def gibbs_with_fixed_steps(host, step_size, **options):
    """ARS on five effects, and one untuned leapfrog step on their scale."""

    def model():
        sigma = host.sample("sigma", host.dist.HalfNormal(3.0))
        with host.plate("groups", 5):
            host.sample("theta", host.dist.Normal(0.0, sigma))

    untuned = {"adapt_step_size": False, "adapt_mass_matrix": False, "max_tree_depth": 1}
    nuts = host.NUTS(model, step_size=step_size, **untuned, **options)
    return host.ed.Gibbs([(host.ed.ARS(model), ["theta"]), (nuts, ["sigma"])])


@pytest.mark.parametrize(
    "start",
    [{"sigma": 5.0}, pytest.param({"sigma": 5.0, "theta": np.ones(5)}, marks=pytest.mark.slow)],
    ids=["partial", "whole"],
)
def test_nuts_block_starts_on_the_constrained_scale(single_host, start):
    host = single_host
    kernel = gibbs_with_fixed_steps(host, 1e-6)
    start = {name: host.array(x) for name, x in start.items()}
    if host.name == "numpyro":
        mcmc = host.mcmc(kernel, warmup=0, samples=1, init_params=start)
    else:
        mcmc = host.ppl.infer.MCMC(kernel, 1, 0, initial_params=start, disable_progbar=True)
        mcmc.run()
    assert host.numpy(mcmc.get_samples()["sigma"]) == pytest.approx(5, abs=0.01)


@pytest.mark.parametrize("name", ["pyro", pytest.param("numpyro", marks=pytest.mark.slow)])
def test_nuts_block_follows_its_init_strategy(name):
    host = HOSTS[name]("float32")
    strategies = host.ppl.infer.autoguide if name == "pyro" else host.ppl.infer
    strategy = strategies.init_to_value(values={"sigma": host.array(5.0)})
    kernel = gibbs_with_fixed_steps(host, 1e-6, init_strategy=strategy)
    sigma = host.mcmc(kernel, warmup=0, samples=1).get_samples()["sigma"]
    assert host.numpy(sigma) == pytest.approx(5, abs=0.01)


def test_divergences_of_a_nuts_block_are_reported(single_host, capsys):
    import arviz

    host = single_host
    mcmc = host.mcmc(gibbs_with_fixed_steps(host, 30.0), warmup=0, samples=20)
    count = int(host.ed.to_arviz(mcmc).sample_stats["diverging"].sum())
    assert count >= 10
    (mcmc.print_summary if host.name == "numpyro" else mcmc.summary)()
    assert re.search(rf"Number of divergences: {count}\b", capsys.readouterr().out)
    if host.name == "numpyro":
        assert arviz.from_numpyro(mcmc).sample_stats["diverging"].sum() == count


def test_unknown_extra_field_is_named():
    host = HOSTS["numpyro"]("float32")
    kernel = gibbs_with_fixed_steps(host, 0.1)
    with pytest.raises((ValueError, AttributeError), match="no_such_field"):
        host.mcmc(kernel, warmup=0, samples=1, extra_fields=["no_such_field"])
