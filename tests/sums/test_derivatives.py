"""Gradients and Hessians against those of a direct sum of polynomial terms over the outcomes."""

import itertools
import math

import jax
import numpy as np
import pytest
import torch

from tests.hosts import NumPyro, Pyro
from tests.sums.oracle import assert_close, make_base

SIZES = np.array([2.0, 4, 3])


def masses(kind, p, x):
    """P(x) of each count, in torch, as a function of `p` that is smooth at 0 and 1."""

    def product(factor, count):
        """factor(0) factor(1) ... factor(count - 1)."""
        return math.prod(torch.where(k < count, factor(k), 1) for k in range(5))

    def power(base, exponent):
        return product(lambda _: base, exponent)

    sizes = torch.tensor(SIZES)
    factorial = torch.lgamma(x + 1).exp()
    if kind == "Poisson":
        return power(p, x) * (-p).exp() / factorial
    if kind == "Binomial":
        ways = (torch.lgamma(sizes + 1) - torch.lgamma(sizes - x + 1)).exp() / factorial
        return ways * power(p, x) * power(1 - p, sizes - x)
    if kind == "NegativeBinomial":
        size = sizes * p[0]
        ways = product(lambda k: size + k, x) / factorial
        return ways * power(p, x) * (1 - p) ** size
    return torch.where(x == 0, (1 - p) / 4, torch.where(x == 1, p, 3 * (1 - p) / 4 * (x == 2)))


def base_of(host, kind, p):
    if kind == "Poisson":
        return make_base(host, kind, rate=p)
    if kind == "Categorical":
        return make_base(
            host, kind, probs=host.xp.stack([(1 - p) / 4, p, 3 * (1 - p) / 4], axis=-1)
        )
    sizes = host.array(SIZES) * (p[0] if kind == "NegativeBinomial" else 1)
    return make_base(host, kind, total_count=sizes, probs=p)


def direct(kind, p, low, high, single):
    """The log normalizer, a weighted sum of the means, and the sum of the variances."""
    outcomes = torch.tensor(list(itertools.product(range(high + 1), repeat=3)), dtype=p.dtype)
    totals = outcomes if single else outcomes.sum(-1, keepdim=True)
    outcomes = outcomes[((totals >= low) & (totals <= high)).all(-1)]
    first, second, third = masses(kind, p, outcomes).T
    weights = first * second * third
    probs = weights / weights.sum()
    mean = probs @ outcomes
    return weights.sum().log(), mean.sum() + mean[2], (probs @ (outcomes - mean) ** 2).sum()


def assert_derivatives(host, ours, theirs, point):
    exact = torch.tensor(point, dtype=torch.float64)
    gradient = torch.autograd.functional.jacobian(theirs, exact).numpy()
    hessian = torch.autograd.functional.hessian(theirs, exact).numpy()
    assert_close(host, host.jit(host.grad(ours))(host.array(point)), gradient, "gradient")
    assert_close(host, host.jit(host.hessian(ours))(host.array(point)), hessian, "Hessian")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", ["Binomial", "Poisson", "NegativeBinomial", "Categorical"])
@pytest.mark.parametrize(
    ("low", "high", "single"), [(5, 5, False), (1, 5, False), (0, 4, False), (0, 4, True)]
)
def test_members_inside_and_at_probabilities_of_0_and_1(dtype, kind, low, high, single):
    host = Pyro(dtype)
    make = host.ed.TruncatedCount if single else host.ed.TruncatedSum
    edge = [0.25, 0.0, 1.0 if kind in ("Binomial", "Categorical") else 0.5]
    if kind == "Categorical" and low == 5:
        low = high = 3

    def ours(p):
        law = make(base_of(host, kind, p), at_least=low, at_most=high)
        return law.log_normalizer.sum() + law.mean.sum() + law.mean[2] + law.variance.sum() / 2

    def theirs(p):
        log_normalizer, means, variances = direct(kind, p, low, high, single)
        return log_normalizer + means + variances / 2

    for point in ([0.25, 0.5, 0.625], edge):
        assert_derivatives(host, ours, theirs, point)


@pytest.mark.parametrize("kind", ["Binomial", "NegativeBinomial"])
def test_log_prob_with_a_probability_of_0(single_host, kind):
    host = single_host
    value = [2.0, 0, 3]

    def ours(p):
        return host.ed.TruncatedSum(base_of(host, kind, p), exactly=5).log_prob(host.array(value))

    def theirs(p):
        log_mass = masses(kind, p, torch.tensor(value, dtype=p.dtype)).log().sum()
        return log_mass - direct(kind, p, 5, 5, single=False)[0]

    if host.name == "numpyro" and kind == "NegativeBinomial":
        exact = torch.tensor([0.25, 0.0, 0.5], dtype=torch.float64)
        gradient = torch.autograd.functional.jacobian(theirs, exact).numpy()
        assert_close(host, host.jit(host.grad(ours))(host.array(exact)), gradient)
    else:
        assert_derivatives(host, ours, theirs, [0.25, 0.0, 0.5])


@pytest.mark.parametrize("kind", ["Binomial", "NegativeBinomial", "Geometric", "Categorical"])
def test_far_tails_give_finite_derivatives_that_are_the_moments(kind):
    """The gradient of log Z in the natural parameters is the change in the mean."""
    host = Pyro("float32")
    logits = torch.tensor([-1e4, -1e4 + 1, -200.0, -1e4 - 1])

    def law_of(t):
        given = {"logits": -t if kind == "Geometric" else t}
        if kind == "Categorical":
            given = {"logits": t[:, None] * torch.arange(3)}
        elif kind != "Geometric":
            given["total_count"] = 2.0
        return host.ed.TruncatedSum(make_base(host, kind, **given), at_least=5)

    law = law_of(logits)
    assert_close(host, host.grad(lambda t: law_of(t).log_normalizer)(logits), law.mean.numpy())
    curvature = host.hessian(lambda t: law_of(t).log_normalizer)(logits).diagonal()
    assert_close(host, curvature, law.variance.numpy())
    assert host.grad(lambda t: law_of(t).entropy())(logits).isfinite().all()


def test_tiny_rates_under_xlas_optimisations():
    host = NumPyro("float32")
    jax.config.update("jax_disable_most_optimizations", False)

    def log_prob(log_rate):
        return host.ed.TruncatedCount(
            host.dist.Poisson(host.xp.exp(log_rate)), at_least=1
        ).log_prob(3)

    assert_close(host, host.jit(host.grad(log_prob))(-60.0), 2.0)
