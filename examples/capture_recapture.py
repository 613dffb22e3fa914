"""How many deer mice live in a canyon, when only those that were trapped are known?

V. Reid set live traps on six nights at East Stuart Gulch, Colorado, and recorded the nights on
which each of 38 mice was caught, with its sex and weight. The data are from Huggins (1991), by way
of the R package VGAM (GPL-3).

A mouse that was never caught has no row in the table. So the likelihood of a capture history is
that of six coins, given that at least one came up: `NonZeroBernoulli`. Its normaliser is the
probability of being seen at all, and each mouse in the table stands for one over that many mice.
The spread of that sum reflects the parameters alone, not the luck of which mice were caught.

To run it elsewhere, copy this file and data/deermice.csv.
"""

import argparse
from pathlib import Path

import arviz as az
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC, NUTS, Predictive

import exactdraw_numpyro as ed

DATA = Path(__file__).parent / "data" / "deermice.csv"


def model(female, weight, caught=None):
    with numpyro.plate("nights", 6):
        night = numpyro.sample("night", dist.Normal(0.0, 5.0))
    per_female = numpyro.sample("per_female", dist.Normal(0.0, 5.0))
    per_gram = numpyro.sample("per_gram", dist.Normal(0.0, 1.0))
    mouse = per_female * female + per_gram * (weight - weight.mean())
    history = ed.NonZeroBernoulli(logits=night + mouse[:, None])
    with numpyro.plate("mice", len(female)):
        numpyro.sample("caught", history, obs=caught)
    numpyro.deterministic("abundance", jnp.exp(-history.log_normalizer).sum())


def plot(abundance, observed, predicted):
    """The abundance, and how many mice were caught on how many nights."""
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    left.hist(abundance, bins=40, density=True, alpha=0.6)
    left.set(title=f"Abundance, from {len(observed)} mice seen", xlabel="sum of 1 / P(seen)")
    nights = np.arange(7)
    mice = (predicted[..., None] == nights).sum(axis=1)
    low, middle, high = np.quantile(mice, [0.05, 0.5, 0.95], axis=0)
    right.bar(nights, np.bincount(observed, minlength=7), alpha=0.6, label="observed")
    right.errorbar(nights, middle, [middle - low, high - middle], fmt="ko", label="predicted, 90%")
    right.set(title="Posterior predictive check", xlabel="nights caught", ylabel="mice")
    right.set_ylim(-0.5, 1.3 * high.max())
    right.legend(loc="upper left")
    return figure


def main(options):
    mice = pd.read_csv(DATA)
    caught = mice.filter(regex=r"y\d").to_numpy()
    traits = mice["sex"].to_numpy(), mice["weight"].to_numpy()

    mcmc = MCMC(NUTS(model), num_warmup=options.warmup, num_samples=options.samples)
    mcmc.run(jax.random.key(0), *traits, caught)
    results = ed.to_arviz(mcmc, coords={"nights": range(1, 7)})
    print(az.summary(results, round_to=4).to_string())
    print(az.loo(results))

    draws = mcmc.get_samples()
    histories = Predictive(model, draws)(jax.random.key(1), *traits)["caught"]
    predicted = np.asarray(histories.sum(axis=-1))
    print(f"fewest captures in a predicted history: {predicted.min()}")
    plot(draws["abundance"], caught.sum(axis=1), predicted).savefig(options.figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--warmup", type=int, default=500)
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--figure", default="capture_recapture.png", help="where to save the plot")
    main(parser.parse_args())
