"""Who turns to verbal aggression, and when? Logistic regression with crossed random effects.

316 students said whether they would curse, scold or shout in four frustrating situations, two of
them their own fault. Each also has a standardised score for trait anger. The data are from Smits,
De Boeck and Vansteelandt (2004), by way of the R packages psychotools and lme4 (GPL-2 or GPL-3).
Here "perhaps" counts as yes.

Every person answers every item, so neither set of effects is nested in the other. In lme4 the model
is `yes ~ anger + male + scold + shout + own_fault + (1 | person) + (1 | item)`. It is written as it
reads, on a long table, and `AutoGibbs` works out how to move the two factors.

To run it elsewhere, copy this file, data/verbal_aggression.csv and
data/verbal_aggression_people.csv.
"""

import argparse
from pathlib import Path

import arviz as az
import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC

import exactdraw_numpyro as ed

DATA = Path(__file__).parent / "data"


def describe(names):
    """The design matrix of the items, from names such as S3WantScold."""
    columns = {
        "intercept": 1,
        "scold": names.str.endswith("Scold"),
        "shout": names.str.endswith("Shout"),
        "own_fault": names.str.match("S3|S4"),
    }
    return pd.DataFrame(columns, index=names, dtype=float)


def model(traits, features, person, item, yes):
    with numpyro.plate("traits", traits.shape[1]):
        per_trait = numpyro.sample("per_trait", dist.Normal(0.0, 2.5))
    with numpyro.plate("features", features.shape[1]):
        per_feature = numpyro.sample("per_feature", dist.Normal(0.0, 2.5))
    sd_people = numpyro.sample("sd_people", dist.HalfCauchy(1.0))
    sd_items = numpyro.sample("sd_items", dist.HalfCauchy(1.0))
    with numpyro.plate("people", len(traits)):
        temper = numpyro.sample("temper", dist.Normal(traits @ per_trait, sd_people))
    with numpyro.plate("items", len(features)):
        ease = numpyro.sample("ease", dist.Normal(features @ per_feature, sd_items))
    with numpyro.plate("answers", len(yes)):
        numpyro.sample("yes", dist.Bernoulli(logits=temper[person] + ease[item]), obs=yes)


def plot(people, items, draws):
    """The effects of the people against their anger, and those of the items."""
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 5), layout="constrained")
    temper = draws["temper"].mean(axis=0)
    for male, label in enumerate(["women", "men"]):
        chosen = (people["male"] == male).to_numpy()
        left.plot(people["anger"][chosen], temper[chosen], "o", alpha=0.6, label=label)
    left.set(xlabel="trait anger, standardised", ylabel="effect of the person, posterior mean")
    left.legend()
    order = np.argsort(draws["ease"].mean(axis=0))
    low, middle, high = np.quantile(draws["ease"][:, order], [0.05, 0.5, 0.95], axis=0)
    right.errorbar(middle, items.index[order], xerr=[middle - low, high - middle], fmt="o")
    right.set(xlabel="effect of the item, with 90% interval")
    return figure


def main(options):
    answers = pd.read_csv(DATA / "verbal_aggression.csv")
    people = pd.read_csv(DATA / "verbal_aggression_people.csv")
    items = describe(answers.columns)
    long = answers.reset_index(names="person").melt("person", var_name="item")
    data = {
        "traits": people.to_numpy(),
        "features": items.to_numpy(),
        "person": long["person"].to_numpy(),
        "item": items.index.get_indexer(long["item"]),
        "yes": (long["value"] > 0).to_numpy(int),
    }

    kernel = ed.AutoGibbs(model)
    print(ed.explain(kernel, **data))
    mcmc = MCMC(kernel, num_warmup=options.warmup, num_samples=options.samples)
    mcmc.run(jax.random.key(0), **data)

    results = ed.to_arviz(mcmc, coords={"traits": people.columns, "features": items.columns})
    print(az.summary(results, var_names=["~temper", "~ease"], round_to=4).to_string())
    plot(people, items, jax.device_get(mcmc.get_samples())).savefig(options.figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--warmup", type=int, default=500)
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--figure", default="crossed_effects.png", help="where to save the plot")
    main(parser.parse_args())
