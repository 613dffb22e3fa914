"""Does progabide prevent seizures? A Poisson model with two random effects, in Pyro.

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
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import MCMC

import exactdraw_pyro as ed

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
    intercept = pyro.sample("intercept", dist.Normal(0.0, 100.0))
    with pyro.plate("covariates", design.shape[1]):
        beta = pyro.sample("beta", dist.Normal(0.0, 100.0))
    with pyro.plate("levels", 2):
        precision = pyro.sample("precision", dist.Gamma(0.001, 0.001))
        sd = pyro.deterministic("sd", precision**-0.5)
    with pyro.plate("patients", 59):
        by_patient = pyro.sample("by_patient", dist.Normal(0.0, sd[0]))
    with pyro.plate("visits", len(seizures)):
        by_visit = pyro.sample("by_visit", dist.Normal(0.0, sd[1]))
        rate = torch.exp(intercept + design @ beta + by_patient[patient] + by_visit)
        pyro.sample("seizures", dist.Poisson(rate), obs=seizures)


def main(options):
    pyro.set_rng_seed(0)
    visits = pd.read_csv(DATA)
    design = covariates(visits)
    data = (
        torch.tensor(design.to_numpy("float32")),
        torch.tensor(visits["subject"].to_numpy() - 1),
        torch.tensor(visits["y"].to_numpy("float32")),
    )

    kernel = ed.AutoGibbs(model)
    print(ed.explain(kernel, *data))
    mcmc = MCMC(kernel, num_samples=options.samples, warmup_steps=options.warmup)
    mcmc.run(*data)

    # Pyro's `get_samples` leaves out deterministic sites, such as `sd`. `to_arviz` has them.
    coords = {"covariates": design.columns, "levels": ["patient", "visit"]}
    results = ed.to_arviz(mcmc, coords=coords)
    print(az.summary(results, var_names=["intercept", "beta", "sd"], round_to=4).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--warmup", type=int, default=200)
    parser.add_argument("--samples", type=int, default=1000)
    main(parser.parse_args())
