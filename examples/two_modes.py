"""ARMS on a target that is not log-concave: a narrow normal mixed with a heavy-tailed Student t."""

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

from examples.common import compare, run

PARTS = (0.3, stats.norm(-3, 0.5)), (0.7, stats.t(3, loc=3))


def main(host, quick):
    def log_density(x):
        narrow = host.dist.Normal(-3.0, 0.5).log_prob(x) + np.log(0.3)
        heavy = host.dist.StudentT(3.0, 3.0, 1.0).log_prob(x) + np.log(0.7)
        return host.xp.logaddexp(narrow, heavy)

    count = 5000 if quick else 100_000
    chain = host.draw(host.ed.arms, log_density, count)
    samples = host.numpy(chain.samples)
    print(f"{count} steps: {chain.num_evals} evaluations, {chain.accept_rate:.2%} moved")
    for cut in (0, 8):
        share = sum(weight * law.sf(cut) for weight, law in PARTS)
        error = np.sqrt(share * (1 - share) / count)
        compare(f"P(x > {cut})", (samples > cut).mean(), share, 4 * error)

    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    edges, x = np.linspace(-7, 11, 91), np.linspace(-7, 11, 500)
    weights = np.full(count, 1 / (count * (edges[1] - edges[0])))
    left.hist(samples, edges, weights=weights, color="0.8", label="draws")
    left.plot(x, sum(weight * law.pdf(x) for weight, law in PARTS), "k--", lw=1, label="target")
    left.set(title=f"{count:,} steps of arms", xlabel="x", ylabel="density")
    left.legend(frameon=False)
    right.plot(samples[:300], ".-", color="C0", lw=0.4, ms=4)
    right.set(title="The first 300 steps cross freely between the modes", xlabel="step", ylabel="x")
    return figure


if __name__ == "__main__":
    run(main)
