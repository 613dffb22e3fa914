"""Estimates, standard errors and log-likelihoods against those of R's packages."""

import numpy as np
import pandas as pd
import pytest

from tests.counts.likelihood import maximize
from tests.public_data import reference, table


def assert_fit(fit, expected, log_likelihood, tolerance):
    np.testing.assert_allclose(fit.estimate, list(expected["coef"].values()), atol=tolerance)
    np.testing.assert_allclose(fit.standard_error, list(expected["se"].values()), atol=tolerance)
    np.testing.assert_allclose(fit.log_likelihood, log_likelihood, atol=1e-7, rtol=0)


@pytest.mark.parametrize(("model", "intercepts"), [("Mth", 6), ("Mh", 1)])
def test_deermice(host, model, intercepts):
    mice, expected = table("deermice"), reference("deermice")[model]
    y, x = mice.filter(regex=r"y\d"), host.array(mice[["sex", "weight"]].astype(float))

    def law(theta):
        logits = theta[:intercepts] + (x @ theta[intercepts:])[:, None]
        return host.ed.NonZeroBernoulli(logits=logits, active=np.ones(6, bool))

    fit = maximize(host, lambda theta: law(theta).log_prob(y).sum(), intercepts + 2)
    assert_fit(fit, expected, expected["loglik"], 1e-5)
    abundance = np.exp(-host.numpy(law(host.array(fit.estimate)).log_normalizer)).sum()
    np.testing.assert_allclose(abundance, expected["N_hat"], rtol=1e-7)


def test_deermice_that_learn(host):
    """Once caught, a mouse changes its ways, but the chance of being caught at all does not."""
    mice, expected = table("deermice"), reference("deermice")["Mbh"]
    y, x = mice.filter(regex=r"y\d").to_numpy(float), mice[["sex", "weight"]].to_numpy(float)
    y, x, known = host.array(y), host.array(x), host.array(1.0 * (y.cumsum(-1) > y))

    def log_likelihood(theta):
        naive = theta[1] + (x @ theta[2:])[:, None] + 0 * y
        history = host.dist.Bernoulli(logits=naive + theta[0] * known).log_prob(y)
        return history.sum() - host.ed.NonZeroBernoulli(logits=naive).log_normalizer.sum()

    found = log_likelihood(host.array(list(expected["coef"].values())))
    np.testing.assert_allclose(float(found), expected["loglik"], atol=1e-7, rtol=0)


@pytest.mark.parametrize(
    ("model", "strata"), [("matched", "stratum"), ("pooled", "pooled_stratum")]
)
def test_infert(host, model, strata):
    women, expected = table("infert"), reference("infert")[model]
    x, y = host.array(women[["spontaneous", "induced"]].astype(float)), women["case"]
    ids, cases = pd.factorize(women[strata], sort=True)[0], y.groupby(women[strata]).sum()

    def log_likelihood(beta):
        return host.ed.TruncatedBernoulli(logits=x @ beta, exactly=cases, groups=ids).log_prob(y)

    assert_fit(maximize(host, log_likelihood, 2), expected, expected["loglik"], 1e-7)


def test_lsat6(host):
    answers, expected = table("lsat6").to_numpy(), reference("lsat6")["rasch"]
    contrast = np.vstack([np.eye(4), -np.ones(4)])

    def log_likelihood(free):
        d = host.ed.TruncatedBernoulli(logits=host.array(contrast) @ free, exactly=answers.sum(-1))
        return d.log_prob(answers).sum()

    fit = maximize(host, log_likelihood, 4)
    np.testing.assert_allclose(contrast @ fit.estimate, expected["easiness"], atol=1e-3)
    errors = np.sqrt(np.diag(contrast @ fit.covariance @ contrast.T))
    np.testing.assert_allclose(errors, expected["se"], atol=1e-4)
    np.testing.assert_allclose(fit.log_likelihood, expected["cond_loglik"], atol=1e-6, rtol=0)


def test_belgian(host):
    towns, expected = table("belgian"), reference("belgian")["n200"]
    d = host.ed.TruncatedBernoulli.from_mean(towns["pik"], exactly=200)
    logits, free = host.numpy(d.logits), towns["pik"] < 1
    np.testing.assert_allclose(
        logits - logits[free].mean(), towns["centred_logit"], atol=1e-8, rtol=0
    )
    np.testing.assert_allclose(host.numpy(d.mean), towns["pik"], atol=1e-12, rtol=0)
    joint = host.numpy(d.pairwise_mean())
    np.testing.assert_allclose(joint[:5, :5], expected["joint_inclusion_first5"], atol=1e-8, rtol=0)
    weights = (towns["TaxableIncome"] / towns["pik"]).to_numpy()
    covariance = joint - np.outer(towns["pik"], towns["pik"])
    np.testing.assert_allclose(
        np.sqrt(weights @ covariance @ weights), expected["HT_sd"], rtol=1e-6
    )
