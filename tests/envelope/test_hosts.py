"""`LogConcave` inside models, under the hosts' transformations, and with bad input."""

import pickle

import numpy as np
import pytest
from scipy import stats

from tests.envelope.targets import assert_follows


def tilted(x, mu):
    """N(mu, 1), with a normaliser that depends on mu."""
    return mu * x - x * x / 2


def test_nuts_leaves_the_prior_of_a_parameter_alone(host):
    def model():
        mu = host.sample("mu", host.dist.Normal(0.5, 1.0))
        host.sample("x", host.ed.LogConcave(tilted, mu))

    count = 4000 if host.name == "numpyro" else 150
    kernel = host.NUTS(model, max_tree_depth=3)
    mu = host.numpy(host.mcmc(kernel, warmup=count // 4, samples=count).get_samples()["mu"])
    assert abs(mu.mean() - 0.5) < 8 / np.sqrt(count)
    assert abs(mu.std() - 1) < 5 / np.sqrt(count)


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
    assert pickle.loads(pickle.dumps(law)).batch_shape == law.batch_shape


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


def test_the_pieces_of_a_large_batch_get_their_own_random_numbers(numpyro_host):
    means = np.arange(20_001.0) % 2
    law = numpyro_host.ed.LogConcave(lambda x, mean: -((x - mean) ** 2) / 2, means)
    draws = np.asarray(law.sample(numpyro_host.key()))
    assert len(np.unique(draws)) == len(means)
    assert stats.kstest(draws - means, "norm").pvalue > 1e-4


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
