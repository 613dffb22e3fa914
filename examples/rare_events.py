"""Two failures of probability 1e-8 and 2e-8: given that one has happened, which was it?

The obvious way to simulate an accident is to flip a coin for each part, and to keep the trials in
which something failed. At these risks that keeps one trial in 33 million. `NonZeroBernoulli` draws
from the same law directly, so every draw is an accident, however rare accidents are.
"""

import argparse

import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pandas as pd

import exactdraw_numpyro as ed

OUTCOMES = {"first alone": [1, 0], "second alone": [0, 1], "both": [1, 1]}


def count_accidents(key, law, trials):
    """How many of the draws from a law have a failure in them."""
    return law.sample(key, (trials,)).any(axis=-1).sum(axis=0)


def plot(shares, risks, accidents):
    """The outcomes of an accident, and the number of accidents that each method yields."""
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    shares.plot.bar(ax=left, rot=0, title="Given at least one failure", ylabel="probability")
    for method, counts in accidents.items():
        right.plot(risks, counts, "o-", label=method)
    right.set(xscale="log", yscale="symlog", xlabel="p, for risks of p and 2p", ylabel="accidents")
    right.set(title="Usable draws from the same number of trials", ylim=(-0.3, 1e6))
    right.legend(loc="lower right")
    return figure


def main(options):
    keys = jax.random.split(jax.random.key(0), 3)
    failures = ed.NonZeroBernoulli([1e-8, 2e-8])
    draws = np.asarray(failures.sample(keys[0], (options.samples,)))
    outcomes = np.array(list(OUTCOMES.values()))
    shares = pd.DataFrame(index=list(OUTCOMES))
    shares["exact"] = np.exp(failures.log_prob(outcomes))
    shares["drawn"] = [(draws == outcome).all(axis=1).mean() for outcome in outcomes]
    print(shares.to_string(float_format="%.5g"))

    risks = np.logspace(-8, -1, 8)
    pairs = risks[:, None] * [1, 2]
    accidents = {
        "NonZeroBernoulli": count_accidents(keys[1], ed.NonZeroBernoulli(pairs), options.samples),
        "plain coins": count_accidents(keys[2], dist.Bernoulli(pairs), options.samples),
    }
    for method, counts in accidents.items():
        print(f"accidents from {method}: {counts[0]}")
    plot(shares, risks, accidents).savefig(options.figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=100_000)
    parser.add_argument("--figure", default="rare_events.png", help="where to save the plot")
    main(parser.parse_args())
