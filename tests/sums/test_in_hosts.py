"""The hosts' contracts: shapes, supports, and values that cannot be read."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from numpyro.contrib.control_flow import scan
from scipy import stats
from torch.utils._python_dispatch import TorchDispatchMode

from tests.hosts import Pyro
from tests.sums.oracle import assert_close, make_base


def test_shapes_and_supports(host):
    base = make_base(host, "Binomial", total_count=[2.0, 9, 4], probs=0.5)
    law = host.ed.TruncatedSum(base, at_least=2, at_most=[5, 3], active=[True, True, False])
    wide = pickle.loads(pickle.dumps(law.expand([4, 2])))
    assert (wide.batch_shape, wide.event_shape) == ((4, 2), (3,))
    assert law.base is base
    assert not law.has_rsample
    support = wide.support
    assert (support.is_discrete, support.event_dim) == (True, 1)
    assert (support.at_least, support.lower_bound) == (2, 0)
    assert host.numpy(support.upper_bound).reshape(2, 3).tolist() == [[2, 5, 4], [2, 3, 3]]
    assert host.numpy(support.check([2, 2, 0])).ravel().tolist() == [True, False]
    if host.name == "numpyro":
        assert support.check(support.feasible_like(jnp.zeros((4, 2, 3), int))).all()

    bounded = host.ed.TruncatedCount(base, at_least=1, at_most=5).support
    assert (bounded.lower_bound, host.numpy(bounded.upper_bound).tolist()) == (1, [2, 5, 4])
    positive = host.ed.TruncatedCount(host.dist.Poisson(2.0).expand([7]), at_least=1)
    assert positive.batch_shape == (7,)
    assert positive.support.lower_bound == 1
    assert not hasattr(positive.support, "upper_bound")


def test_expanded_laws_draw_independently(pyro_host):
    base = pyro_host.dist.Poisson(50.0)
    for law in (
        pyro_host.ed.TruncatedSum(base.expand([4]), exactly=200).expand([50]),
        pyro_host.ed.TruncatedCount(base, at_least=1).expand([50]),
    ):
        assert law.sample((0,)).shape == (0, *law.shape())
        assert law.mean.shape == law.variance.shape == law.shape()
        assert law.entropy().shape == law.log_prob(law.sample()).shape == (50,)
        assert len(law.sample().unique(dim=0)) > 10


def test_traced_totals_in_numpyro(numpyro_host):
    """Rows that need narrow tables and wide ones, a bad row, and one past the traced limit."""
    host = numpyro_host

    def draw(key, total):
        base = host.dist.Poisson(jnp.array([1.0, 3.0]))
        return host.ed.TruncatedSum(base, exactly=total).sample(key, (400,))

    totals = jnp.array([6, 900, -2, 10**8])
    draws = np.asarray(jax.jit(jax.vmap(draw))(jax.random.split(host.key(), 4), totals))
    assert (draws[2:] == -1).all()
    for total, drawn in zip([6, 900], draws, strict=False):
        assert (drawn.sum(-1) == total).all()
        assert stats.binomtest(drawn[:, 0].sum(), 400 * total, 0.25).pvalue > 1e-4


def test_plates_and_scan_in_numpyro(numpyro_host):
    host = numpyro_host
    rates = np.array([[1.0, 2.0], [4.0, 1.0], [2.0, 2.0]])
    y = np.random.default_rng(0).integers(5, size=(3, 4, 2))

    def model():
        def step(_, data):
            rate, counts = data
            with host.plate("rows", 4):
                law = host.ed.TruncatedSum(host.dist.Poisson(rate), exactly=counts.sum(-1))
                return None, host.sample("y", law, obs=counts)

        scan(step, None, (rates, y))

    found, _ = host.ppl.infer.util.log_density(model, (), {}, {})
    shares = (rates[:, 0] / rates.sum(-1))[:, None]
    assert_close(host, found, stats.binom.logpmf(y[..., 0], y.sum(-1), shares).sum())


class WithoutReading(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert func is not torch.ops.aten._local_scalar_dense.default
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("kind", ["Binomial", "NegativeBinomial", "Categorical"])
@pytest.mark.parametrize("single", [False, True])
def test_log_prob_and_support_read_no_values_in_torch(pyro_host, kind, single):
    host = pyro_host

    def members(logits, value, low):
        given = {"logits": logits[..., None] * torch.arange(5.0)}
        given = (
            given if kind == "Categorical" else {"logits": logits, "total_count": 4 + 0 * logits}
        )
        base = make_base(host, kind, **given)
        law = (host.ed.TruncatedCount if single else host.ed.TruncatedSum)(base, at_least=low)
        return law.log_prob(value), law.support.check(value)

    logits = torch.tensor([[0.5, -1, 0], [-9, -7, -8.0]])
    values = torch.tensor([[2, 1, 1.0], [4, 3, 3]])
    lows = torch.tensor([1, 3])
    expected = [members(*row) for row in zip(logits, values, lows, strict=True)]
    mapped = torch.vmap(members)(logits, values, lows)
    for row in range(2):
        torch.testing.assert_close((mapped[0][row], mapped[1][row]), expected[row])
    with WithoutReading():
        recorded = members(logits[1], values[1], lows[1])
    torch.testing.assert_close(recorded, expected[1])


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ["Poisson", "GammaPoisson"])
def test_gradients_under_torchscript(pyro_host, kind):
    def log_prob(rate):
        given = {"concentration": rate + 1} if kind == "GammaPoisson" else {}
        base = make_base(pyro_host, kind, rate=rate, **given)
        return pyro_host.ed.TruncatedSum(base, at_least=4, at_most=9).log_prob(torch.tensor([1, 4]))

    traced = torch.jit.trace(log_prob, torch.ones(2, requires_grad=True), check_trace=False)
    rate = torch.tensor([0.1, 9.0])
    # TorchScript switches to its own derivatives after it has profiled a call.
    for _ in range(3):
        torch.testing.assert_close(pyro_host.grad(traced)(rate), pyro_host.grad(log_prob)(rate))


def test_torch_keeps_its_tails_and_its_precision():
    host = Pyro("float32")
    base = host.dist.Binomial(3, logits=torch.tensor(20.0))
    assert base.probs == 1
    law = host.ed.TruncatedCount(base.expand([1]), at_least=1)
    assert_close(host, law.log_prob(1.0), [np.log(3) - 40])
    with torch.autocast("cpu", torch.bfloat16):
        variance = host.ed.TruncatedSum(host.dist.Poisson(torch.ones(3)), exactly=60).variance
    assert_close(host, variance, np.full(3, 60 * 2 / 9))
