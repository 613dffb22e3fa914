"""Which wavelengths tell the octane number of gasoline? Variable selection in NumPyro.

Kalivas (1997) published the near-infrared spectra of 60 gasolines with their octane numbers. The
table comes from the R package pls (GPL-2). A spectrum has 401 wavelengths, so there are far more
columns than rows, and most columns have a correlation above 0.99 with their neighbour.

A cheap instrument could measure only a few wavelengths, so the model uses at most six. The data
can point to a band, but hardly to one wavelength within it. A sampler that keeps the first good
column it finds would hide that. So the script runs two chains, which must agree on how the
probability is spread.

To run it elsewhere, copy this file and data/gasoline.csv.
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC

import exactdraw_numpyro as ed

DATA = Path(__file__).parent / "data" / "gasoline.csv"
MOST = 6


def model(X, y):
    size = X.shape[1]
    used = numpyro.sample("used", ed.TruncatedBernoulli(jnp.full((size,), 3 / size), at_most=MOST))
    with numpyro.plate("wavelengths", size):
        beta = numpyro.sample("beta", dist.Normal(0.0, 2.0))
    intercept = numpyro.sample("intercept", dist.Normal(90.0, 10.0))
    noise = numpyro.sample("noise", dist.HalfNormal(1.0))
    with numpyro.plate("gasolines", len(y)):
        numpyro.sample("octane", dist.Normal(intercept + X @ (used * beta), noise), obs=y)


def inclusion(X, y, seed, draws):
    """Each column's inclusion probability, from one chain."""
    mcmc = MCMC(ed.AutoGibbs(model), num_warmup=300, num_samples=draws, progress_bar=False)
    mcmc.run(jax.random.key(seed), X, y)
    return np.asarray(mcmc.get_samples()["used"]).mean(axis=0)


def plot(spectra, chains):
    wavelengths = spectra.columns.astype(int)
    figure, (above, below) = plt.subplots(2, sharex=True, figsize=(8, 4.5), layout="constrained")
    above.plot(wavelengths, spectra.T, color="grey", linewidth=0.3)
    above.set(ylabel="log(1 / reflectance)")
    for number, probabilities in enumerate(chains, 1):
        below.step(wavelengths, probabilities, where="mid", linewidth=1, label=f"chain {number}")
    below.set(xlabel="wavelength (nm)", ylabel="inclusion probability")
    below.legend(frameon=False)
    return figure


def main(options):
    spectra = pd.read_csv(DATA)
    y = spectra.pop("octane").to_numpy()
    X = ((spectra - spectra.mean()) / spectra.std()).to_numpy()
    chains = np.array([inclusion(X, y, seed, options.draws) for seed in range(2)])

    probabilities = pd.Series(chains.mean(axis=0), spectra.columns.astype(int))
    print(f"wavelengths in use: {probabilities.sum():.2f}")
    print(f"those from 1190 to 1240 nm: {probabilities.loc[1190:1240].sum():.2f}")
    print(f"largest gap between the chains: {np.ptp(chains, axis=0).max():.3f}")
    plot(spectra, chains).savefig(options.figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=5000, help="the length of each chain")
    parser.add_argument("--figure", default="octane.png", help="where to save the plot")
    main(parser.parse_args())
