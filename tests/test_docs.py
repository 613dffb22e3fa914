"""The code in the README, the manual and the docstrings runs, and gives the right answers."""

import doctest
import inspect
import os
import pkgutil
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import arviz as az
import jax
import numpy as np
import numpyro
import pytest
from scipy import stats

from tests.hosts import NumPyro, Pyro

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ADAPTERS = ["exactdraw_numpyro", "exactdraw_pyro"]
MODULES = [
    import_module(found.name)
    for package in ("exactdraw", *ADAPTERS)
    for found in pkgutil.walk_packages(import_module(package).__path__, f"{package}.")
]
DOCTESTS = [
    test for module in MODULES for test in doctest.DocTestFinder().find(module) if test.examples
]
CHECKED_BELOW = {"tutorial.md", "jags.md", "recipes.md"}
SLOW_PAGES = {"rejection.md", "gibbs.md", "counts.md", "sums.md"}
# The means and their Monte Carlo errors in 4 chains of 12,500 draws from JAGS 4.3.1.
SEEDS = {
    "beta[intercept]": (-0.5553, 0.0019),
    "beta[variety]": (0.0889, 0.0034),
    "beta[cucumber]": (1.3545, 0.0027),
    "beta[both]": (-0.8274, 0.0043),
    "sd": (0.2798, 0.0033),
}


@pytest.fixture(autouse=True)
def default_precision():
    NumPyro("float32")
    Pyro("float32")


def blocks_of(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.S)


def run(page):
    """Run the code of a page, and return its variables as they are after each block."""
    namespace = {"__name__": page.stem}
    found = []
    for block in blocks_of(page):
        exec(compile(block, page.name, "exec"), namespace)
        found.append(dict(namespace))
    return found


def values_of(name, page):
    """The successive values that a page gives to a variable."""
    return list({id(step[name]): step[name] for step in run(page) if name in step}.values())


def assert_mean(draws, expected):
    chain = np.asarray(draws, float)[None]
    assert az.ess(chain) > 100
    assert abs(chain.mean() - expected) < 4 * az.mcse(chain)


def mean_on(grid, likelihoods):
    return np.average(grid, weights=likelihoods)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in SLOW_PAGES))
        for page in PAGES
        if blocks_of(page) and page.name not in CHECKED_BELOW
    ],
)
def test_page_runs(page):
    assert "ed" in run(page)[-1]


def test_tutorial():
    found = run(ROOT / "docs/tutorial.md")[-1]
    for name, (mean, error) in SEEDS.items():
        row = found["summary"].loc[name].astype(float)
        assert row["r_hat"] <= 1.01
        assert abs(row["mean"] - mean) < 4 * np.hypot(row["mcse_mean"], error), name
    assert found["new"]["median"].idxmax() == 1


@pytest.mark.slow
def test_tutorial_in_pyro(tmp_path, monkeypatch):
    data, *_, program = blocks_of(ROOT / "docs/tutorial.md")
    (tmp_path / "tutorial.py").write_text(data + program)
    packages = [import_module(name).__path__[0] for name in ("exactdraw", "exactdraw_pyro")]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(os.path.dirname, packages)))
    output = subprocess.check_output([sys.executable, "tutorial.py"], cwd=tmp_path, text=True)
    for name, (expected, error) in SEEDS.items():
        row = re.search(rf"^{re.escape(name)} +(-?\d.*)", output, re.M)[1]
        mean, sd, effective, *_ = map(float, row.split())
        assert abs(mean - expected) < 4 * np.hypot(sd / np.sqrt(effective), error), name


def exact_means_of_the_jags_page():
    """The posterior mean of one site in each model, in closed form or by quadrature."""
    line = np.linspace(-6, 6, 2001)
    complete = stats.norm.pdf([-2.1, 0.9, 3.2], np.outer(line, [-1.2, 0.3, 1.5]), 0.5).prod(1)
    without_x = stats.norm.pdf([1.7, -0.6], 0, np.hypot(line, 0.5)[:, None]).prod(1)
    detected = stats.norm.pdf([0.4, 1.3, 0.2, 0.9], line[:, None]).prod(1)
    prior = stats.norm.pdf(line, 0, 5)
    rates = line[line > 0]
    chances = np.linspace(0.0025, 0.9975, 200)
    turnout = 1.0
    for young, old, total in [(30, 10, 15), (12, 25, 24), (20, 20, 21)]:
        split = np.arange(young + 1)
        of_young = stats.binom.pmf(split, young, chances[:, None])
        turnout *= of_young @ stats.binom.pmf(total - split, old, chances[:, None]).T
    return {
        "slope": mean_on(line, prior * complete * without_x),
        "rate": (1 + 4) / (1 + 17),
        "mu": mean_on(line, prior * detected * stats.norm.cdf(-line) ** 3),
        "mean": mean_on(rates, np.exp(-rates) * rates**15 / np.expm1(rates) ** 8),
        "chance": mean_on(chances, turnout.sum(axis=1)),
    }


@pytest.mark.slow
def test_the_page_for_jags_users():
    exact = exact_means_of_the_jags_page()
    runs = values_of("draws", ROOT / "docs/jags.md")
    assert len(runs) == 11
    for draws in runs:
        (name,) = set(draws) & set(exact)
        assert_mean(draws[name].reshape(5000, -1)[:, 0], exact[name])


@pytest.mark.slow
def test_capture_recapture_with_individual_effects():
    in_numpyro, in_pyro = values_of("population", ROOT / "docs/recipes.md")
    by_quadrature = 95.87
    assert_mean(in_numpyro, by_quadrature)
    assert_mean(in_pyro, by_quadrature)


def is_slow(test):
    return any(re.search(r"mcmc\.run|learn_proposal", each.source) for each in test.examples)


@pytest.mark.parametrize(
    "test",
    [pytest.param(t, id=t.name, marks=[pytest.mark.slow] * is_slow(t)) for t in DOCTESTS],
)
def test_docstring_example(test):
    test.globs = {
        "ed": import_module("exactdraw_numpyro"),
        "jax": jax,
        "jnp": jax.numpy,
        "key": jax.random.key(0),
        "numpyro": numpyro,
        "dist": numpyro.distributions,
        "MCMC": numpyro.infer.MCMC,
        "NUTS": numpyro.infer.NUTS,
    }
    assert doctest.DocTestRunner().run(test).failed == 0


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_every_public_name_has_its_arguments_documented(adapter):
    ed = import_module(adapter)
    public = {name: getattr(ed, name) for name in ed.__all__ if name != "constraints"}
    public["binary_count"] = ed.constraints.binary_count
    undocumented = [
        f"{name}({parameter})"
        for name, member in public.items()
        if member.__module__.startswith("exactdraw")
        for parameter in inspect.signature(member).parameters
        if not re.search(rf"^ +(\S+, )*\**{parameter}(, \S+)*:", member.__doc__, re.M)
    ]
    assert undocumented == []


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
