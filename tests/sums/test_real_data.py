"""Public data, against R. `references.R` wrote the answers."""

import io
import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.hosts import NumPyro
from tests.sums.oracle import assert_close, make_base

EXAMPLES = Path(__file__).parents[2] / "examples"
R = json.loads(Path(__file__).with_name("references.json").read_text())


def assert_fit(host, log_likelihood, fit, se=True):
    """At R's estimate: its likelihood, a Newton step of nothing, and its standard errors."""
    coef = host.array(fit["coef"])
    assert float(log_likelihood(coef)) == pytest.approx(fit["log_likelihood"], abs=1e-7)
    covariance = np.linalg.inv(-host.numpy(host.hessian(log_likelihood)(coef)))
    assert np.abs(covariance @ host.numpy(host.grad(log_likelihood)(coef))).max() < 1e-5
    if se:
        np.testing.assert_allclose(np.sqrt(covariance.diagonal()), fit["se"], rtol=1e-4)


def test_cancer_cases_by_drinking_as_in_biased_urn(pyro_host):
    urn = R["urn"]
    base = make_base(pyro_host, "Binomial", total_count=urn["people"], logits=np.log(urn["odds"]))
    law = pyro_host.ed.TruncatedSum(base, exactly=sum(urn["cases"]))
    assert_close(pyro_host, law.log_prob(urn["cases"]), urn["log_prob"])
    assert_close(pyro_host, law.mean, urn["mean"])
    assert_close(pyro_host, law.variance, urn["variance"])


def test_partial_credit_as_in_psychotools_and_erm(pyro_host):
    host = pyro_host
    answers = pd.read_csv(EXAMPLES / "data/verbal_aggression.csv")

    def log_likelihood(coef):
        steps = host.xp.concat([0 * coef[:1], coef]).reshape(24, 2)
        logits = host.xp.concat([0 * steps[:, :1], -steps], axis=-1)
        law = host.ed.TruncatedSum(
            host.dist.Categorical(logits=logits), exactly=answers.sum(axis=1)
        )
        return law.log_prob(answers).sum()

    fit = R["partial_credit"]
    assert fit["erm_log_likelihood"] == pytest.approx(fit["log_likelihood"], abs=1e-5)
    assert_fit(host, log_likelihood, fit)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_captures_of_deer_mice_as_in_vgam(pyro_host, family):
    host = pyro_host
    mice = pd.read_csv(EXAMPLES / "data/deermice.csv")
    design = host.array(np.c_[np.ones(len(mice)), mice[["sex", "weight"]]])

    def law_of(coef):
        if family == "poisson":
            return host.ed.TruncatedCount(host.dist.Poisson(host.xp.exp(design @ coef)), at_least=1)
        return host.ed.TruncatedCount(host.dist.Binomial(6, logits=design @ coef), at_least=1)

    fit = R[family]
    assert_fit(
        host, lambda coef: law_of(coef).log_prob(mice.filter(regex=r"y\d").sum(axis=1)).sum(), fit
    )
    nights = 6 if family == "binomial" else 1
    assert_close(host, law_of(host.array(fit["coef"])).mean / nights, fit["mean"])


def test_corbets_butterflies_as_in_vgam(host):
    fit = R["negative_binomial"]

    @host.jit
    def log_likelihood(coef):
        base = host.dist.GammaPoisson(host.xp.exp(coef[1]), host.xp.exp(coef[1] - coef[0]))
        law = host.ed.TruncatedCount(base, at_least=1)
        return (law.log_prob(fit["specimens"]) * host.array(fit["species"])).sum()

    # VGAM's standard errors come from the expected information, which differs for this family.
    assert_fit(host, log_likelihood, fit, se=False)


def test_the_partial_credit_example_runs_when_copied_out(tmp_path, monkeypatch, capsys):
    NumPyro("float32")
    (tmp_path / "data").mkdir()
    for name in ("partial_credit.py", "data/verbal_aggression.csv"):
        shutil.copy(EXAMPLES / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["partial_credit.py", "--warmup=100", "--samples=200"])
    runpy.run_path("partial_credit.py", run_name="__main__")
    found = pd.read_csv(io.StringIO(capsys.readouterr().out), sep=r"\s+")

    steps = np.append(0, R["partial_credit"]["coef"]).reshape(24, 2)
    thresholds = np.diff(steps, prepend=0)
    errors = found[["perhaps", "yes"]].to_numpy() - (thresholds - thresholds.mean())
    assert np.abs(errors / found[["perhaps_sd", "yes_sd"]].to_numpy()).max() < 0.5
    assert found["perhaps_sd"].max() < 0.3
    assert (tmp_path / "partial_credit.png").stat().st_size > 10_000
