"""The distributions under the hosts' handlers, transformations and inference."""

import pickle

import jax
import numpy as np
import numpyro
import pyro
import pytest
import torch
from numpyro.contrib.control_flow import scan
from numpyro.contrib.funsor import config_enumerate
from scipy.special import expit
from torch.fx.experimental.proxy_tensor import make_fx

from tests.counts import oracle
from tests.counts.oracle import assert_close

LOGITS, X = np.array([0.5, -1.0, 0.0, 1.0]), oracle.outcomes(4)
PRIOR = np.exp(oracle.enumerate_law(LOGITS, 2, 2)[0]).astype(float)
EVIDENCE = PRIOR @ np.exp(-0.5 * (4 - X @ np.arange(4)) ** 2) / np.sqrt(2 * np.pi)


def selection(host, infer=None, others=False, **options):
    def model():
        if others:
            host.sample("scale", host.dist.Normal(0.0, 1.0))
            host.sample("coin", host.dist.Bernoulli(0.5))
        law = host.ed.TruncatedBernoulli(logits=host.array(LOGITS), exactly=2, **options)
        total = (host.sample("s", law, infer=infer) * host.array(np.arange(4.0))).sum(-1)
        host.sample("y", host.dist.Normal(total, 1.0), obs=host.array(4.0))

    return model


def test_nuts_and_predictive_in_a_plate(host):
    y = np.tile([[1, 0, 0], [0, 1, 1], [0, 0, 1]], (4, 1))

    def model(y=None):
        a = host.sample("a", host.dist.Normal(0.0, 1.0))
        with host.plate("animals", 12):
            host.sample("y", host.ed.NonZeroBernoulli(logits=a + host.xp.zeros(3)), obs=y)

    samples = host.mcmc(host.NUTS(model), host.array(y), warmup=60, samples=300).get_samples()
    a = np.linspace(-5, 3, 2000)
    density = np.exp(-(a**2) / 2) * expit(a) ** 16 * expit(-a) ** 20 / (1 - expit(-a) ** 3) ** 12
    assert abs(host.numpy(samples["a"]).mean() - a @ density / density.sum()) < 0.15
    predicted = host.numpy(host.predict(model, samples)["y"])
    assert predicted.shape == (300, 12, 3)
    assert predicted.sum(-1).min() == 1


def test_results_follow_the_precision_of_the_inputs(host):
    logits = host.xp.asarray(LOGITS, dtype=host.xp.float32)
    d = host.ed.TruncatedBernoulli(logits=logits, at_most=host.array([2, 3]))
    count = host.ed.PoissonBinomial(logits=logits)
    for result in d.log_prob(X[3]), d.mean, count.variance:
        assert result.dtype == host.xp.float32
    assert host.draw(d.sample).dtype == host.draw(host.dist.Bernoulli(logits=logits).sample).dtype


def test_expand_support_and_pickle(host):
    d = host.ed.TruncatedBernoulli(logits=LOGITS, at_most=[1, 2], active=[1, 1, 1, 0]).expand(
        (3, 2)
    )
    d = pickle.loads(pickle.dumps(d))
    assert (d.batch_shape, d.probs.shape, d.has_rsample) == ((3, 2), (3, 2, 4), False)
    values = host.array([[[1, 1, 0, 0]], [[0, 0, 0, 1]], [[0.5, 0, 0, 0]], [[0, 0, 1, 0]]])
    assert host.numpy(d.support.check(values)).tolist() == [[0, 1], [0, 0], [0, 0], [1, 1]]


@pytest.mark.parametrize(
    "shapes",
    [
        {"logits": (4,)},
        {"probs": (3, 1, 4), "at_least": (2,), "at_most": ()},
        {"logits": (1,), "active": (5, 4), "exactly": (2, 1)},
        {"logits": (3, 4), "groups": (4,), "exactly": (2, 1, 2)},
    ],
)
def test_infer_shapes(host, shapes):
    values = {name: np.ones(shape) / (1 + (name == "probs")) for name, shape in shapes.items()}
    if "groups" in values:
        values["groups"] = np.arange(4) % 2
    for family in host.ed.TruncatedBernoulli, host.ed.NonZeroBernoulli, host.ed.PoissonBinomial:
        d = family(**values)
        assert family.infer_shapes(**{n: shapes[n] for n in values}) == (
            d.batch_shape,
            d.event_shape,
        )
        values = {name: x for name, x in values.items() if name in ("probs", "logits", "active")}


def test_expand_to_a_narrower_shape_does_as_the_host_does(host):
    for d in (
        host.ed.NonZeroBernoulli(np.full((4, 3), 0.5)),
        host.ed.PoissonBinomial(np.ones((4, 3))),
    ):
        if host.name == "numpyro":
            assert d.expand((2, 1)).batch_shape == (2, 4)
        else:
            with pytest.raises(ValueError, match="Cannot broadcast"):
                d.expand((2, 1))


def test_numpyro_constraint(numpyro_host):
    binary_count = numpyro_host.ed.constraints.binary_count
    support = binary_count([1, 2], 3, active=[0, 1, 1, 1])
    assert support(support.feasible_like(np.zeros((2, 4)))).all()
    assert jax.jit(lambda c: c)(support).eq(support)
    assert support != binary_count([1, 2], 3) != binary_count(1, 3)


def test_numpyro_scan_vmap_and_pytree(numpyro_host):
    ed, ys = numpyro_host.ed, np.stack([X[[3, 5, 6]], X[[9, 10, 12]]])

    def step(state, y):
        with numpyro.plate("rows", 3):
            law = ed.TruncatedBernoulli(logits=LOGITS + state, exactly=y[0].sum())
            return state + 1, numpyro.sample("y", law, obs=y)

    log_density, _ = numpyro.infer.util.log_density(lambda: scan(step, 0.0, ys), (), {}, {})
    assert_close(numpyro_host, log_density, np.log(PRIOR[[3, 5, 6, 9, 10, 12]]).sum())
    d = ed.TruncatedBernoulli(logits=LOGITS, exactly=2)
    indices = jax.jit(jax.vmap(type(d).sample_indices, (None, 0)))(
        d, jax.random.split(numpyro_host.key(), 3)
    )
    assert indices.shape == (3, 2)


@pytest.mark.parametrize("others", [False, True])
@pytest.mark.parametrize("infer", [None, {"enumerate": "parallel"}])
@pytest.mark.parametrize(
    "kernel",
    [
        numpyro.infer.NUTS,
        lambda model: numpyro.infer.NUTS(config_enumerate(model)),
        lambda model: numpyro.infer.DiscreteHMCGibbs(numpyro.infer.NUTS(model)),
        lambda model: numpyro.infer.MixedHMC(numpyro.infer.HMC(model)),
        numpyro.infer.DiscreteGibbs,
    ],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_numpyro_kernels_refuse_a_latent_site(numpyro_host, kernel, infer, others):
    with pytest.raises(
        (RuntimeError, ValueError, AssertionError), match=r"enumerate|latent|no sites"
    ):
        numpyro_host.mcmc(kernel(selection(numpyro_host, infer, others)), warmup=1, samples=1)


@pytest.mark.parametrize("infer", [None, {"enumerate": "parallel"}])
def test_numpyro_infer_discrete_refuses_a_latent_site(numpyro_host, infer):
    model = selection(numpyro_host, infer)
    with pytest.raises(NotImplementedError, match="SubsetGibbs"):
        numpyro.infer.Predictive(model, num_samples=2, infer_discrete=True)(numpyro_host.key())


def test_pyro_refuses_a_latent_site_that_is_not_enumerable(pyro_host):
    model = pyro.infer.config_enumerate(selection(pyro_host))
    with pytest.raises(ValueError, match="discrete sample site 's'"):
        pyro_host.mcmc(pyro_host.NUTS(model), warmup=1, samples=1)
    with pytest.raises(NotImplementedError, match="enumerable=True"):
        pyro.infer.infer_discrete(model, first_available_dim=-1)()
    with pytest.raises(NotImplementedError, match="enumerable=True"):
        pyro.infer.TraceEnum_ELBO(max_plate_nesting=0).loss(model, lambda: None)


@pytest.mark.parametrize("options", [{"enumerable": True}, {"infer": {"enumerate": "parallel"}}])
def test_pyro_enumeration(pyro_host, options):
    model = pyro.infer.config_enumerate(selection(pyro_host, **options))
    loss = pyro.infer.TraceEnum_ELBO(max_plate_nesting=0).loss(model, lambda: None)
    assert_close(pyro_host, -loss, np.log(EVIDENCE))
    plated = pyro.plate("copies", 3)(model)
    loss = pyro.infer.TraceEnum_ELBO(max_plate_nesting=1).loss(plated, lambda: None)
    assert_close(pyro_host, -loss, 3 * np.log(EVIDENCE))
    with pytest.raises(ValueError, match="shape"):
        pyro.infer.infer_discrete(model, first_available_dim=-1)()


def test_pyro_nuts_sums_over_an_enumerable_site(pyro_host):
    model = selection(pyro_host, others=True, enumerable=True)
    _, potential, _, _ = pyro.infer.mcmc.util.initialize_model(model)
    assert_close(
        pyro_host, -potential({"scale": torch.tensor(0.0)}), np.log(EVIDENCE / np.sqrt(2 * np.pi))
    )


def test_svi_learns_a_latent_subset(pyro_host):
    def guide():
        logits = pyro.param("logits", torch.zeros(4))
        pyro.sample("s", pyro_host.ed.TruncatedBernoulli(logits=logits, exactly=2))

    elbo = pyro.infer.Trace_ELBO(num_particles=200, vectorize_particles=True, max_plate_nesting=0)
    svi = pyro.infer.SVI(selection(pyro_host), guide, pyro.optim.Adam({"lr": 0.1}), elbo)
    losses = [svi.step() for _ in range(40)]
    assert 0 < np.mean(losses[-10:]) + np.log(EVIDENCE) < 0.3


@pytest.mark.parametrize(
    ("size", "bounds", "message"),
    [
        (10**6, {"at_least": 1}, r"over 10\^301026 outcomes"),
        (30, {"at_least": 1}, "1073741823"),
        (4, {"exactly": [1, 2]}, "same bounds"),
    ],
)
def test_pyro_enumeration_limits(pyro_host, size, bounds, message):
    with pytest.raises(ValueError, match=message):
        pyro_host.ed.TruncatedBernoulli(logits=np.zeros(size), **bounds).enumerate_support()


@pytest.mark.parametrize("size", [6, 150])
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_a_recorded_torch_graph_holds_for_other_values(pyro_host, size):
    def log_prob(logits):
        d = pyro_host.ed.TruncatedBernoulli(logits=logits, at_most=2)
        return d.log_prob(torch.arange(size) < 1)

    first, other = torch.full((size,), -9.0), torch.linspace(-30, 50, size)
    for graph in make_fx(log_prob)(first), torch.jit.trace(log_prob, first, check_trace=False):
        assert_close(pyro_host, graph(other), log_prob(other))
        assert_close(pyro_host, pyro_host.grad(graph)(other), pyro_host.grad(log_prob)(other))
