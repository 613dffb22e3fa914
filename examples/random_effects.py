"""Does progabide prevent seizures? A Poisson model with an effect for each patient and each visit.

59 people with epilepsy were given the drug or a placebo, and counted their seizures in the two
weeks before each of four visits. The data are from Thall and Vail (1990), by way of the R package
MASS (GPL-2 or GPL-3). The model is that of Breslow and Clayton (1993), with the vague priors of the
BUGS examples.

It is written in the centred form, as one would on paper. `AutoGibbs` finds the 295 random effects
and standardises them itself, and `explain` says so before anything is drawn.

To run it elsewhere, copy this file and data/epil.csv.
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

import exactdraw_numpyro as ed

DATA = Path(__file__).parent / "data" / "epil.csv"


def covariates(visits):
    """The centred design matrix."""
    baseline = np.log(visits["base"] / 4)
    columns = {
        "baseline": baseline,
        "drug": visits["trt"],
        "drug_by_baseline": visits["trt"] * baseline,
        "age": np.log(visits["age"]),
        "last_visit": visits["V4"],
    }
    design = pd.DataFrame(columns)
    return design - design.mean()


def model(design, patient, seizures):
    intercept = numpyro.sample("intercept", dist.Normal(0.0, 100.0))
    with numpyro.plate("covariates", design.shape[1]):
        beta = numpyro.sample("beta", dist.Normal(0.0, 100.0))
    with numpyro.plate("levels", 2):
        precision = numpyro.sample("precision", dist.Gamma(0.001, 0.001))
        sd = numpyro.deterministic("sd", precision**-0.5)
    with numpyro.plate("patients", 59):
        by_patient = numpyro.sample("by_patient", dist.Normal(0.0, sd[0]))
    with numpyro.plate("visits", len(seizures)):
        by_visit = numpyro.sample("by_visit", dist.Normal(0.0, sd[1]))
        rate = jnp.exp(intercept + design @ beta + by_patient[patient] + by_visit)
        numpyro.sample("seizures", dist.Poisson(rate), obs=seizures)


def plot(draws, names):
    """The posterior of each coefficient and standard deviation."""
    titles = ["intercept", *names, "sd of patients", "sd of visits"]
    chains = np.column_stack([draws["intercept"], draws["beta"], draws["sd"]]).T
    figure, axes = plt.subplots(2, 4, figsize=(10, 4.5), layout="constrained")
    for title, chain, ax in zip(titles, chains, axes.flat, strict=True):
        ax.hist(chain, bins=30, density=True, alpha=0.7)
        ax.set(title=title, yticks=[])
    return figure


def main(options):
    visits = pd.read_csv(DATA)
    design = covariates(visits)
    data = design.to_numpy(), visits["subject"].to_numpy() - 1, visits["y"].to_numpy()

    kernel = ed.AutoGibbs(model)
    print(ed.explain(kernel, *data))
    mcmc = MCMC(kernel, num_warmup=options.warmup, num_samples=options.samples)
    mcmc.run(jax.random.key(0), *data)

    coords = {"covariates": design.columns, "levels": ["patient", "visit"]}
    results = ed.to_arviz(mcmc, coords=coords)
    print(az.summary(results, var_names=["intercept", "beta", "sd"], round_to=4).to_string())
    plot(mcmc.get_samples(), design.columns).savefig(options.figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--warmup", type=int, default=500)
    parser.add_argument("--samples", type=int, default=4000)
    parser.add_argument("--figure", default="random_effects.png", help="where to save the plot")
    main(parser.parse_args())
