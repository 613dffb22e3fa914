"""Adaptive rejection Metropolis sampling of a density that is not log-concave.

The target mixes a narrow normal with a heavy-tailed Student t, and has a deep valley between them.
`ars` refuses it, since no set of tangents bounds its log density. `arms` builds the same kind of
envelope and corrects for its errors by a Metropolis step. The result is a Markov chain, but one
that crosses the valley almost as freely as independent draws would.
"""

import argparse

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist

import exactdraw_numpyro as ed


def log_density(x):
    narrow = jnp.log(0.3) + dist.Normal(-3.0, 0.5).log_prob(x)
    heavy = jnp.log(0.7) + dist.StudentT(3.0, 3.0, 1.0).log_prob(x)
    return jnp.logaddexp(narrow, heavy)


def plot(samples):
    """The draws beside the target, and the start of the chain."""
    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    counts, edges = np.histogram(samples, bins=90, range=(-7, 11))
    left.stairs(counts / np.diff(edges) / len(samples), edges, fill=True, alpha=0.5, label="draws")
    grid = np.linspace(-7, 11, 500)
    left.plot(grid, np.exp(log_density(grid)), "k--", linewidth=1, label="target")
    left.set(title=f"{len(samples):,} steps of arms", xlabel="x", ylabel="density")
    left.legend()
    right.plot(samples[:300], ".-", linewidth=0.4, markersize=4)
    right.set(title="The first 300 steps", xlabel="step", ylabel="x")
    return figure


def main(options):
    chain = ed.arms(jax.random.key(0), log_density, options.samples)
    samples = np.asarray(chain.samples)
    print(f"evaluations of the density: {chain.num_evals}")
    print(f"share of steps that moved: {chain.accept_rate:.4f}")
    for cut in (0, 8):
        print(f"share above {cut}: {np.mean(samples > cut):.4f}")
    plot(samples).savefig(options.figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=100_000)
    parser.add_argument("--figure", default="two_modes.png", help="where to save the plot")
    main(parser.parse_args())
