"""Do earlier abortions raise the odds of infertility? Exact conditional logistic regression.

In Athens, 83 women with secondary infertility were each matched with up to two controls of the same
age, parity and education, and asked about spontaneous and induced abortions. The data are from
Trichopoulos et al. (1976), by way of R's datasets package (GPL-2 or GPL-3).

Each stratum has an intercept of its own, which drops out given the stratum's number of cases. What
is left is a `TruncatedBernoulli` with one bound for each group of rows in the long table. Pooling
the sets that share their matching variables gives strata with up to four cases, and needs no other
code. The likelihood is differentiable, so SciPy can maximise it: no sampler is needed.

To run it elsewhere, copy this file and data/infert.csv.
"""

import argparse
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.optimize import minimize

import exactdraw_numpyro as ed

DATA = Path(__file__).parent / "data" / "infert.csv"
EXPOSURES = ["spontaneous", "induced"]


def fit(women, stratum):
    """The log odds ratios and their standard errors, within the strata that a column names."""
    ids = pd.factorize(women[stratum], sort=True)[0]
    cases = women.groupby(stratum)["case"].sum()
    exposures = women[EXPOSURES].to_numpy(float)

    def loss(beta):
        strata = ed.TruncatedBernoulli(logits=exposures @ beta, groups=ids, exactly=cases)
        return -strata.log_prob(women["case"])

    start = np.zeros(len(EXPOSURES))
    estimate = minimize(jax.jit(jax.value_and_grad(loss)), start, jac=True).x
    information = jax.jit(jax.hessian(loss))(estimate)
    errors = np.sqrt(np.diag(np.linalg.inv(information)))
    return pd.DataFrame({"estimate": estimate, "error": errors}, index=EXPOSURES)


def plot(fits):
    """The odds ratios, with their 95% intervals."""
    figure, ax = plt.subplots(figsize=(7, 3), layout="constrained")
    for offset, (design, found) in zip([0.1, -0.1], fits.items(), strict=True):
        odds = np.exp(found["estimate"])
        factor = np.exp(1.96 * found["error"])
        spans = [odds - odds / factor, odds * factor - odds]
        ax.errorbar(odds, np.arange(2) + offset, xerr=spans, fmt="o", label=f"{design} strata")
    ax.axvline(1, color="k", linewidth=0.8)
    ax.set(xscale="log", xlabel="odds ratio for each abortion, with 95% interval", ylim=(-0.5, 1.5))
    ax.set_xticks([1, 2, 4, 8, 16], ["1", "2", "4", "8", "16"])
    ax.set_yticks([0, 1], EXPOSURES)
    ax.minorticks_off()
    ax.legend(loc="lower left")
    return figure


def main(options):
    women = pd.read_csv(DATA)
    fits = {"matched": fit(women, "stratum"), "pooled": fit(women, "pooled_stratum")}
    print(pd.concat(fits).round(4).to_string(sparsify=False))
    plot(fits).savefig(options.figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--figure", default="case_control.png", help="where to save the plot")
    main(parser.parse_args())
