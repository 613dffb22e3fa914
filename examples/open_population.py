"""Did a flood kill dippers? The Cormack-Jolly-Seber model, as a hidden Markov chain for each bird.

Dippers were ringed and recaptured along streams in eastern France from 1981 to 1987, and a flood
struck in the breeding season of 1983. The data are from Lebreton et al. (1992), by way of the R
package marked (GPL-2 or later), without the birds that were first caught in the last year.

A bird that is not caught again may be dead, or may only have been missed. The model says just that,
with a latent coin for each bird and year. `AutoGibbs` sees that the coins of one bird form a chain,
sums them out by the forward algorithm, and draws them back afterwards. So there is no likelihood to
derive by hand, no starting values to supply, and the draws count the ringed birds that are alive.

To run it elsewhere, copy this file and data/dipper.csv.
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
from numpyro.contrib.control_flow import scan
from numpyro.infer import MCMC

import exactdraw_numpyro as ed

DATA = Path(__file__).parent / "data" / "dipper.csv"


def model(caught, ringed):
    """`caught` has a row for each bird, and `ringed` is the column of its first capture."""
    birds, years = caught.shape
    with numpyro.plate("winters", years - 1):
        survival = numpyro.sample("survival", dist.Uniform(0.0, 1.0))
    detection = numpyro.sample("detection", dist.Uniform(0.0, 1.0))

    def one_year(was_alive, year):
        # Up to the year of its ringing, a bird is held alive and says nothing about detection.
        at_risk = year > ringed
        chance = jnp.where(at_risk, survival[year - 1] * was_alive, 1.0)
        with numpyro.plate("birds", birds):
            alive = numpyro.sample("alive", dist.Bernoulli(chance))
            capture = dist.Bernoulli(detection * alive).mask(at_risk)
            numpyro.sample("caught", capture, obs=caught[:, year])
        return alive, None

    scan(one_year, jnp.ones(birds, int), jnp.arange(1, years))


def plot(table, ringed, draws):
    """Survival by year, and the ringed birds that were alive beside those that were caught."""
    years = table.columns[1:]
    is_ringed = np.arange(1, table.shape[1])[:, None] >= ringed
    alive = (draws["alive"] * is_ringed).sum(axis=-1)
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    for ax, values in [(left, draws["survival"]), (right, alive)]:
        low, middle, high = np.quantile(values, [0.05, 0.5, 0.95], axis=0)
        ax.errorbar(years, middle, [middle - low, high - middle], fmt="o", label="posterior, 90%")
    left.set(ylabel="survival since the year before", ylim=(0, 1))
    right.plot(years, table[years].sum(), "kx", label="caught")
    right.set(ylabel="ringed birds alive")
    right.legend()
    return figure


def main(options):
    table = pd.read_csv(DATA)
    caught = jnp.asarray(table.to_numpy())
    ringed = table.to_numpy().argmax(axis=1)

    kernel = ed.AutoGibbs(model)
    print(ed.explain(kernel, caught, ringed))
    mcmc = MCMC(kernel, num_warmup=options.warmup, num_samples=options.samples)
    mcmc.run(jax.random.key(0), caught, ringed)

    results = ed.to_arviz(mcmc, coords={"winters": table.columns[1:]})
    print(az.summary(results, var_names=["survival", "detection"], round_to=4).to_string())
    plot(table, ringed, jax.device_get(mcmc.get_samples())).savefig(options.figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--warmup", type=int, default=500)
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--figure", default="open_population.png", help="where to save the plot")
    main(parser.parse_args())
