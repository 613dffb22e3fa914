"""Are there two kinds of pigment in a monkey's eye? A mixture of two normals, with its labels.

Bowmaker et al. (1985) measured the wavelength of peak sensitivity in 48 cells of one monkey's
retina. The data are the "Eyes" of the BUGS examples, by way of Stan's example-models
(BSD-3-Clause). The second mean is written as the first plus a positive gap, so that the two kinds
cannot trade names.

Each cell has a discrete label, which NUTS cannot move. `AutoGibbs` sums the labels out while it
moves the parameters, and then draws them given the parameters. So the chain mixes like that of the
summed model, and the draws still say which kind each cell is.

To run it elsewhere, copy this file and data/eyes.csv.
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
from numpyro.infer import MCMC
from scipy.stats import norm

import exactdraw_numpyro as ed

DATA = Path(__file__).parent / "data" / "eyes.csv"


def model(wavelength):
    weights = numpyro.sample("weights", dist.Dirichlet(jnp.ones(2)))
    low = numpyro.sample("low", dist.Normal(535.0, 20.0))
    gap = numpyro.sample("gap", dist.HalfNormal(20.0))
    sd = numpyro.sample("sd", dist.HalfNormal(10.0))
    with numpyro.plate("cells", len(wavelength)):
        kind = numpyro.sample("kind", dist.Categorical(weights))
        numpyro.sample("wavelength", dist.Normal(low + gap * kind, sd), obs=wavelength)


def plot(wavelength, draws):
    """The fitted density, and each cell's probability of being of the second kind."""
    grid = np.linspace(522, 562, 200)
    means = np.column_stack([draws["low"], draws["low"] + draws["gap"]])
    components = norm.pdf(grid[:, None, None], means, draws["sd"][:, None])
    density = np.sum(components * draws["weights"], axis=-1)
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    left.hist(wavelength, bins=14, density=True, color="0.8", label="cells")
    left.plot(grid, density.mean(axis=1), label="posterior mean, with 90% band")
    left.fill_between(grid, *np.quantile(density, [0.05, 0.95], axis=1), alpha=0.3)
    left.set(xlabel="peak wavelength, nm", ylabel="density", ylim=(0, 0.11))
    left.legend()
    right.plot(wavelength, draws["kind"].mean(axis=0), "o")
    right.set(xlabel="peak wavelength, nm", ylabel="probability of the second kind")
    return figure


def main(options):
    wavelength = pd.read_csv(DATA)["wavelength"].to_numpy()
    kernel = ed.AutoGibbs(model)
    print(ed.explain(kernel, wavelength))
    mcmc = MCMC(kernel, num_warmup=options.warmup, num_samples=options.samples)
    mcmc.run(jax.random.key(0), wavelength)
    print(az.summary(ed.to_arviz(mcmc), var_names="~kind", round_to=4).to_string())
    plot(wavelength, jax.device_get(mcmc.get_samples())).savefig(options.figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--warmup", type=int, default=500)
    parser.add_argument("--samples", type=int, default=4000)
    parser.add_argument("--figure", default="mixture.png", help="where to save the plot")
    main(parser.parse_args())
