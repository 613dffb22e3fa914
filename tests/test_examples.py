"""Each script runs when it is copied out with its data, and what it prints matches a reference."""

import re
import runpy
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from tests.hosts import NumPyro, Pyro
from tests.public_data import reference

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
SCRIPTS = sorted(path.stem for path in EXAMPLES.glob("*.py"))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a script beside the data that its docstring names, and returns what it prints."""

    def run(name):
        NumPyro("float32")
        Pyro("float32")
        script = Path(shutil.copy(EXAMPLES / f"{name}.py", tmp_path))
        (tmp_path / "data").mkdir()
        for table in re.findall(r"data/\w+\.csv", script.read_text()):
            shutil.copy(EXAMPLES / table, tmp_path / table)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.argv", [script.name])
        runpy.run_path(str(script), run_name="__main__")
        plt.close("all")
        assert name.endswith("_pyro") or any(tmp_path.glob("*.png"))
        return capsys.readouterr().out

    return run


def numbers(output, label):
    """The numbers on the line that starts with a label."""
    line = re.search(rf"^{label}[: ](.*)", output, re.M)[1]
    return [float(number) for number in re.findall(r"-?\d[\d.]*(?:e-?\d+)?", line)]


def summary(output, name):
    """A row of ArviZ's summary, by column."""
    header, rows = re.search(r"^(.*mcse_mean.*)\n((?s:.*))", output, re.M).groups()
    row = re.search(rf"^{re.escape(name)} (.*)", rows, re.M)[1]
    return dict(zip(header.split(), map(float, row.split()), strict=True))


def assert_posterior(output, expected):
    """Means are within Monte Carlo error of the reference, in a run that mixed."""
    for name, moments in expected.items():
        found = summary(output, name)
        error = np.hypot(found["mcse_mean"], moments["mcse"])
        assert found["ess_bulk"] > 100, name
        assert abs(found["mean"] - moments["mean"]) < 4 * error, name
        assert_allclose(found["sd"], moments["sd"], rtol=0.25, err_msg=name)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def test_rare_events(run):
    output = run("rare_events")
    exact, drawn = numbers(output, "second alone")
    assert_allclose(exact, 2 / 3, rtol=1e-4)
    assert abs(drawn - 2 / 3) < 4 * np.sqrt(2 / 9 / 100_000)
    assert_allclose(numbers(output, "both"), [2e-16 / 3e-8, 0], rtol=1e-4)
    assert numbers(output, "accidents from NonZeroBernoulli") == [100_000]


@pytest.mark.parametrize("name", ["capture_recapture", slow("capture_recapture_pyro")])
def test_capture_recapture(run, name):
    output = run(name)
    # These are maximum-likelihood estimates, which posterior means are only close to.
    vgam = reference("deermice")["Mth"]
    for site, estimate, error in [
        ("per_female", vgam["coef"]["sex"], vgam["se"]["sex"]),
        ("per_gram", vgam["coef"]["weight"], vgam["se"]["weight"]),
        ("abundance", vgam["N_hat"], vgam["N_hat_se"]),
    ]:
        assert abs(summary(output, site)["mean"] - estimate) < 0.4 * error
    # Akaike's penalty of one for each parameter is the large-sample value of LOO's.
    assert abs(numbers(output, "elpd_loo")[0] - (vgam["loglik"] - 8)) < 4
    assert name.endswith("_pyro") or numbers(output, "fewest captures in a predicted history") == [
        1
    ]


def test_case_control(run):
    output = run("case_control")
    for design, clogit in reference("infert").items():
        for exposure, estimate in clogit["coef"].items():
            expected = [estimate, clogit["se"][exposure]]
            assert_allclose(numbers(output, f"{design} +{exposure}"), expected, atol=1e-3)


@pytest.mark.slow
def test_rasch(run):
    output = run("rasch")
    erm = reference("lsat6")["rasch"]
    means, deviations = np.transpose([numbers(output, f"Q{j}") for j in range(1, 6)])
    assert_allclose((means - erm["easiness"]) / erm["se"], 0, atol=0.2)
    assert_allclose(deviations, erm["se"], rtol=0.1)


@pytest.mark.parametrize("name", ["learn_subset", "learn_subset_pyro"])
def test_learn_subset(run, name):
    output = run(name)
    for signal in (2, 9, 15):
        assert numbers(output, f"inclusion of signal {signal}")[0] > 0.9


@pytest.mark.parametrize("name", ["poisson_log_rate", "poisson_log_rate_pyro"])
def test_poisson_log_rate(run, name):
    output = run(name)
    grid = np.linspace(0, 3, 30_001)
    mass = integrate.cumulative_trapezoid(np.exp(40 * grid - 8 * np.exp(grid) - grid**2 / 8), grid)
    exact = stats.rv_histogram((np.diff(mass, prepend=0), grid), density=False)
    error = exact.std() / np.sqrt(5000)
    assert abs(numbers(output, "mean of the draws")[0] - exact.mean()) < 4 * error
    assert abs(numbers(output, "their standard deviation")[0] - exact.std()) < 4 * error / 2**0.5
    interval = numbers(output, "95% interval of the hourly rate")
    assert_allclose(interval, np.exp(exact.interval(0.95)), atol=1e-3)
    assert_allclose(numbers(output, "log normaliser"), np.log(mass[-1]), atol=2e-4)


def test_two_modes(run):
    output = run("two_modes")
    for cut in (0, 8):
        share = 0.3 * stats.norm(-3, 0.5).sf(cut) + 0.7 * stats.t(3, loc=3).sf(cut)
        error = np.sqrt(share * (1 - share) / 100_000)
        assert abs(numbers(output, f"share above {cut}")[0] - share) < 4 * error


@pytest.mark.slow
def test_banana(run):
    output = run("banana")
    for proposal in ("Gaussian", "flow"):
        (variance,) = numbers(output, f"{proposal}, variance of the first coordinate")
        assert abs(variance - 4) < 4 * np.sqrt(32 / 100_000)
        log_integral, error = numbers(output, f"{proposal}, log integral")
        assert abs(log_integral) < 4 * error


@pytest.mark.parametrize("name", [slow("random_effects"), "random_effects_pyro"])
def test_random_effects(run, name):
    in_jags = {
        "intercept": "a0",
        "beta[baseline]": "aBase",
        "beta[drug]": "aTrt",
        "beta[drug_by_baseline]": "aBT",
        "beta[age]": "aAge",
        "beta[last_visit]": "aV4",
        "sd[patient]": "sigma_u",
        "sd[visit]": "sigma_e",
    }
    jags = reference("epil")["posterior"]
    assert_posterior(run(name), {ours: jags[theirs] for ours, theirs in in_jags.items()})


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("mixture", "eyes"),
        slow("open_population", "dipper"),
        slow("crossed_effects", "verbal_aggression_people"),
    ],
)
def test_posterior(run, name, table):
    assert_posterior(run(name), reference(table)["posterior"])


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_stands_alone_and_is_in_the_gallery(name):
    assert not re.search(
        r"^(from|import) (examples|tests)", (EXAMPLES / f"{name}.py").read_text(), re.M
    )
    assert f"(../examples/{name}.py)" in (ROOT / "docs/gallery.md").read_text()
