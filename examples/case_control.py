"""Do earlier abortions raise the odds of infertility? Exact conditional logistic regression."""

import matplotlib.pyplot as plt
import numpy as np

from examples.common import compare, reference, run, table
from examples.likelihood import maximize

EXPOSURES = ["spontaneous", "induced"]
STRATA = {"matched": "stratum", "pooled": "pooled_stratum"}


def fit_strata(host, women, labels):
    x, y, active = host.ed.pad_groups(women[labels], women[EXPOSURES].astype(float), women["case"])

    def log_likelihood(beta):
        # Given its number of cases, a stratum's own intercept drops out.
        law = host.ed.TruncatedBernoulli(logits=x @ beta, exactly=y.sum(-1), active=active)
        return law.log_prob(y).sum()

    return maximize(host, log_likelihood, len(EXPOSURES))


def main(host, quick):
    women = table("infert")
    figure, ax = plt.subplots(figsize=(7, 3), layout="constrained")
    for offset, design in zip([0.1, -0.1], ["matched"] if quick else STRATA, strict=False):
        fit, expected = fit_strata(host, women, STRATA[design]), reference("infert")[design]
        compare(f"{design}: log-likelihood", fit.log_likelihood, expected["loglik"], 1e-7)
        for name, estimate, error in zip(EXPOSURES, fit.estimate, fit.standard_error, strict=True):
            compare(f"{design}: {name}", estimate, expected["coef"][name], 1e-7)
            compare(f"{design}: its standard error", error, expected["se"][name], 1e-7)
        odds, low, high = np.exp(fit.estimate + [[0], [-1.96], [1.96]] * fit.standard_error)
        label = f"{expected['strata']} {design} strata"
        ax.errorbar(
            odds, [offset, 1 + offset], xerr=[odds - low, high - odds], fmt="o", label=label
        )
    ax.axvline(1, color="k", linewidth=0.8)
    ax.set(xscale="log", xlabel="odds ratio for each abortion, with 95% interval", ylim=(-0.5, 1.5))
    ax.set_xticks([1, 2, 4, 8, 16], ["1", "2", "4", "8", "16"])
    ax.set_yticks([0, 1], EXPOSURES)
    ax.minorticks_off()
    ax.legend(loc="lower left")
    return figure


if __name__ == "__main__":
    run(main)
