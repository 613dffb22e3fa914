"""Discrete sites that sums or hard constraints tie, so that no element can change alone.

Most models repeat one small problem over a plate, so that a short chain gives many draws of it.
"""

import functools
import itertools
from contextlib import nullcontext

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from scipy.sparse import csr_array

from exactdraw.gibbs.totals.directions import Directions
from exactdraw.gibbs.totals.lattice import kernel_basis, whole_rows
from tests.calibration.errors import assert_mean
from tests.gibbs.cases import assert_moments
from tests.gibbs.support import one_sweep

COPIES = 40
slow = pytest.mark.slow


def run(host, model, samples=200, kernel=None, warmup=100):
    mcmc = host.mcmc(kernel or host.ed.AutoGibbs(model), warmup=warmup, samples=samples)
    return {name: host.numpy(x) for name, x in mcmc.get_samples().items()}


def copies(host, x):
    """`x` for each of the independent copies of a problem."""
    return host.array(np.stack([np.asarray(x)] * COPIES))


def require(host, name, condition):
    host.factor(name, host.xp.where(condition, 0.0, -np.inf))


def assert_copies(draws, expected, most_error):
    """The average over the copies has its expected mean."""
    assert_mean(np.mean(draws, axis=1), expected, most_error)


def grid(*sizes):
    return np.indices(sizes).reshape(len(sizes), -1).T


def test_observed_sums_across_sites_of_any_size(single_host):
    host = single_host

    def model():
        a = host.sample("a", host.dist.Poisson(copies(host, [4.0, 4e3])).to_event(2))
        b = host.sample("b", host.dist.Poisson(copies(host, [9.0, 9e3])).to_event(2))
        host.sample("total", host.dist.Delta(a + b).to_event(2), obs=copies(host, [15.0, 15e3]))

    draws = run(host, model)
    law = stats.binom([15, 15_000], 4 / 13)
    assert (draws["a"] + draws["b"] == [15, 15_000]).all()
    standard = (draws["a"] - law.mean()) / law.std()
    assert_copies(standard, 0, 0.03)
    assert_copies(standard**2, 1, 0.04)


@pytest.mark.slow_in("numpyro")
@pytest.mark.parametrize("spelling", ["shift", pytest.param("lookup", marks=slow)])
def test_dice_with_a_measured_total(single_host, spelling):
    host = single_host

    def model():
        with host.plate("dice", 30):
            die = host.sample("die", host.dist.Categorical(host.array(np.full(6, 1 / 6))))
        faces = die - 2.0 if spelling == "shift" else host.array(np.arange(-2.0, 4))[die]
        host.sample("total", host.dist.Normal(faces.sum(), 0.1), obs=host.array(40.0))

    # Any total but 40 is 10 sd off. Counted from the lowest face, it is 100.
    others = functools.reduce(np.convolve, [np.ones(6)] * 29)
    ways = others[100 - np.arange(6)]
    die = run(host, model)["die"]
    assert (die.sum(1) == 100).all()
    assert_copies(die[..., None] == np.arange(6), ways / ways.sum(), 0.01)
    assert_mean(die == 5, ways[5] / ways.sum(), 0.07)


@pytest.mark.parametrize("is_coupled", [False, pytest.param(True, marks=slow)])
def test_latent_number_of_coins(single_host, is_coupled):
    host = single_host
    logits = np.linspace(-1, 1, 8)
    evidence = np.linspace(1.5, -1, 8)

    def log_likelihood(coins, evidence):
        return coins * evidence - (coins * coins[..., :1] if is_coupled else 0)

    def model():
        with host.plate("copies", 4):
            k = 1 + host.sample("k", host.dist.Categorical(host.array(np.full(5, 0.2))))
            coins = host.sample(
                "coins", host.ed.TruncatedBernoulli(logits=host.array(logits), exactly=k)
            )
        host.factor("data", log_likelihood(coins, host.array(evidence)).sum())

    subsets = grid(*[2] * 8)
    sizes = subsets.sum(1)
    weights = np.exp(subsets @ logits)
    weights *= np.isin(sizes, range(1, 6)) / np.bincount(sizes, weights)[sizes]
    weights *= np.exp(log_likelihood(subsets, evidence).sum(1))
    weights /= weights.sum()
    draws = run(host, model, 1000 if is_coupled else 300)
    assert (draws["coins"].sum(-1) == 1 + draws["k"]).all()
    assert_copies(draws["k"][..., None] == np.arange(5), np.bincount(sizes, weights)[1:6], 0.03)
    assert_copies(draws["coins"], weights @ subsets, 0.03)


@pytest.mark.slow_in("numpyro")
def test_binary_matrices_with_fixed_margins_and_a_structural_zero(single_host):
    host = single_host
    rows = np.array([2, 1, 2])
    columns = np.array([2, 1, 1, 1])
    probs = np.linspace(0, 0.9, 12).reshape(3, 4)

    def model():
        cells = host.sample("cells", host.dist.Bernoulli(copies(host, probs)).to_event(3))
        rows_fit = (cells.sum(2) == host.array(rows)).all()
        columns_fit = (cells.sum(1) == host.array(columns)).all()
        require(host, "margins", rows_fit & columns_fit)

    tables = grid(*[2] * 12).reshape(-1, 3, 4)
    tables = tables[(tables.sum(2) == rows).all(1) & (tables.sum(1) == columns).all(1)]
    weights = stats.bernoulli(probs).pmf(tables).prod((1, 2))
    cells = run(host, model)["cells"]
    assert (cells.sum(3) == rows).all()
    assert (cells.sum(2) == columns).all()
    assert_copies(cells, np.average(tables, 0, weights), 0.02)


@slow
def test_multinomial_rows_with_some_known_column_totals(single_host):
    """Ecological inference. The last two totals are masked, and must not be held."""
    host = single_host
    probs = np.array([[0.1, 0.4, 0.2, 0.3], [0.5, 0.1, 0.3, 0.1]])
    is_known = np.array([True, True, False, False])

    def model():
        cells = host.sample("cells", host.dist.Multinomial(30, copies(host, probs)).to_event(2))
        totals = host.dist.Delta(1.0 * cells.sum(1)).mask(copies(host, is_known)).to_event(2)
        host.sample("totals", totals, obs=copies(host, [25.0, 10, 0, 0]))

    first = grid(26, 11)
    halves = [np.column_stack([x, 30 - x.sum(1)]) for x in (first, [25, 10] - first)]
    merged = np.column_stack([probs[:, :2], probs[:, 2:].sum(1)])
    weights = np.prod(
        [stats.multinomial.pmf(x, 30, p) for x, p in zip(halves, merged, strict=True)], 0
    )
    expected = np.average(halves[0], 0, np.nan_to_num(weights)) * [1, 1, 0.4]
    cells = run(host, model)["cells"]
    assert (cells.sum(3) == 30).all()
    assert (cells.sum(2)[..., :2] == [25, 10]).all()
    assert_copies(cells[:, :, 0, :3], expected, 0.06)


@slow
def test_truncated_sums_with_a_mask_and_a_likelihood(single_host):
    host = single_host
    trials = np.array([20, 9, 40, 30])
    active = np.array([True, False, True, True])

    def model():
        base = host.dist.Binomial(copies(host, 1.0 * trials), host.array([0.3, 0.5, 0.6, 0.1]))
        law = host.ed.TruncatedSum(base, exactly=25, active=host.array(active))
        x = host.sample("x", law.to_event(1))
        host.sample("y", host.dist.Binomial(x[:, 3], 0.5).to_event(1), obs=copies(host, 6.0))

    points = grid(21, 1, 26, 26)
    points = points[points.sum(1) == 25]
    weights = stats.binom(trials, [0.3, 0.5, 0.6, 0.1]).pmf(points).prod(1)
    weights *= stats.binom(points[:, 3], 0.5).pmf(6)
    x = run(host, model)["x"]
    assert (x.sum(2) == 25).all()
    assert_copies(x, np.average(points, 0, weights), 0.05)


@slow
@pytest.mark.parametrize("law", ["TruncatedSum", "Multinomial"])
def test_latent_total(single_host, law):
    """Thinning a Poisson total leaves independent Poisson counts."""
    host = single_host
    probs = host.array([0.2, 0.3, 0.5])

    def model():
        n = host.sample("n", host.dist.Poisson(host.array(60.0)))
        if law == "Multinomial":
            counts = host.dist.Multinomial(int(n) if host.name == "pyro" else n, probs)
        else:
            counts = host.ed.TruncatedSum(host.dist.Poisson(probs), exactly=n)
        x = host.sample("x", counts)
        host.sample("y", host.dist.Binomial(x[0], host.array(0.5)), obs=host.array(12.0))

    draws = run(host, model, 300 if host.name == "pyro" else 2000)
    assert (draws["x"].sum(1) == draws["n"]).all()
    assert_moments(draws["n"], 12 + 54, 54**0.5, effective_size=20)


@pytest.mark.slow_in("pyro")
def test_counts_scale_with_a_total_that_varies_widely(single_host):
    host = single_host
    probs = host.array(np.full(10, 0.1))

    def model():
        with host.plate("copies", COPIES):
            n = host.sample("n", host.dist.GammaPoisson(host.array(5.0), host.array(5 / 300)))
            if host.name == "pyro":
                x = host.sample("x", host.ed.TruncatedSum(host.dist.Poisson(probs), exactly=n))
            else:
                x = host.sample("x", host.dist.Multinomial(n, probs))
            host.sample("y", host.dist.Poisson(0.1 + x[:, 0] / 10), obs=copies(host, 5.0))

    n, first = np.arange(2000), np.arange(300)[:, None]
    likelihood = stats.binom(n, 0.1).pmf(first) * stats.poisson(0.1 + first / 10).pmf(5)
    weights = stats.nbinom(5, 5 / 305).pmf(n) * likelihood.sum(0)
    draws = run(host, model, 60, warmup=20)
    assert (draws["x"].sum(-1) == draws["n"]).all()
    assert_copies(draws["n"], np.average(n, weights=weights), 8)


@slow
def test_few_counts_under_a_sparse_dirichlet(numpyro_host):
    host = numpyro_host

    def model():
        probs = host.sample("probs", host.dist.Dirichlet(host.array(np.full(100, 0.05))))
        host.sample("x", host.dist.Multinomial(10, probs))

    x = run(host, model, 3000)["x"]
    assert_mean(x[:, :50].sum(1), 5, 0.25)
    assert_mean((x > 0).sum(1), 100 * stats.betabinom(10, 0.05, 4.95).sf(0), 0.15)


@pytest.mark.slow_in("numpyro")
def test_multinomial_with_latent_probabilities(single_host):
    host = single_host

    def model():
        probs = host.sample("probs", host.dist.Dirichlet(host.array([2.0, 3, 4])))
        host.sample("x", host.dist.Multinomial(500, probs))

    draws = run(host, model, 400)
    law = stats.betabinom(500, 2, 7)
    assert_moments(draws["x"][:, 0], law.mean(), law.std(), effective_size=40)
    assert_moments(draws["probs"][:, 0], 2 / 9, stats.beta(2, 7).std(), effective_size=40)


@slow
def test_truncated_counts_with_a_latent_rate(single_host):
    host = single_host

    def model():
        rate = host.sample("rate", host.dist.Gamma(2.0, 1.0))
        with host.plate("units", 5):
            host.sample("x", host.ed.TruncatedCount(host.dist.Poisson(rate), at_least=1))

    draws = run(host, model, 1000)
    assert draws["x"].min() == 1
    assert_moments(draws["rate"], 2, 2**0.5, effective_size=50)


@slow
def test_weighted_sum_that_no_pair_can_cross(single_host):
    """Only a move of all three elements joins (1, 1, 0) to (0, 0, 1)."""
    host = single_host
    rates = np.array([1.0, 2.0, 0.7])

    def model():
        x = host.sample("x", host.dist.Poisson(copies(host, rates)).to_event(2))
        require(host, "total", (1.0 * x) @ host.array([2.0, 3, 5]) == 5)

    assert_copies(run(host, model)["x"][..., 2], 0.7 / 2.7, 0.02)


def test_constraint_that_is_no_sum(single_host):
    host = single_host
    rates = np.array([2.0, 5.0, 3.0])

    def model():
        x = host.sample("x", host.dist.Poisson(host.array(rates)).to_event(1))
        require(host, "product", x[0] * x[1] * x[2] == 24)

    points = grid(25, 25, 25)
    points = points[points.prod(1) == 24]
    weights = stats.poisson(rates).pmf(points).prod(1)
    assert_mean(run(host, model, 800)["x"], np.average(points, 0, weights), 0.15)


@pytest.mark.slow_in("numpyro")
def test_parts_that_no_move_joins_are_refused(single_host):
    host = single_host

    def model():
        x = host.sample("x", host.dist.Bernoulli(host.array(np.full(12, 0.5))).to_event(1))
        first, second = np.triu_indices(12, 1)
        require(host, "unanimous", x[first] * x[second] + (1 - x[first]) * (1 - x[second]) > 0)

    with pytest.raises(ValueError, match=r"'unanimous'.*\['x'\].*no move can cross"):
        run(host, model)


def two_counts(host, *equations):
    def model():
        a = host.sample("a", host.dist.Poisson(40.0))
        b = host.sample("b", host.dist.Poisson(20.0))
        for k, (sign, total) in enumerate(equations):
            require(host, f"sum {k}", a + sign * b == total)

    return model


@slow
def test_certain_counts_are_no_error(single_host):
    draws = run(single_host, two_counts(single_host, (1, 70), (-1, 10)), 10)
    assert (draws["a"] == 40).all()
    assert (draws["b"] == 30).all()


def test_sums_that_cannot_be_met_are_refused(pyro_host):
    with pytest.raises(ValueError, match="no valid starting point"):
        run(pyro_host, two_counts(pyro_host, (1, 70), (-1, 11)))


@pytest.mark.slow_in("numpyro")
def test_blocks_of_gibbs_must_keep_a_sum_together(single_host):
    host = single_host
    model = two_counts(host, (1, 70))
    apart = [(host.ed.AutoGibbs(model), ["a"]), (host.ed.AutoGibbs(model), ["b"])]
    with pytest.raises(ValueError, match="another block"):
        run(host, model, kernel=host.Gibbs(apart))

    def wider():
        model()
        host.sample("other", host.dist.Normal(0.0, 1.0))

    together = [(host.ed.AutoGibbs(wider), ["a", "b"]), (host.ed.ARS(wider), ["other"])]
    law = stats.binom(70, 2 / 3)
    a = run(host, wider, 400, host.Gibbs(together))["a"]
    assert_moments(a, law.mean(), law.std(), effective_size=40)


def test_blocks_of_gibbs_must_keep_a_measured_sum_together(pyro_host):
    host = pyro_host

    def model():
        a = host.sample("a", host.dist.Poisson(4.0))
        b = host.sample("b", host.dist.Poisson(9.0))
        host.sample("total", host.dist.Normal(a + b, 0.1), obs=host.array(15.0))

    apart = [(host.ed.AutoGibbs(model), ["a"]), (host.ed.AutoGibbs(model), ["b"])]
    with pytest.raises(ValueError, match="another block"):
        run(host, model, kernel=host.Gibbs(apart))


def product_of_counts(host, product):
    def model():
        a = host.sample("a", host.dist.Poisson(30.0))
        b = host.sample("b", host.dist.Poisson(50.0))
        host.sample("product", host.dist.Delta(1.0 * a * b), obs=host.array(product))

    return model


# Each is a statement on two coins, and whether separate blocks for them are refused.
CONSTRAINTS = {
    "product": (True, lambda h, a, b: require(h, "tie", (2 * a - 1) * (2 * b - 1) == 1)),
    "unequal": (True, lambda h, a, b: require(h, "tie", a != b)),
    "rounded": (
        True,
        lambda h, a, b: h.sample("tie", h.dist.Uniform(a + b - 0.5, a + b + 0.5), obs=h.array(1.0)),
    ),
    "ordered": (False, lambda h, a, b: require(h, "tie", a <= b)),
    "soft": (False, lambda h, a, b: h.factor("tie", 1.0 * a * b)),
}


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_blocks_of_gibbs_must_keep_other_constraints_together(single_host, name):
    host, (is_refused, statement) = single_host, CONSTRAINTS[name]

    def model():
        statement(host, *(host.sample(site, host.dist.Bernoulli(0.5)) for site in "ab"))

    kernel = host.ed.Gibbs([(host.ed.AutoGibbs(model), [site]) for site in "ab"])
    refusal = pytest.raises(ValueError, match=r"'tie' ties sites \['a'\] to \['b'\].*another block")
    with refusal if is_refused else nullcontext():
        host.ed.explain(kernel)


def test_a_constraint_that_no_search_meets_asks_for_starting_values(pyro_host):
    with pytest.raises(ValueError, match=r"\['product'\].*give starting values"):
        run(pyro_host, product_of_counts(pyro_host, 1009.0 * 1013))


@slow
def test_a_start_that_no_search_finds_is_used_with_a_warning(host):
    kernel = host.ed.AutoGibbs(product_of_counts(host, 1009.0 * 1013))
    with pytest.warns(RuntimeWarning, match=r"too few independent starting points.*'product'"):
        found = one_sweep(host, kernel, {"a": 1009, "b": 1013})
    assert found["a"] * found["b"] == 1009 * 1013


@pytest.mark.slow_in("numpyro")
@pytest.mark.parametrize("total", [4_000_001, 50_000_001])
def test_counts_that_float32_cannot_weigh_are_refused(single_host, total):
    with pytest.raises(ValueError, match=r"\['a', 'b'\] above 524,288.*float64"):
        run(single_host, two_counts(single_host, (1, total), (-1, 1)))


def run_traced(host, model, *data):
    """One chain for each data set, all in one program."""

    def chain(key, *data):
        settings = {"num_warmup": 50, "num_samples": 400, "progress_bar": False}
        mcmc = host.ppl.infer.MCMC(host.ed.AutoGibbs(model), **settings)
        mcmc.run(key, *data)
        return mcmc.get_samples()

    keys = jax.random.split(host.key(), len(data[0]))
    return jax.device_get(jax.jit(jax.vmap(chain))(keys, *map(host.array, data)))


def test_traced_totals_find_a_start_or_warn(numpyro_host):
    host = numpyro_host

    def model(total):
        a = host.sample("a", host.dist.Poisson(4.0))
        b = host.sample("b", host.dist.Poisson(9.0))
        host.sample("total", host.dist.Delta(a + b), obs=total)

    totals = np.array([15, 1, 200, -3])
    with pytest.warns(RuntimeWarning, match=r"no valid starting point.*'total'"):
        draws = run_traced(host, model, totals)
    assert (draws["a"][3] == -1).all()
    assert (draws["a"][:3] + draws["b"][:3] == totals[:3, None]).all()
    law = stats.binom(totals[:3], 4 / 13)
    assert_moments(draws["a"][:3].T, law.mean(), law.std(), effective_size=40)


@slow
def test_traced_margins_lower_bounds_and_strict_bounds_find_a_start(numpyro_host):
    host = numpyro_host

    def model(rows, columns, seen):
        cells = host.sample(
            "cells", host.dist.Multinomial(rows, host.array(np.full((2, 3), 1 / 3)))
        )
        host.sample("columns", host.dist.Delta(cells.sum(0)), obs=columns)
        present = host.sample("present", host.dist.Poisson(3.0).expand([20]))
        host.sample("seen", host.dist.Binomial(present, 0.5), obs=seen)
        require(host, "many", present.sum() > seen.sum() + 80)

    draws = run_traced(host, model, [[100, 50]], [[15, 120, 15]], [np.arange(20)])
    assert_mean(draws["cells"][0, :, 0], [10, 80, 10], 0.3)
    assert (draws["present"].sum(-1) > 270).all()


matrices = arrays(
    np.int64, st.tuples(st.integers(1, 3), st.integers(2, 4)), elements=st.integers(-3, 3)
)


@given(matrices)
def test_kernel_basis_reaches_every_solution(matrix):
    basis = kernel_basis(csr_array(matrix)).toarray()
    width = matrix.shape[1]
    assert len(basis) == width - np.linalg.matrix_rank(matrix)
    assert not (matrix @ basis.T).any()
    points = np.array(list(itertools.product(range(-3, 4), repeat=width)))
    solutions = points[~(points @ matrix.T).any(1)]
    multiples = np.linalg.lstsq(basis.T, solutions.T)[0]
    np.testing.assert_array_equal(basis.T @ np.round(multiples), solutions.T)


@given(matrices.filter(lambda matrix: matrix.any(0).all()))
def test_directions_keep_the_sums_and_span_the_rest(matrix):
    found = Directions(csr_array(matrix), np.inf).batches(np.random.default_rng(0), 40)
    batches = [batch.toarray() for batch in found]
    assert all(((batch != 0).sum(0) <= 1).all() for batch in batches)
    directions = np.concatenate([np.zeros((1, matrix.shape[1])), *batches])
    assert not (matrix @ directions.T).any()
    assert np.linalg.matrix_rank(directions) == matrix.shape[1] - np.linalg.matrix_rank(matrix)


def test_weights_in_any_unit_become_whole():
    weights = np.float32([[0.2, 0.3, 0.5], [-1.99, 3.49, 0], [1, np.pi, np.e], [2e4, 4e4, -2e4]])
    rows, are_whole = whole_rows(csr_array(weights.astype(float)))
    assert are_whole.tolist() == [True, True, False, True]
    assert rows.toarray().tolist() == [[2, 3, 5], [199, -349, 0], [0, 0, 0], [1, 2, -1]]
