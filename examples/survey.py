"""Estimate Belgium's taxable income from 200 of its 589 municipalities, drawn by population."""

import matplotlib.pyplot as plt
import numpy as np

from exactdraw.plot import inclusion
from examples.common import compare, reference, run, table


def main(host, quick):
    towns, expected = table("belgian"), reference("belgian")["n200"]
    design = host.ed.TruncatedBernoulli.from_mean(towns["pik"], exactly=200)
    compare(
        "largest error in inclusion", np.abs(host.numpy(design.mean) - towns["pik"]).max(), 0, 1e-10
    )

    # The Horvitz-Thompson estimate is the sum of these over the sample.
    weighted = (towns["TaxableIncome"] / towns["pik"]).to_numpy() / 1e9
    covariance = host.numpy(design.pairwise_mean()) - np.outer(towns["pik"], towns["pik"])
    error, total = np.sqrt(weighted @ covariance @ weighted), expected["total_TaxableIncome"] / 1e9
    compare("standard error, in billions", error, expected["HT_sd"] / 1e9, 1e-6)

    n = 500 if quick else 20_000
    estimates = weighted[host.numpy(host.draw(design.sample_indices, (n,)))].sum(-1)
    compare("mean of the estimates", estimates.mean(), total, 4 * error / n**0.5)
    compare("their standard deviation", estimates.std(), error, 3 * error / n**0.5)

    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    inclusion(design, left).set(title="The maximum-entropy design", xlabel="municipality, by size")
    right.hist(estimates, bins=50, density=True, alpha=0.6, label=f"{n:,} samples")
    z = np.linspace(-4, 4, 200)
    density = np.exp(-(z**2) / 2) / (error * np.sqrt(2 * np.pi))
    right.plot(total + error * z, density, "k", label="true total, exact error")
    right.set(title="Horvitz-Thompson estimates", xlabel="taxable income, billion euros")
    right.legend(loc="upper left", fontsize="small")
    return figure


if __name__ == "__main__":
    run(main)
