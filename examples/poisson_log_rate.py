"""Exact draws of a Poisson log-rate: 40 events in 8 hours, under a N(0, 2^2) prior."""

import matplotlib.pyplot as plt
import numpy as np

from exactdraw import plot
from examples.common import compare, run

MEAN, SD = 1.586873296, 0.1593906521


def main(host, quick):
    def log_density(t):
        return 40 * t - 8 * host.xp.exp(t) - t * t / 8

    count = 5000
    # With no draws, ars returns the three tangents of its start-up search.
    first = host.draw(host.ed.ars, log_density, 0)
    draws = host.draw(host.ed.ars, log_density, count)
    samples = host.numpy(draws.samples)
    print(f"{count} draws: {draws.num_evals} evaluations, {draws.num_proposals} proposals")
    compare("mean of the draws", samples.mean(), MEAN, 4 * SD / np.sqrt(count))
    compare("sd of the draws", samples.std(), SD, 4 * SD / np.sqrt(2 * count))
    if not quick:
        log_normalizer = host.ed.LogConcave(log_density).log_normalizer
        compare("log normaliser, by quadrature", log_normalizer, 23.13416834, 1e-7)

    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    plot.envelope(first, left).set(
        title=f"The first envelope, after {first.num_evals} evaluations", xlabel="log-rate"
    )
    plot.envelope(draws, right).set(
        title=f"After {count:,} draws and {draws.num_evals} evaluations", xlabel="log-rate"
    )
    return figure


if __name__ == "__main__":
    run(main)
