"""`LogConcave` inside models, under the hosts' transformations, and with bad input."""

from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
from scipy import special, stats

from exactdraw_pyro.validation import unvalidated
from tests.envelope.targets import assert_follows


def tilted(x, mu):
    """N(mu, 1), with a normaliser that depends on mu."""
    return mu * x - x * x / 2


def test_svi_with_it_as_prior_likelihood_and_guide(host):
    """With four observations of mean 2 and a N(0, 1) prior, mu is N(1.6, 0.2)."""
    data, infer = host.array([1.0, 1.5, 2.5, 3.0]), host.ppl.infer

    def model():
        mu = host.sample("mu", host.ed.LogConcave(tilted, 0.0))
        with host.plate("data", 4):
            host.sample("y", host.ed.LogConcave(tilted, mu), obs=data)

    def guide():
        centre = host.ppl.param("centre", host.array(0.0))
        host.sample("mu", host.ed.LogConcave(lambda x: 5 * tilted(x, centre)))

    if host.name == "numpyro":
        loss = infer.Trace_ELBO().loss
        gradient = host.jit(host.grad(lambda c, key: loss(key, {"centre": c}, model, guide)))
        centre = host.array(0.0)
        for _ in range(100):
            centre -= 0.01 * gradient(centre, host.key())
    else:
        svi = infer.SVI(model, guide, host.ppl.optim.SGD({"lr": 0.01}), infer.Trace_ELBO())
        for _ in range(100):
            svi.step()
        centre = host.ppl.param("centre")
    assert abs(host.numpy(centre) - 1.6) < 0.3


def waiting_times(host, waits):
    """The model of the manual."""

    def log_gamma(x, shape, rate):
        return (shape - 1) * host.xp.log(x) - rate * x

    shape = host.sample("shape", host.dist.Uniform(1, 10))
    with host.plate("data", len(waits)):
        host.sample("wait", host.ed.LogConcave(log_gamma, shape, 2.0, low=0.0), obs=waits)


def test_nuts_on_waiting_times_from_numpy(single_host):
    host = single_host
    waits = np.random.default_rng(0).gamma(3, 0.5, 50)
    grid = np.linspace(1, 10, 2001)
    weights = special.softmax(stats.gamma.logpdf(waits[:, None], grid, scale=0.5).sum(0))
    mean = weights @ grid
    sd = np.sqrt(weights @ (grid - mean) ** 2)

    count = 2000 if host.name == "numpyro" else 100
    # Pyro takes only tensors as observations.
    data = waits if host.name == "numpyro" else host.array(waits)
    kernel = host.NUTS(partial(waiting_times, host, data))
    draws = host.numpy(host.mcmc(kernel, warmup=count // 2, samples=count).get_samples()["shape"])
    assert abs(draws.mean() - mean) < 8 * sd / np.sqrt(count)
    assert abs(draws.std() / sd - 1) < 5 / np.sqrt(count)


@pytest.mark.parametrize("single_host", ["pyro"], indirect=True)
@pytest.mark.filterwarnings("ignore:log_density is not concave")
@pytest.mark.parametrize("switch", ["argument", "global", "kernel"])
def test_without_validation_a_bad_element_gives_nan(single_host, switch):
    host = single_host
    shapes = [1, 1 + 1e-7, 1.001, 3, 10, 0.5, -2, np.nan, np.inf, 1e30, 3, 3, 3, 3, 3]
    rates = [2] * 10 + [0, -1, np.inf, 2, 2]
    lows = [0] * 13 + [np.nan, np.inf]
    inputs = [host.array(np.array(x, float)).requires_grad_() for x in (shapes, rates, lows)]
    shape, rate, low = inputs
    off = {"global": host.ppl.validation_enabled(False), "kernel": unvalidated()}
    with off.get(switch, nullcontext()):
        law = host.ed.LogConcave(
            lambda x, a, b: (a - 1) * x.log() - b * x,
            *(shape, rate),
            low=low,
            validate_args=False if switch == "argument" else None,
        )
        log_prob = law.log_prob(host.array(1.5))
    log_prob.sum().backward()
    good = np.array(shapes[:5])
    expected = stats.gamma.logpdf(1.5, good, scale=0.5)
    np.testing.assert_allclose(host.numpy(log_prob[:5]), expected, atol=1e-4)
    np.testing.assert_allclose(shape.grad[:5], np.log(3) - special.digamma(good), atol=2e-4)
    assert log_prob[5:].isnan().all()


def test_without_validation_a_target_that_is_not_concave_is_reported(pyro_host):
    law = pyro_host.ed.LogConcave(lambda x: -(x * x).log1p(), validate_args=False)
    with pytest.warns(RuntimeWarning, match="not concave"):
        assert law.log_prob(0.0).isnan()


def test_infer_shapes(host):
    assert host.ed.LogConcave.infer_shapes((), (2, 1), (3,), low=(4, 1, 1)) == ((4, 2, 3), ())


def test_plates_and_predictive(host):
    def model():
        mu = host.sample("mu", host.dist.Normal(0.0, 1.0))
        with host.plate("columns", 500), host.plate("rows", 2):
            host.sample("x", host.ed.LogConcave(tilted, mu + host.array([[0.0], [10.0]])))

    mu = np.linspace(-50, 50, 20)
    x = host.predict(model, {"mu": host.array(mu)})["x"]
    assert x.shape == (20, 2, 500)
    assert_follows(host, x - host.array(mu[:, None, None] + [[0], [10]]), stats.norm())


def test_shapes(pyro_host):
    host, mu = pyro_host, np.array([[[0.0, 10, 20]], [[30, 40, 50]]])
    law = host.ed.LogConcave(tilted, mu.tolist()).expand((4, 2, 5, 3))
    x = law.sample((7,))
    assert x.shape == (7, 4, 2, 5, 3)
    np.testing.assert_allclose(law.log_prob(x), stats.norm.logpdf(x, mu), atol=1e-10)
    np.testing.assert_allclose(law.mean, np.broadcast_to(mu, (4, 2, 5, 3)), atol=1e-10)
    assert law.cdf(0.0).shape == (4, 2, 5, 3)
    assert law.sample((0,)).shape == law.log_prob(x[:0]).shape == (0, 4, 2, 5, 3)
    assert host.ed.LogConcave(tilted, host.array(mu).float()).sample().dtype == host.xp.float32


@pytest.mark.parametrize(
    ("low", "high"),
    [
        (-np.inf, np.inf),
        (1, np.inf),
        (-np.inf, 2),
        (1, 2),
        ([1, 1, -np.inf, -np.inf], [2, np.inf] * 2),
    ],
)
def test_the_support_follows_the_bounds(host, low, high):
    support = host.ed.LogConcave(tilted, 0.0, low=low, high=high).support
    transform = (
        host.dist.biject_to(support)
        if host.name == "numpyro"
        else host.dist.transforms.biject_to(support)
    )
    u = host.array([-1.0, 0.5, 0.3, -2.0])
    x = transform(u)
    assert np.all((host.numpy(x) > low) & (host.numpy(x) < high))
    np.testing.assert_array_equal(support.check(host.array([0.0] * 4)), np.less(low, 0))
    np.testing.assert_allclose(transform.inv(x), u, atol=1e-12)
    slope = host.numpy(transform(u + 1e-6) - transform(u - 1e-6)) / 2e-6
    np.testing.assert_allclose(transform.log_abs_det_jacobian(u, x), np.log(abs(slope)), atol=1e-8)


def test_closed_over_data_is_summed_and_never_stale(host):
    laws = []
    for data in (host.array([1.0, 2.0]), host.array([11.0, 14.0])):
        laws.append(host.ed.LogConcave(lambda x: -((data - x) ** 2).sum()))  # noqa: B023
    draws = [float(host.draw(law.sample)) for law in laws]
    np.testing.assert_allclose(draws, [1.5, 12.5], atol=3)


def test_a_clamp_far_in_the_tail_is_not_taken_for_a_second_mode(pyro_host):
    def log_density(t):
        chance = t.sigmoid().clamp(1e-7, 1 - 1e-7)
        return 3 * chance.log() + 5 * (-chance).log1p()

    assert abs(pyro_host.ed.LogConcave(log_density).mean - (-1 / 3 - 1 / 4)) < 1e-6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda h: h.ed.LogConcave(tilted, 0.0, low=1, high=1), "low=1 and high=1"),
        (lambda h: h.ed.LogConcave(tilted, 0.0, low=[0, np.nan]), "low=nan"),
        (lambda h: h.ed.LogConcave(tilted, np.zeros(2), low=np.zeros(3)), "must broadcast"),
        (lambda h: h.ed.LogConcave(3.0), "must be a function"),
        (lambda h: h.ed.LogConcave(lambda x: -x * h.array([1.0, 2.0]), low=0).mean, "as params"),
        (lambda h: h.ed.LogConcave(tilted, 0.0).icdf([0.5, 1.5]), "got 1.5"),
        (lambda h: h.ed.LogConcave(tilted, np.zeros(2)).expand((3,)), "Cannot expand"),
        (lambda h: h.draw(h.ed.ars, lambda x: -x, 10, low=2, high=1), "low=2 and high=1"),
        (lambda h: h.draw(h.ed.ars, lambda x: -x, 10, low=[0, 1]), "Use LogConcave"),
        (lambda h: h.draw(h.ed.ars, lambda x: -x, 10, low=0, envelope=3), "earlier call"),
        (lambda h: h.draw(h.ed.ars, lambda x: -x, 1e3, low=0), "num_samples"),
        (lambda h: h.draw(h.ed.arms, lambda x: -x, -1, low=0), "num_samples"),
    ],
)
def test_bad_input(host, call, message):
    with pytest.raises(ValueError, match=message):
        call(host)


def test_the_error_names_the_batch_element(pyro_host):
    with pytest.raises(ValueError, match=r"element \(1, 0\) \(1 in all\).*not integrable"):
        pyro_host.ed.LogConcave(lambda x, rate: -rate * x, [[1.0], [-1.0]], low=0).sample()


@pytest.mark.filterwarnings("ignore")
def test_torch_cannot_bake_the_search_into_a_trace(pyro_host):
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    def log_prob(mu):
        return pyro_host.ed.LogConcave(lambda x: tilted(x, mu), validate_args=False).log_prob(mu)

    for trace in (lambda mu: make_fx(log_prob)(mu), lambda mu: torch.jit.trace(log_prob, mu)):
        with pytest.raises(RuntimeError, match="jit_compile=False"):
            trace(torch.tensor(1.0))
    with torch.inference_mode():
        np.testing.assert_allclose(log_prob(torch.tensor(1.0)), stats.norm.logpdf(0))


def test_a_bad_element_spoils_no_other_in_a_sharded_batch(numpyro_host):
    import jax
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    host, (shape, rate) = numpyro_host, np.full((2, 20_000), 3.0)
    shape[:2], rate[2:4] = (0.5, np.nan), (-1, np.inf)
    sharding = NamedSharding(Mesh(np.array(jax.devices()), "batch"), PartitionSpec("batch"))

    @jax.jit
    def draw(key, *params):
        law = host.ed.LogConcave(lambda x, a, b: (a - 1) * host.xp.log(x) - b * x, *params, low=0)
        return law.sample(key)

    x = draw(host.key(), *jax.device_put((shape, rate), sharding))
    assert np.isnan(x[:4]).all()
    assert len(np.unique(x[4:])) == len(x) - 4, "each chunk needs its own random numbers"
    assert_follows(host, x[4:], stats.gamma(3, scale=1 / 3))


def test_ars_under_vmap_with_a_fresh_hull_for_each_draw(numpyro_host):
    import jax

    host, mu = numpyro_host, np.linspace(-100, 100, 20_000)
    curvature = np.append(-1, np.ones(19_999))

    def one(key, mu, curvature):
        return host.ed.ars(key, lambda x: -curvature * (x - mu) ** 2 / 2, 1)

    draws = jax.jit(jax.vmap(one))(jax.random.split(host.key(), 20_000), mu, curvature)
    assert np.isnan(draws.samples[0, 0])
    assert_follows(host, (draws.samples[:, 0] - mu)[1:], stats.norm())
    assert np.all(draws.envelope.upper(0.0)[1:] >= -(mu[1:] ** 2) / 2 - 1e-9)


def test_a_site_in_scan_may_close_over_the_carry(numpyro_host):
    from numpyro.contrib.control_flow import scan
    from numpyro.infer.util import log_density

    host, y = numpyro_host, np.random.default_rng(0).normal(size=(4, 3))

    def step(before, now):
        with host.plate("series", 3):
            law = host.ed.LogConcave(lambda x: tilted(x, before.mean()))
            return host.sample("y", law, obs=now), None

    def model():
        scan(step, host.xp.zeros(3), y)

    expected = stats.norm.logpdf(y, np.append(0, y[:-1].mean(1))[:, None]).sum()
    np.testing.assert_allclose(log_density(model, (), {}, {})[0], expected)
