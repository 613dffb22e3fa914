"""Two failures of probability 1e-8 and 2e-8: given that one has happened, which was it?"""

import matplotlib.pyplot as plt
import numpy as np

from examples.common import compare, run

RISKS = np.array([1e-8, 2e-8])
OUTCOMES = np.array([[0, 1], [1, 0], [1, 1]])


def main(host, quick):
    n = 20_000 if quick else 1_000_000
    failures = host.ed.NonZeroBernoulli(host.array(RISKS))
    draws = host.numpy(host.draw(failures.sample, (n,)))
    exact = np.exp(host.numpy(failures.log_prob(OUTCOMES)))
    seen = (draws[:, None] == OUTCOMES).all(-1).mean(0)
    compare("P(second alone)", exact[0], 2 / 3, 1e-8)
    compare("P(both)", exact[2], 6.6667e-9, 1e-13)
    compare("share of draws: second alone", seen[0], 2 / 3, 2 / n**0.5)

    # Naive rejection flips both coins and keeps the trials in which something failed.
    scales = np.logspace(-8, -1, 8)
    risks = host.array(scales[:, None] * [1, 2])
    naive = host.numpy(host.draw(host.dist.Bernoulli(risks).sample, (n,))).any(-1).sum(0)
    direct = host.numpy(host.draw(host.ed.NonZeroBernoulli(risks).sample, (n,))).any(-1).sum(0)
    compare("usable draws at p = 1e-8", direct[0], n, 0)
    print(f"naive rejection kept {naive[0]} of {n:,}")

    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    labels = ["second alone", "first alone", "both"]
    left.bar(labels, seen, alpha=0.6, label=f"{n:,} draws")
    left.plot(labels, exact, "k_", markersize=40, label="exact")
    left.set(title="p = (1e-8, 2e-8), at least one", ylabel="probability")
    left.legend(markerscale=0.4)
    right.plot(scales, direct, "o-", label="NonZeroBernoulli")
    right.plot(scales, naive, "o-", label="naive rejection")
    right.set(xscale="log", yscale="symlog", ylim=(-0.3, 4 * n), xlabel="p, for risks (p, 2p)")
    right.set(title=f"Usable draws from {n:,} trials")
    right.legend()
    return figure


if __name__ == "__main__":
    run(main)
