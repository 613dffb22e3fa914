"""A user's Pyro code runs at invalid points, and torch stays as it was for everyone else."""

import contextlib
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

from exactdraw_pyro.validation import unvalidated, within_supports

GRID = np.array([-1.5, -0.3, 0.2, 0.7, 1.6, 2.5])


@pytest.mark.parametrize(
    "build",
    [
        lambda x: dist.Normal(0.0, x).log_prob(x),
        lambda x: dist.Gamma(2.0, 1.0).expand([1]).log_prob(x),
        lambda x: dist.Geometric(x).probs,
        lambda x: dist.MultivariateNormal(torch.zeros(2), x**2 * torch.eye(2)).scale_tril,
        lambda x: pyro.poutine.scale(scale=x).scale,
    ],
)
def test_no_check_raises_or_reads_a_value(build):
    with unvalidated():
        assert len(torch.vmap(build)(torch.tensor([-1.0, 0.5]))) == 2


def test_the_branches_of_a_user_are_their_own():
    with unvalidated():
        assert [bool(x > 0) for x in torch.tensor([-1.0, 1.0])] == [False, True]


def shifted(law, by):
    return dist.TransformedDistribution(law, [dist.transforms.AffineTransform(by, 1.0)])


@pytest.mark.parametrize("validating", [True, False])
@pytest.mark.parametrize(
    ("make", "reference"),
    [
        (lambda: dist.Exponential(2.0), stats.expon(0, 0.5)),
        (lambda: dist.Gamma(1.0, 1.0), stats.expon()),
        (lambda: dist.Chi2(3.0), stats.chi2(3)),
        (lambda: dist.Beta(1.0, 2.0), stats.beta(1, 2)),
        (lambda: dist.LogNormal(0.0, 1.0), stats.lognorm(1)),
        (lambda: dist.InverseGamma(2.0, 1.0), stats.invgamma(2)),
        (lambda: dist.Pareto(1.0, 2.0), stats.pareto(2)),
        (lambda: dist.Weibull(1.0, 2.0), stats.weibull_min(2)),
        (lambda: dist.FisherSnedecor(2.0, 5.0), stats.f(2, 5)),
        (lambda: dist.HalfNormal(1.0), stats.halfnorm()),
        (lambda: dist.Uniform(0.0, 1.0), stats.uniform()),
        (lambda: dist.FoldedDistribution(dist.Normal(1.0, 1.0)), stats.foldnorm(1)),
        (lambda: shifted(dist.Exponential(1.0), 1.0), stats.expon(1)),
    ],
)
def test_each_density_is_zero_outside_its_own_support(pyro_host, make, reference, validating):
    """Alone, and as one component of a mixture, whose other component must survive."""

    def mixed(x):
        return torch.stack([make().log_prob(x), -x * x]).logsumexp(0)

    x, expected = pyro_host.array(GRID), reference.logpdf(GRID)
    with pyro.validation_enabled(validating):
        alone = within_supports(make().log_prob, x)
        mixture = torch.vmap(lambda x: within_supports(mixed, x))(x)
    np.testing.assert_allclose(alone, expected)
    np.testing.assert_allclose(mixture, np.logaddexp(expected, -(GRID**2)))


@pytest.mark.parametrize(
    ("make", "value", "reference"),
    [
        (lambda x: dist.Binomial(20, x), 20.0, stats.binom(20, GRID).logpmf),
        (lambda x: dist.Poisson(x), 0.0, stats.poisson(GRID).logpmf),
        (lambda x: dist.Normal(0.0, x), 1.0, stats.norm(0, GRID).logpdf),
        (lambda x: dist.Beta(x, 2.0), 0.5, stats.beta(GRID, 2).logpdf),
        (lambda x: dist.Bernoulli(x).expand([1]).to_event(1), 1.0, stats.bernoulli(GRID).logpmf),
    ],
)
def test_an_invalid_parameter_has_zero_density(pyro_host, make, value, reference):
    """torch would raise, and unchecked its formulas are finite at most of these points."""

    def log_density(x):
        law = make(x)
        return law.log_prob(torch.full(law.event_shape, value))

    found = torch.vmap(lambda x: within_supports(log_density, x))(pyro_host.array(GRID))
    np.testing.assert_allclose(found, np.nan_to_num(reference(value), nan=-np.inf, neginf=-np.inf))


def test_sums_in_place_and_gradients():
    def log_density(x):
        total = dist.Exponential(2.0).log_prob(x)
        total += dist.Exponential(3.0).log_prob(1 - x)
        return total

    x = torch.tensor([-1.0, 0.5, 2.0], requires_grad=True)
    values = within_supports(log_density, x)
    assert values.tolist() == pytest.approx([-math.inf, math.log(6) - 2.5, -math.inf])
    assert torch.autograd.grad(values[1], x)[0].tolist() == [0, 1, 0]


def assert_torch_is_as_it_was():
    assert dist.is_validation_enabled()
    with pytest.raises(ValueError, match="support"):
        dist.Exponential(1.0).log_prob(torch.tensor(-1.0))
    assert dist.Exponential(1.0, validate_args=False).log_prob(torch.tensor(-1.0)) == 1


def test_other_threads_and_ctrl_c_see_torch_as_it_was(pyro_host):
    checks = []

    def interrupted(x):
        with ThreadPoolExecutor(1) as pool:
            checks.append(pool.submit(assert_torch_is_as_it_was))
        dist.Exponential(1.0).log_prob(x)
        raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt):
        pyro_host.ed.rejection(interrupted, dist.Normal(torch.zeros(1), 1).to_event(1), 10)
    checks[0].result()
    assert_torch_is_as_it_was()
