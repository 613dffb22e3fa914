"""Exact draws of a Poisson log-rate, by adaptive rejection sampling, in Pyro.

A counter has recorded 40 events in 8 hours, and the prior of the log-rate is normal with a standard
deviation of 2. The posterior belongs to no standard family, but its log density is concave. `ars`
needs nothing else: it bounds the log density by tangents, and adds one wherever a proposal is
rejected. The draws are independent, so there is no warm-up and no diagnostic to read.
`LogConcave` makes a distribution of the same function, with quantiles and a normaliser.
"""

import argparse

import pyro
import torch

import exactdraw_pyro as ed


def log_density(log_rate):
    return 40 * log_rate - 8 * torch.exp(log_rate) - log_rate**2 / 8


def main(options):
    pyro.set_rng_seed(0)
    draws = ed.ars(log_density, options.samples)
    print(f"evaluations of the density: {draws.num_evals}")
    print(f"mean of the draws: {draws.samples.mean():.4f}")
    print(f"their standard deviation: {draws.samples.std():.4f}")

    posterior = ed.LogConcave(log_density)
    low, high = torch.exp(posterior.icdf(torch.tensor([0.025, 0.975])))
    print(f"95% interval of the hourly rate: {low:.3f} to {high:.3f}")
    print(f"log normaliser: {posterior.log_normalizer:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=5000)
    main(parser.parse_args())
