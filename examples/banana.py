"""Independent draws from a banana, by rejection from a broad Gaussian and from a learned flow.

The first coordinate is normal with a standard deviation of 2, and the second lies close to a
parabola in the first. `rejection` learns the bound that makes its draws exact, and estimates the
integral of the density, which here is 1. A broad Gaussian will do as a proposal, but most of its
points are wasted. `learn_proposal` trains a normalising flow that wastes few.

It needs the `flows-numpyro` and `plot` extras.
"""

import argparse

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpyro.distributions as dist

import exactdraw_numpyro as ed
from exactdraw import plot


def log_density(x):
    along = dist.Normal(0.0, 2.0).log_prob(x[0])
    across = dist.Normal(x[0] ** 2 / 2 - 2, 0.5).log_prob(x[1])
    return along + across


def main(options):
    training_key, key = jax.random.split(jax.random.key(0))
    proposals = {
        "Gaussian": dist.Normal(jnp.zeros(2), 4.0).to_event(1),
        "flow": ed.learn_proposal(training_key, log_density, jnp.zeros(2)),
    }
    figure, axes = plt.subplots(1, 2, figsize=(11, 4.5), sharex=True, sharey=True)
    for ax, (name, proposal) in zip(axes, proposals.items(), strict=True):
        draws = ed.rejection(key, log_density, proposal, options.samples)
        print(f"{name}, proposals for each draw: {draws.num_proposals / options.samples:.2f}")
        print(f"{name}, variance of the first coordinate: {draws.samples[:, 0].var():.3f}")
        print(f"{name}, log integral: {draws.log_evidence:.5f} +- {draws.log_evidence_error:.5f}")
        plot.rejection(draws, ax)
        ax.set_title(f"{name}: {ax.get_title()}")
    figure.savefig(options.figure, bbox_inches="tight")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=100_000)
    parser.add_argument("--figure", default="banana.png", help="where to save the plot")
    main(parser.parse_args())
