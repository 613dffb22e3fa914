"""Exact draws of a Poisson log-rate, by adaptive rejection sampling.

A counter has recorded 40 events in 8 hours, and the prior of the log-rate is normal with a standard
deviation of 2. The posterior belongs to no standard family, but its log density is concave. `ars`
needs nothing else: it bounds the log density by tangents, and adds one wherever a proposal is
rejected. The draws are independent, so there is no warm-up and no diagnostic to read.
`LogConcave` makes a distribution of the same function, with quantiles and a normaliser.
"""

import argparse

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt

import exactdraw_numpyro as ed
from exactdraw.plot import envelope


def log_density(log_rate):
    return 40 * log_rate - 8 * jnp.exp(log_rate) - log_rate**2 / 8


def plot(first, draws):
    """The envelope before any draw, and after the last."""
    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    envelope(first, left)
    left.set(title=f"The first envelope, after {first.num_evals} evaluations", xlabel="log-rate")
    envelope(draws, right)
    title = f"After {len(draws.samples):,} draws and {draws.num_evals} evaluations"
    right.set(title=title, xlabel="log-rate")
    return figure


def main(options):
    key = jax.random.key(0)
    draws = ed.ars(key, log_density, options.samples)
    print(f"evaluations of the density: {draws.num_evals}")
    print(f"mean of the draws: {draws.samples.mean():.4f}")
    print(f"their standard deviation: {draws.samples.std():.4f}")

    posterior = ed.LogConcave(log_density)
    low, high = jnp.exp(posterior.icdf(jnp.array([0.025, 0.975])))
    print(f"95% interval of the hourly rate: {low:.3f} to {high:.3f}")
    print(f"log normaliser: {posterior.log_normalizer:.4f}")

    # With no draws to make, `ars` returns the tangents of its search for the mode.
    first = ed.ars(key, log_density, 0)
    plot(first, draws).savefig(options.figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=5000)
    parser.add_argument("--figure", default="poisson_log_rate.png", help="where to save the plot")
    main(parser.parse_args())
