"""Exact draws from a banana: a broad Gaussian proposal against a learned flow."""

import math

import matplotlib.pyplot as plt
import numpy as np

from exactdraw import plot
from examples.common import compare, run


def main(host, quick):
    ed, dist = host.ed, host.dist
    size = 2_000 if quick else 100_000

    def log_density(x):
        along, across = dist.Normal(0.0, 2.0), dist.Normal(x[0] ** 2 / 2 - 2, 0.5)
        return along.log_prob(x[0]) + across.log_prob(x[1])

    origin = host.array([0.0, 0.0])
    proposals = {"Gaussian": dist.Normal(origin, 4.0).to_event(1)}
    if not quick:
        proposals["learned flow"] = host.draw(ed.learn_proposal, log_density, origin)
    figure, axes = plt.subplots(1, 2, figsize=(11, 4.5), sharex=True, sharey=True)
    for ax, (name, proposal) in zip(axes, proposals.items(), strict=False):
        draws = host.draw(ed.rejection, log_density, proposal, size)
        x = host.numpy(draws.samples)[:, 0]
        four_errors = 4 / math.sqrt(size)
        compare(f"{name}: E[x1^2]", np.mean(x**2), 4.0, four_errors * math.sqrt(32))
        compare(f"{name}: P(|x1| > 4)", np.mean(abs(x) > 4), 0.0455, four_errors * 0.21)
        compare(
            f"{name}: log evidence", draws.log_evidence, 0.0, 4 * float(draws.log_evidence_error)
        )
        plot.rejection(draws, ax)
        ax.set_title(f"{name}: {ax.get_title()}")
    return figure


if __name__ == "__main__":
    run(main)
