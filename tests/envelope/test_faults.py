"""Targets that would give wrong draws if they were not refused, and their sound look-alikes."""

import jax
import numpy as np
import pytest
from scipy import stats

from tests.envelope.targets import INF, assert_follows

BATCH = 20_000


def softplus(xp, u):
    return xp.logaddexp(0 * u, u)


def sigmoid(xp, u):
    return 1 / (1 + xp.exp(-u))


# Each is concave on paper, and is NaN or -inf in float32 where it still has mass.
BREAKING = {
    "0 * inf": lambda xp, u: -0 * xp.exp(-u) - softplus(xp, u),
    "0 * inf far from the mode": lambda xp, u: -0 * xp.exp(-u) - softplus(xp, u - 3000),
    "0 * inf in small units": lambda xp, u: -0 * xp.exp(-1e4 * u) - softplus(xp, 1e4 * u),
    "0 * inf on a rise": lambda xp, u: -0 * xp.exp(-u) - u,
    "no precision": lambda xp, u: -0 * (u * u),
    "a naive softplus": lambda xp, u: u - xp.log1p(xp.exp(u)) - (u / 100) ** 2 / 2,
    "beyond the flank": lambda xp, u: u - 1.05 * xp.log1p(xp.exp(u)),
    "an underflow": lambda xp, u: 0.02 * xp.log(xp.exp(u) / (1 + xp.exp(u))) - softplus(xp, u),
    "log cosh": lambda xp, u: -0.02 * xp.log(xp.cosh(u)),
    "0 * log(0)": lambda xp, u: (
        xp.log(sigmoid(xp, u)) + 0 * xp.log(1 - sigmoid(xp, u)) - (u / 10) ** 2 / 2
    ),
}
# True edges with mass next to them, and overflows with none.
SOUND = {
    "0 * log(x)": (lambda xp, x: 0 * xp.log(x - 2) - x, stats.expon(2)),
    "a fractional power": (lambda xp, x: -(x**1.5), stats.halfgennorm(1.5)),
    "a shifted Weibull": (
        lambda xp, x: 0.2 * xp.log(x - 3) - (x - 3) ** 1.2,
        stats.weibull_min(1.2, 3),
    ),
    "the log of a hard zero": (
        lambda xp, x: xp.log(xp.where(x > 5, xp.exp(5 - x), 0.0)),
        stats.expon(5),
    ),
    "in dollars": (
        lambda xp, x: xp.where(x > -1e9, -(x * x) / 2e20, -INF),
        stats.truncnorm(-0.1, INF, scale=1e10),
    ),
    "a harmless overflow": (lambda xp, u: u - 2 * xp.log1p(xp.exp(u)), stats.logistic()),
}
FORMULAS = BREAKING | {name: formula for name, (formula, _) in SOUND.items()}
BRANCHES = [lambda x, formula=formula: formula(jax.numpy, x) for formula in FORMULAS.values()]


def formula(host, name):
    """In NumPyro the formulas are branches of one function, and so share a compilation."""
    if host.name == "pyro":
        return lambda x: FORMULAS[name](host.xp, x)
    index = np.int32(list(FORMULAS).index(name))
    return lambda x: jax.lax.switch(index, BRANCHES, x)


@pytest.mark.parametrize("name", BREAKING)
def test_an_overflow_is_not_taken_for_an_edge(single_host, name):
    host = single_host
    with pytest.raises(ValueError, match="not integrable"):
        host.draw(host.ed.ars, formula(host, name), 5000)


@pytest.mark.parametrize("name", SOUND)
def test_a_true_edge_is_not_taken_for_an_overflow(single_host, name):
    host = single_host
    assert_follows(host, host.draw(host.ed.ars, formula(host, name), 5000).samples, SOUND[name][1])


@pytest.mark.parametrize("single_host", ["pyro"], indirect=True)
@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize(
    "draw",
    [
        lambda ed, fn: ed.arms(fn, 5000).samples,
        lambda ed, fn: ed.LogConcave(fn, low=np.full(5000, -INF, "float32")).sample(),
        lambda ed, fn: ed.LogConcave(fn).icdf(np.linspace(0.001, 0.999, 5000)),
    ],
    ids=["arms", "batch", "quadrature"],
)
def test_every_other_method_tells_them_apart(single_host, name, draw):
    host = single_host
    if name in SOUND:
        assert_follows(host, draw(host.ed, formula(host, name)), SOUND[name][1])
    else:
        with pytest.raises(ValueError, match="not integrable"):
            draw(host.ed, formula(host, name))


def test_an_overflow_with_a_derivative_supplied(single_host):
    host = single_host

    def derivative(u):
        return sigmoid(host.xp, -u) - u / 100**2

    with pytest.raises(ValueError, match="overflows"):
        host.draw(host.ed.ars, formula(host, "a naive softplus"), 1, derivative=derivative)


def test_an_overflow_in_double_precision(pyro_host):
    with pytest.raises(ValueError, match="overflows"):
        pyro_host.ed.ars(formula(pyro_host, "0 * inf"), 1)


@pytest.mark.parametrize("single_host", ["pyro"], indirect=True)
@pytest.mark.parametrize(
    "log_density", [lambda u, a: -a * (-u).exp() - u.exp().log1p(), lambda u, a: -a * (u * u)]
)
def test_one_overflow_in_a_large_batch(single_host, log_density):
    weight = single_host.xp.ones(BATCH)
    weight[777] = 0
    with pytest.raises(ValueError, match=r"\(777,\) \(1 in all\).*not integrable"):
        single_host.ed.LogConcave(log_density, weight).sample()


def mixture(xp, x, place, sd):
    """0.7 N(0, 1) + 0.3 N(place, sd)."""
    return xp.logaddexp(-x * x / 2, xp.log(0.3 / 0.7 / sd) - ((x - place) / sd) ** 2 / 2)


SECOND_MODES = [(10, 0.5), (-10, 0.5), (7, 0.1), (40, 0.2), (300, 1), (-1000, 2)]


@pytest.mark.parametrize(("place", "sd"), SECOND_MODES)
def test_one_draw_is_enough_to_find_a_second_mode(single_host, place, sd):
    host = single_host
    place, sd = host.array([float(place), sd])
    with pytest.raises(ValueError, match="Use arms"):
        host.draw(host.ed.ars, lambda x: mixture(host.xp, x, place, sd), 1)


@pytest.mark.parametrize(("place", "sd"), SECOND_MODES)
def test_a_large_batch_finds_a_second_mode_that_some_of_it_has(single_host, place, sd):
    host = single_host
    affected = np.arange(BATCH) % 5 == 3
    places, sds = host.array(np.where(affected, [[place], [sd]], [[0.0], [1.0]]))
    law = host.ed.LogConcave(lambda *args: mixture(host.xp, *args), places, sds)
    with pytest.raises(ValueError, match=r"\(3,\) \(4000 in all\).*Use arms"):
        host.draw(law.sample)
