"""Every member against enumeration and convolution, in ordinary rows and extreme ones."""

import itertools
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import softmax

from tests.hosts import Pyro
from tests.sums.oracle import assert_close, log_tables, make_base, truth

INF = np.inf
TOP = 300
# Each row is the parameters of three counts, and then the bounds on their sum.
ROWS = {
    ("Binomial", "total_count", "logits"): [
        ([4, 9, 6], [0.5, -1, 2], 8, 8),
        ([4, 9, 6], [0.5, -1, 2], 6, 12),
        ([90, 100, 80], [-3, -2, -4], 250, INF),
        ([90, 100, 80], [0, 1, 0.5], 160, 162),
        ([5, 7, 3], [-1e4, -1e4 + 1, -1e4 - 2], 1, INF),
        ([5, 7, 3], [1e4, -1e4, 0], 9, 10),
        ([5, 7, 3], [INF, -INF, 0.5], 0, 6),
    ],
    ("Poisson", "rate"): [
        ([0.5, 2, 7], 12, 12),
        ([1e-20, 3e-20, 0], 1, INF),
        ([1, 2, 0.5], 200, INF),
        ([900, 2000, 100], 0, 40),
    ],
    ("NegativeBinomial", "total_count", "logits"): [
        ([0.5, 2, 30], [1, 0, -2], 20, 20),
        ([0.5, 2, 30], [1, 0, -2], 3, 25),
        ([1.75, 0.375, 2**-8], [-2, 2.5, 1], 230, 231),
        ([2**-12, 2**-4, 2**-8], [23, -23, 7], 1, 21),
        ([2**-4, 2**-4, 2**-3], [14, 0, 500], 0, 20),
        ([1, 3, 2], [-1e4, -1e4 - 1, -INF], 250, INF),
    ],
    ("Categorical", "logits"): [
        ([[0, 1, -1], [0.5, 0, 0], [0, -2, 1]], 3, 3),
        ([[0, 1, -1], [0.5, 0, 0], [0, -2, 1]], 2, INF),
        ([[0, -1e4, -99], [-99, -1e4 + 1, 0], [0, -1e4, -99]], 3, 3),
        ([[0, -INF, 1], [0, 1, -INF], [-INF, 0, 0]], 0, 3),
    ],
}


@cache
def truths_of(spec):
    kind, *names = spec
    return [
        truth(log_tables(kind, TOP, **dict(zip(names, row, strict=True))), low, high)
        for *row, low, high in ROWS[spec]
    ]


def assert_draws_follow(draws, probs):
    """A chi-square test of one count's draws, with the rare values pooled."""
    counts = np.bincount(draws.astype(int), minlength=len(probs))
    assert not counts[probs == 0].any()
    common = probs * len(draws) >= 10
    common[probs.argmax()] = False
    observed, expected = (np.append(x[common], x[~common].sum()) for x in (counts, probs))
    assert not common.any() or stats.chisquare(observed, expected * len(draws)).pvalue > 1e-5


def check_members(host, law, truths, draws):
    """`law` is a batch of sums, or of single counts, with one `Truth` for each row."""
    shape = (len(truths), *law.event_shape)
    for name in ("mean", "variance"):
        expected = np.reshape([getattr(t, name) for t in truths], shape)
        assert_close(host, getattr(law, name), expected, name)
    assert_close(host, law.log_normalizer, [t.log_normalizer for t in truths], "normalizer")
    assert_close(host, law.entropy(), [t.entropy for t in truths], "entropy")
    drawn = host.draw(law.sample, (draws,))
    values = host.numpy(drawn).reshape(draws, len(truths), -1)
    expected = np.stack([t.log_prob(values[:20, row]) for row, t in enumerate(truths)], axis=-1)
    assert_close(host, law.log_prob(drawn[:20]), expected, "log_prob")
    for row, t in enumerate(truths):
        for count, probs in enumerate(t.marginals):
            assert_draws_follow(values[:, row, count], probs)
    return values


@pytest.mark.parametrize("spec", ROWS, ids=lambda spec: spec[0])
def test_sums(lean_host, spec):
    kind, *names = spec
    *columns, low, high = (np.array(column, float) for column in zip(*ROWS[spec], strict=True))
    base = make_base(lean_host, kind, **dict(zip(names, columns, strict=True)))
    law = lean_host.ed.TruncatedSum(base, at_least=low, at_most=high)
    totals = check_members(lean_host, law, truths_of(spec), 5000).sum(-1)
    assert ((totals >= low) & (totals <= high)).all()


def test_single_counts(lean_host):
    # Windows of one value, of a few, and of thousands, which are summed by quadrature.
    size, logits, low, high = np.array(
        [
            (2, 0.5, 3, 3),
            (2, 0.5, 2, 9),
            (2**-20, 1, 1, INF),
            (0.25, 5, 0, INF),
            (0.5, 30, 10, 5000),
            (3, -1e4, 100, INF),
            (400, 1, 1000, 1100),
            (400, 1, 0, 100),
            (1, 3, 3000, INF),
        ]
    ).T
    base = make_base(lean_host, "NegativeBinomial", total_count=size, logits=logits)
    law = lean_host.ed.TruncatedCount(base, at_least=low, at_most=high)
    tables = log_tables("NegativeBinomial", 6000, total_count=size, logits=logits)
    truths = [truth(t[None], int(a), b) for t, a, b in zip(tables, low, high, strict=True)]
    values = check_members(lean_host, law, truths, 20_000)[:10, :, 0].astype(int)
    expected = np.stack([t.marginals[0].cumsum()[values[:, i]] for i, t in enumerate(truths)], -1)
    assert_close(lean_host, law.cdf(values + 0.5), expected)
    assert (lean_host.numpy(law.cdf(np.full(values.shape, -1.0))) == 0).all()


SPELLINGS = [
    ("Binomial", {"total_count": [3.0, 5, 2], "probs": [0.25, 0.75, 0.5]}),
    ("NegativeBinomial", {"total_count": [0.5, 4, 2], "probs": [0.25, 0.5, 0.125]}),
    ("GammaPoisson", {"concentration": [0.5, 4, 2], "rate": [0.25, 3.0, 1.0]}),
    ("Geometric", {"probs": [0.25, 0.5, 0.75]}),
    ("Geometric", {"logits": [-1.0, 0.0, 2.0]}),
    ("Categorical", {"probs": np.array([[1, 0, 1, 2], [1, 1, 1, 1], [1, 2, 1, 0]]) / 4}),
]


@pytest.mark.parametrize(("kind", "parameters"), SPELLINGS)
def test_every_spelling_is_the_hosts_own_law(host, kind, parameters):
    base = make_base(host, kind, **parameters)
    value = host.array([2, 3, 1])
    log_zero, log_mass = host.numpy(host.jit(base.log_prob)(host.xp.stack([0 * value, value])))
    found = host.ed.TruncatedCount(base, at_least=1).log_prob(value)
    np.testing.assert_allclose(host.numpy(found), log_mass - np.log(-np.expm1(log_zero)), atol=1e-6)


def test_the_joint_law_of_the_draws_is_that_of_enumeration(pyro_host):
    parameters = {"total_count": [2.0, 3, 1, 2, 2], "logits": [0.5, -1, 0, 1, -0.5]}
    law = pyro_host.ed.TruncatedSum(make_base(pyro_host, "Binomial", **parameters), at_most=4)
    outcomes = np.array(list(itertools.product(range(4), repeat=5)))
    logs = log_tables("Binomial", 3, **parameters)[range(5), outcomes].sum(-1)
    logs[outcomes.sum(-1) > 4] = -INF
    codes = law.sample((100_000,)).numpy() @ 4 ** np.arange(5)[::-1]
    assert_draws_follow(codes, softmax(logs.astype(float)))


@settings(max_examples=40)
@given(st.data())
def test_random_laws(data):
    host = Pyro(data.draw(st.sampled_from(["float32", "float64"])))
    kind = data.draw(st.sampled_from(["Binomial", "Poisson", "NegativeBinomial", "Categorical"]))
    rng = np.random.default_rng(data.draw(st.integers(0, 2**31)))
    size = data.draw(st.integers(1, 5))
    logits = np.round(rng.normal(size=(size, 4)) * data.draw(st.sampled_from([1, 8, 100])) * 8) / 8
    parameters = {
        "Binomial": {"total_count": rng.integers(1, 20, size) * 1.0, "logits": logits[:, 0]},
        "Poisson": {"rate": 2.0 ** np.clip(logits[:, 0], -60, 10).round()},
        "NegativeBinomial": {
            "total_count": 2.0 ** rng.integers(-5, 5, size),
            "logits": logits[:, 0],
        },
        "Categorical": {"logits": logits},
    }[kind]
    most = {"Binomial": int(parameters.get("total_count", logits).sum()), "Categorical": 3 * size}
    low = data.draw(st.integers(0, most.get(kind, 60)))
    high = low + data.draw(st.sampled_from([0, 1, 4, 30]))
    tables = log_tables(kind, high, **parameters)
    base = make_base(host, kind, **parameters)
    law = host.ed.TruncatedSum(base, at_least=low, at_most=high).expand([1])
    check_members(host, law, [truth(tables, low, high)], 500)
    single = host.ed.TruncatedCount(base, at_most=high)
    check_members(host, single, [truth(table[None], 0, high) for table in tables], 500)


def test_large_sums_keep_their_accuracy_in_single_precision():
    host = Pyro("float32")
    sizes = np.array([20_000.0, 50_000, 30_000, 10])
    base = make_base(host, "Binomial", total_count=sizes, logits=np.full(4, -2.0))
    law = host.ed.TruncatedSum(base, exactly=40_000)
    urn = stats.multivariate_hypergeom(sizes.astype(int), 40_000)
    draws = law.sample((2000,))
    assert_close(host, law.log_prob(draws[:20]), urn.logpmf(draws[:20].numpy().astype(int)))
    assert_close(host, law.mean, urn.mean())
    assert_close(host, law.variance, urn.var())
    assert (np.abs(draws.numpy().mean(0) - urn.mean()) < 4 * np.sqrt(urn.var() / 2000)).all()

    rates = np.random.default_rng(0).integers(1, 64, 5000) / 8
    law = host.ed.TruncatedSum(make_base(host, "Poisson", rate=rates), exactly=20_000)
    draw = law.sample()
    log_total = stats.poisson.logpmf(20_000, rates.sum())
    assert_close(
        host,
        law.log_prob(draw),
        stats.poisson.logpmf(draw.numpy().astype(int), rates).sum() - log_total,
    )
    assert_close(host, law.log_normalizer, log_total)


def test_zero_truncation_of_rare_events(lean_host):
    logits = np.array([-1e4, -100, -20, 0, 30])
    base = make_base(lean_host, "Binomial", total_count=6.0, logits=logits)
    law = lean_host.ed.TruncatedCount(base, at_least=1)
    truths = [truth(t[None], 1, 6) for t in log_tables("Binomial", 6, total_count=6, logits=logits)]
    values = np.array([[1], [2], [6]])
    assert_close(
        lean_host, law.log_prob(values), np.stack([t.log_prob(values) for t in truths], -1)
    )
    assert_close(lean_host, law.log_normalizer, [t.log_normalizer for t in truths])


def test_people_who_share_items_or_miss_some(pyro_host):
    host = pyro_host
    rng = np.random.default_rng(1)
    logits = rng.normal(size=(5, 3))
    active = rng.random((30, 5)) < 0.8
    for mask in (None, active):
        scores = rng.integers(3, size=(30, 5)) * (True if mask is None else mask)
        base = make_base(host, "Categorical", logits=logits)
        law = host.ed.TruncatedSum(base, exactly=scores.sum(-1), active=mask)
        tables = np.tile(log_tables("Categorical", 10, logits=logits), (30, 1, 1))
        if mask is not None:
            tables[~mask] = [0] + [-INF] * 10
        truths = [truth(t, total, total) for t, total in zip(tables, scores.sum(-1), strict=True)]
        check_members(host, law, truths, 500)
    with_gaps = np.where(active, scores, np.nan)
    assert_close(host, law.log_prob(with_gaps), host.numpy(law.log_prob(scores)))
