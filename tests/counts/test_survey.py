"""From a size variable to a variance estimate, against R's sampling package."""

import json
import runpy
import shutil
from pathlib import Path

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.counts.oracle import assert_close
from tests.hosts import NumPyro
from tests.public_data import table

R = json.loads((Path(__file__).parent / "data/strata.json").read_text())
SIZES = st.one_of(st.integers(0, 5), st.floats(1e-3, 1e3), st.sampled_from([1e-20, 1e12]))


def capped_shares(size, n):
    """The textbook iteration: set the shares above 1 to 1, and share out the rest again."""
    pi = np.zeros(len(size))
    while (free := (pi < 1) & (size > 0)).any():
        pi[free] = (n - np.sum(pi == 1)) * size[free] / size[free].sum()
        if pi.max() <= 1:
            break
        pi = pi.clip(0, 1)
    return pi


@given(st.lists(SIZES, min_size=8, max_size=8), st.data())
def test_inclusion_probabilities(lean_host, size, data):
    size, ids = np.array(size, float), np.array([0, 2, 0, 0, 2, 0, 1, 0])
    n = [data.draw(st.integers(0, 2 * int(units))) / 2 for units in np.bincount(ids, size > 0)]
    found = lean_host.ed.inclusion_probabilities(lean_host.array(size), n, groups=ids)
    for group in range(3):
        own = ids == group
        assert_close(lean_host, lean_host.numpy(found)[own], capped_shares(size[own], n[group]))


def test_take_all_units_get_exactly_one(single_host):
    """Sizes in dollars are integers beyond 32 bits."""
    dollars = np.array([[9 * 10**12, 3 * 10**9, 10**9, 0], [7, 7, 7, 0]])
    found = single_host.numpy(single_host.ed.inclusion_probabilities(dollars, [2, 3]))
    np.testing.assert_allclose(found[0], [1, 0.75, 0.25, 0], rtol=1e-6)
    assert (found == 1).tolist() == [[1, 0, 0, 0], [1, 1, 1, 0]]


def test_traced_sizes(numpyro_host):
    shares = jax.jit(numpyro_host.ed.inclusion_probabilities)
    found = shares(np.array([[1.0, 1, 6], [1, -1, 6], [1, 0, 0]]), 2)
    np.testing.assert_allclose(found, [[0.5, 0.5, 1], [np.nan] * 3, [np.nan] * 3])
    slope = jax.grad(lambda size: shares(size, 2)[0])(np.array([1.0, 1, 6]))
    np.testing.assert_allclose(slope, [0.25, -0.25, 0])


def test_a_stratified_design(lean_host):
    host, towns = lean_host, table("belgian")
    province = towns["INS"] // 10_000 - 1
    pi = host.ed.inclusion_probabilities(towns["Tot04"], R["n"], groups=province)
    assert_close(host, pi, R["pik"], scale=0.01)
    design = host.ed.TruncatedBernoulli.from_mean(pi, exactly=R["n"], groups=province)
    joint = host.numpy(design.pairwise_mean(R["sample"])).astype(float)
    pi = np.diag(joint).copy()
    assert_close(host, pi, np.take(R["pik"], R["sample"]), scale=0.1)
    # R fits its design to 1e-6.
    np.testing.assert_allclose(
        joint[np.argmax(pi < 1)], R["joint_of_first_sampled_town_below_1"], atol=2e-6
    )

    weighted = towns["TaxableIncome"].to_numpy()[R["sample"]] / pi
    relative_covariance = 1 - np.outer(pi, pi) / joint
    variance = -np.sum(relative_covariance * np.subtract.outer(weighted, weighted) ** 2) / 2
    np.testing.assert_allclose(weighted.sum(), R["total"], rtol=1e-6)
    np.testing.assert_allclose(variance, R["variance_SYG"], rtol=1e-4)
    # The Horvitz-Thompson form is a difference of terms as large as the squared total.
    difference = weighted @ relative_covariance @ weighted - R["variance_HT"]
    assert abs(difference) < 1e-7 * R["total"] ** 2


def test_a_sample_from_a_hundred_thousand_units(single_host):
    """A fixed size makes each unit's covariances with all the others add up to 0."""
    host, rng = single_host, np.random.default_rng(0)
    ids = rng.choice(3, 100_000, p=[0.005, 0.495, 0.5])
    n = np.array([100, 400, 500])
    pi = host.ed.inclusion_probabilities(host.array(rng.lognormal(0, 2, 100_000)), n, groups=ids)
    design = host.ed.TruncatedBernoulli.from_mean(pi, exactly=n, groups=ids)
    pi, drawn = host.numpy(pi), host.numpy(host.draw(design.sample_indices))
    assert np.bincount(ids[drawn]).tolist() == n.tolist()
    assert set(np.flatnonzero(pi == 1)) < set(drawn)

    smallest = np.flatnonzero(ids == 0)
    chosen = np.append(smallest, drawn)
    joint = host.numpy(design.pairwise_mean(chosen)).astype(float)
    np.testing.assert_allclose(np.diag(joint), pi[chosen], rtol=1e-4)
    np.testing.assert_allclose(joint[:, : len(smallest)].sum(-1), 100 * pi[chosen], rtol=1e-4)


def test_the_example_runs_when_it_is_copied_out(tmp_path, monkeypatch, capsys):
    NumPyro("float32")
    examples = Path(__file__).parents[2] / "examples"
    (tmp_path / "data").mkdir()
    for name in "survey.py", "data/belgian.csv":
        shutil.copy(examples / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["survey.py"])
    runpy.run_path("survey.py", run_name="__main__")
    lines = (line.split(": ") for line in capsys.readouterr().out.splitlines())
    found = {name: float(value) for name, value in lines}

    error = R["design_variance"] ** 0.5 / 1e9
    assert found["municipalities taken for sure"] == R["pik"].count(1)
    assert abs(found["mean of all estimates"] - found["true total"]) < 4 * error / 500**0.5
    np.testing.assert_allclose(found["their standard deviation"], error, rtol=4 / 1000**0.5)
    np.testing.assert_allclose(found["root mean square of their errors"], error, rtol=0.03)
    assert 0.9 < found["share of intervals that cover"] < 0.99
    assert (tmp_path / "survey.png").exists()
