"""How many deer mice live in a canyon, when only those that were trapped are known? In Pyro.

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
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import MCMC, NUTS

import exactdraw_pyro as ed

DATA = Path(__file__).parent / "data" / "deermice.csv"


def model(female, weight, caught=None):
    with pyro.plate("nights", 6):
        night = pyro.sample("night", dist.Normal(0.0, 5.0))
    per_female = pyro.sample("per_female", dist.Normal(0.0, 5.0))
    per_gram = pyro.sample("per_gram", dist.Normal(0.0, 1.0))
    mouse = per_female * female + per_gram * (weight - weight.mean())
    history = ed.NonZeroBernoulli(logits=night + mouse[:, None])
    with pyro.plate("mice", len(female)):
        pyro.sample("caught", history, obs=caught)
    pyro.deterministic("abundance", torch.exp(-history.log_normalizer).sum())


def main(options):
    pyro.set_rng_seed(0)
    mice = pd.read_csv(DATA)
    caught = torch.tensor(mice.filter(regex=r"y\d").to_numpy("float32"))
    female = torch.tensor(mice["sex"].to_numpy("float32"))
    weight = torch.tensor(mice["weight"].to_numpy("float32"))

    mcmc = MCMC(NUTS(model), num_samples=options.samples, warmup_steps=options.warmup)
    mcmc.run(female, weight, caught)
    # Pyro's `get_samples` leaves out deterministic sites, such as the abundance. This has them.
    results = ed.to_arviz(mcmc, coords={"nights": range(1, 7)})
    print(az.summary(results, round_to=4).to_string())
    print(az.loo(results))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--warmup", type=int, default=200)
    parser.add_argument("--samples", type=int, default=500)
    main(parser.parse_args())
