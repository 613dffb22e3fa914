"""Straight-through draws: under the hosts' ELBOs, and under torch's transforms and precisions."""

import jax
import numpy as np
import numpyro
import pyro
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from exactdraw_pyro.private import restoring_validation
from tests.counts import oracle
from tests.counts.oracle import assert_close
from tests.counts.test_members import LOGITS as ANY_LOGIT
from tests.counts.test_sampling import LOGITS, assert_law
from tests.hosts import HOSTS

X = oracle.outcomes(6)
WEIGHTS = np.array([0.3, -1, 2, 0, 1, -0.5])
IDS = np.array([0, 1, 1, 0, 1, 1])
OPTIONS = {
    "exactly": ({"exactly": 2}, X.sum(-1) == 2),
    "at_most": ({"at_most": 2}, X.sum(-1) <= 2),
    "groups": ({"exactly": 1, "groups": IDS}, (X @ IDS == 1) & (X.sum(-1) == 2)),
}


def pmf(logits, inside):
    weights = np.exp(X @ logits) * inside
    return weights / weights.sum()


def covariance(p):
    return X.T * p @ X - np.outer(p @ X, p @ X)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@settings(max_examples=60)
@given(st.lists(ANY_LOGIT, min_size=6, max_size=6), st.data())
def test_first_and_second_derivatives_of_a_gate(dtype, logits, data):
    host, logits = HOSTS["pyro"](dtype), np.array(logits, float)
    k = data.draw(st.integers(np.sum(logits == np.inf), np.sum(logits > -np.inf)))
    p = np.exp(oracle.enumerate_law(logits, k, k)[0])
    centred = X - p @ X

    def score(logits):
        d = host.ed.TruncatedBernoulli(logits=logits, exactly=k, straight_through=True)
        return d.rsample() @ host.array(WEIGHTS)

    assert_close(host, host.grad(score)(host.array(logits)), covariance(p) @ WEIGHTS)
    third_moments = centred.T * (p * (centred @ WEIGHTS)) @ centred
    assert_close(host, host.hessian(score)(host.array(logits)), third_moments)


def test_a_gate_draws_from_the_law(pyro_host):
    for k in 1, 3, 4:
        d = pyro_host.ed.TruncatedBernoulli(logits=LOGITS.astype("f4"), exactly=k)
        assert_law(d.sample_straight_through((20_000,)).numpy(), LOGITS, k, k)


@pytest.mark.parametrize("spread", [0, 3, 100])
def test_the_widest_gate_agrees_with_the_mean(pyro_host, spread):
    logits, weights = spread * torch.randn(4, 1024), torch.randn(4, 1024)
    active = torch.rand(4, 1024) < torch.tensor([[1], [1], [0.5], [0.06]])

    def score(member, logits):
        d = pyro_host.ed.TruncatedBernoulli(logits=logits, exactly=32, active=active)
        return (member(d) * weights).sum()

    found = pyro_host.grad(lambda t: score(lambda d: d.sample_straight_through(), t))(
        logits.float()
    )
    expected = pyro_host.grad(lambda t: score(lambda d: d.mean, t))(logits.float().double())
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_only_a_straight_through_law_has_rsample(host):
    plain = host.ed.NonZeroBernoulli(logits=LOGITS[0])
    gate = host.ed.NonZeroBernoulli(logits=LOGITS[0], straight_through=True).expand((2,))
    assert gate.to_event(1).has_rsample
    assert gate.mask(host.array([True, False])).has_rsample
    assert not plain.has_rsample
    with pytest.raises(NotImplementedError):
        host.draw(plain.rsample)


@pytest.mark.parametrize(
    ("elbo", "bounds"),
    [("Trace_ELBO", "groups"), ("TraceMeanField_ELBO", "exactly"), ("TraceGraph_ELBO", "at_most")],
)
def test_the_gradient_of_an_elbo_that_is_linear_in_the_coins_is_unbiased(host, elbo, bounds):
    options, inside = OPTIONS[bounds]
    prior, start, particles = LOGITS[0], WEIGHTS[::-1].copy(), 4000

    def model():
        s = host.sample("s", host.ed.TruncatedBernoulli(logits=host.array(prior), **options))
        host.factor("data", (s * host.array(WEIGHTS)).sum(-1))

    def guide():
        logits = host.ppl.param("logits", host.array(start))
        host.sample(
            "s", host.ed.TruncatedBernoulli(logits=logits, straight_through=True, **options)
        )

    if host.name == "pyro":
        loss = getattr(pyro.infer, elbo)(particles, max_plate_nesting=0, vectorize_particles=True)
        loss.loss_and_grads(model, guide)
        found = pyro.param("logits").grad
    else:
        loss = getattr(numpyro.infer, elbo)(particles)
        gradient = jax.jit(jax.grad(lambda params: loss.loss(host.key(), params, model, guide)))
        found = gradient({"logits": start})["logits"]
    expected = -covariance(pmf(start, inside)) @ (WEIGHTS + prior - start)
    np.testing.assert_allclose(host.numpy(found), expected, atol=4 * 0.5 / particles**0.5)


TRANSFORMS = {
    "vmap": lambda fn: torch.vmap(fn, randomness="different"),
    "compile": lambda fn: torch.compile(fn, fullgraph=True, backend="eager"),
    "autocast": lambda fn: torch.autocast("cpu", torch.bfloat16)(fn),
}


@pytest.mark.parametrize("bounds", OPTIONS)
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.filterwarnings("ignore:torch.searchsorted")
def test_torch_transforms(transform, bounds):
    host, (options, inside) = HOSTS["pyro"]("float32"), OPTIONS[bounds]
    torch.compiler.reset()

    def gate(logits):
        return host.ed.TruncatedBernoulli(logits=logits, straight_through=True, **options).rsample()

    logits = host.array(LOGITS[0]).requires_grad_()
    # Compiling switches the validation of all distributions off for good.
    with restoring_validation():
        draws = TRANSFORMS[transform](gate)(logits.expand(4000, -1))
    p = pmf(LOGITS[0], inside)
    oracle.assert_frequencies(oracle.outcome_frequencies(host.numpy(draws)), p)
    (draws.mean(0) @ host.array(WEIGHTS)).backward()
    assert_close(host, logits.grad, covariance(p) @ WEIGHTS)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_vmap_draws_anew_from_a_law_that_it_does_not_map(pyro_host):
    laws = [
        pyro_host.ed.TruncatedBernoulli(logits=torch.zeros(20_000), exactly=2),
        pyro_host.ed.NonZeroBernoulli(logits=torch.zeros(20_000)),
    ]
    for d in laws:
        first, second = torch.vmap(lambda _, d=d: d.sample(), randomness="different")(torch.ones(2))
        assert not first.equal(second)


def test_autocast_costs_no_accuracy_even_in_the_backward_pass():
    host = HOSTS["pyro"]("float32")
    logits = torch.randn(3, 200)

    def results(logits):
        d = host.ed.TruncatedBernoulli(logits=logits.requires_grad_(), at_least=50, at_most=60)
        count = host.ed.PoissonBinomial(logits=logits)
        values = [d.mean, d.entropy(), d.pairwise_mean(), d.log_normalizer, count.entropy()]
        return *values, *torch.autograd.grad(sum(x.square().mean() for x in values), logits)

    with torch.autocast("cpu", torch.bfloat16):
        found = results(logits)
    for ours, expected in zip(found, results(logits.detach().double()), strict=True):
        assert ours.dtype == torch.float32
        assert_close(host, ours, expected.detach())


def test_half_precision_is_rounded_once_and_keeps_large_counts(single_host):
    host, half = single_host, single_host.xp.bfloat16
    logits = host.xp.asarray(host.array(LOGITS[0]), dtype=half)
    d = host.ed.TruncatedBernoulli(logits=logits, exactly=2)
    p = pmf(LOGITS[0], X.sum(-1) == 2)
    results = [d.logits, d.mean, d.log_prob(X[3]), host.draw(d.sample_straight_through)]
    assert all(x.dtype == half for x in results)
    np.testing.assert_allclose(d.mean.tolist(), p @ X, rtol=2**-8)
    assert host.draw(d.sample).dtype == host.draw(host.dist.Bernoulli(logits=logits).sample).dtype
    count = host.ed.PoissonBinomial(host.xp.ones(1001, dtype=half))
    assert int(host.draw(count.sample)) == 1001


def test_single_precision_needs_no_double_on_the_device():
    class WithoutDouble(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            assert getattr(result, "dtype", None) not in (torch.float64, torch.complex128), func
            return result

    ed = HOSTS["pyro"]("float32").ed
    probs = torch.linspace(0.1, 0.9, 40)
    with WithoutDouble():
        d = ed.TruncatedBernoulli(probs, at_most=[2, 3], groups=np.arange(40) % 2)
        results = [ed.NonZeroBernoulli(probs).sample(), ed.PoissonBinomial(probs).sample()]
        results += [d.log_prob(d.sample()), d.pairwise_mean(), d.entropy()]
        results += [ed.inclusion_probabilities(probs, 3)]
    assert all(x.isfinite().all() for x in results)
