"""The partial credit model, by conditional likelihood, on a questionnaire about verbal aggression.

316 first-year students in Belgium imagined four frustrating situations, such as a bus that fails to
stop. For each they said whether they would want to curse, scold or shout, and whether they would do
so: 24 items, answered no (0), perhaps (1) or yes (2). The data are from Smits, De Boeck and
Vansteelandt (2004), by way of the R package psychotools (GPL-2 or GPL-3).

In the partial credit model, the log odds of a score against the one below it are the person's
aggression less a threshold of the item. Given the person's total, their aggression drops out. So
`TruncatedSum` lets NUTS find the 48 thresholds with no assumption about how people are distributed.

To run it elsewhere, copy this file and data/verbal_aggression.csv.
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
from numpyro.infer import MCMC, NUTS

import exactdraw_numpyro as ed

DATA = Path(__file__).parent / "data" / "verbal_aggression.csv"


def model(answers):
    people, items = answers.shape
    # Adding a constant to every threshold changes nothing, so they are made to sum to 0.
    free = numpyro.sample("free", dist.ZeroSumNormal(3.0, event_shape=(2 * items,)))
    thresholds = numpyro.deterministic("thresholds", free.reshape(items, 2))
    logits = -jnp.cumulative_sum(thresholds, axis=-1, include_initial=True)
    scores = ed.TruncatedSum(dist.Categorical(logits=logits), exactly=answers.sum(axis=1))
    with numpyro.plate("people", people):
        numpyro.sample("answers", scores, obs=answers)


def plot(items, draws):
    """Each item's two thresholds, with their 90% intervals."""
    low, middle, high = np.quantile(draws, [0.05, 0.5, 0.95], axis=0)
    order = np.argsort(middle.mean(axis=1))
    places = np.arange(len(items))
    figure, ax = plt.subplots(figsize=(6.5, 6), layout="constrained")
    for step, label in enumerate(["from no to perhaps", "from perhaps to yes"]):
        errors = [(middle - low)[order, step], (high - middle)[order, step]]
        ax.errorbar(middle[order, step], places + step / 4, xerr=errors, fmt="o", label=label)
    ax.set_yticks(places, items[order])
    ax.set_xlabel("threshold: the aggression at which the two answers are equally likely")
    ax.legend()
    return figure


def main(options):
    table = pd.read_csv(DATA)
    mcmc = MCMC(NUTS(model), num_warmup=options.warmup, num_samples=options.samples)
    mcmc.run(jax.random.key(0), table.to_numpy())
    draws = np.asarray(mcmc.get_samples()["thresholds"])

    summary = pd.DataFrame(
        np.hstack([draws.mean(axis=0), draws.std(axis=0)]),
        index=table.columns,
        columns=["perhaps", "yes", "perhaps_sd", "yes_sd"],
    )
    print(summary.round(3).to_string())
    plot(table.columns, draws).savefig(options.figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--warmup", type=int, default=500)
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--figure", default="partial_credit.png", help="where to save the plot")
    main(parser.parse_args())
