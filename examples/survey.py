"""A stratified survey of Belgium's municipalities, with an error bar from the sample alone.

The table lists the 589 municipalities of Belgium with their population in 2004 and their taxable
income. It comes from Statbel, by way of the R package sampling (GPL-2 or later). Suppose that only
the populations are known, and that we can afford to measure the income of 156 municipalities.

Income follows population, so within each of the nine provinces we draw with probabilities in
proportion to it. The largest cities are then taken for sure. Of all the designs with those
probabilities, `from_mean` gives the one of greatest entropy, and `pairwise_mean` gives the joint
probabilities that the variance estimate needs. Since the incomes are in fact known, the script
ends by repeating the survey to see how often its interval covers the truth.

To run it elsewhere, copy this file and data/belgian.csv.
"""

import argparse
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import exactdraw_numpyro as ed

DATA = Path(__file__).parent / "data" / "belgian.csv"
SAMPLE_SIZES = np.array([24, 32, 18, 21, 20, 16, 12, 6, 7])


def estimate(income, joint):
    """The Horvitz-Thompson total and its Sen-Yates-Grundy standard error, for each sample.

    `income` has a row for each sample, and `joint` a matrix of joint inclusion probabilities.
    """
    inclusion = np.diagonal(joint, axis1=-2, axis2=-1)
    weighted = income / inclusion
    independent = inclusion[:, :, None] * inclusion[:, None, :]
    differences = weighted[:, :, None] - weighted[:, None, :]
    variance = np.sum((independent / joint - 1) * differences**2, axis=(1, 2)) / 2
    return weighted.sum(axis=1), np.sqrt(variance)


def plot(towns, totals, errors):
    """The design, and the intervals of the first surveys."""
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    left.scatter(towns["Tot04"], towns["inclusion"], c=towns["province"], cmap="tab10", s=10)
    left.set(xscale="log", xlabel="population", ylabel="inclusion probability")
    left.set_title("The design, with a colour for each province")
    shown = np.arange(min(50, len(totals)))
    right.errorbar(shown + 1, totals[shown], yerr=1.96 * errors[shown], fmt="o", markersize=3)
    right.axhline(towns["income"].sum(), color="k", linewidth=1)
    right.set(xlabel="survey", ylabel="taxable income, billion euros")
    right.set_title("95% intervals around the true total")
    return figure


def main(options):
    towns = pd.read_csv(DATA)
    towns["income"] = towns["TaxableIncome"] / 1e9
    # The first digit of a municipality's code is its province.
    towns["province"] = pd.factorize(towns["INS"] // 10_000, sort=True)[0]

    inclusion = ed.inclusion_probabilities(towns["Tot04"], SAMPLE_SIZES, groups=towns["province"])
    design = ed.TruncatedBernoulli.from_mean(
        inclusion, exactly=SAMPLE_SIZES, groups=towns["province"]
    )
    towns["inclusion"] = np.asarray(inclusion)

    samples = np.asarray(design.sample_indices(jax.random.key(0), (options.surveys,)))
    joint = np.asarray(design.pairwise_mean(samples))
    totals, errors = estimate(towns["income"].to_numpy()[samples], joint)

    truth = towns["income"].sum()
    results = {
        "municipalities taken for sure": np.sum(towns["inclusion"] == 1),
        "estimate of the first survey": totals[0],
        "its standard error": errors[0],
        "true total": truth,
        "mean of all estimates": totals.mean(),
        "their standard deviation": totals.std(),
        "root mean square of their errors": np.sqrt(np.mean(errors**2)),
        "share of intervals that cover": np.mean(np.abs(totals - truth) < 1.96 * errors),
    }
    for name, value in results.items():
        print(f"{name}: {value:.5g}")
    plot(towns, totals, errors).savefig(options.figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--surveys", type=int, default=500, help="how often to repeat the survey")
    parser.add_argument("--figure", default="survey.png", help="where to save the plot")
    main(parser.parse_args())
