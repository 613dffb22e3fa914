"""How hard is each question of a law school admission test, and does the Rasch model fit?

1,000 people answered five questions of section 6 of the LSAT. The data are from Bock and Lieberman
(1970), by way of the R package psych (GPL-2 or later).

In the Rasch model, the log odds of a right answer are the person's ability plus the question's
easiness. Given the person's score, their ability drops out, and their answers are a
`TruncatedBernoulli`. The mean of that law is the expected share of right answers at each score,
which can be set beside the observed share to check the fit of each question.

To run it elsewhere, copy this file and data/lsat6.csv.
"""

import argparse
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC, NUTS

import exactdraw_numpyro as ed

DATA = Path(__file__).parent / "data" / "lsat6.csv"


def model(answers):
    people, questions = answers.shape
    # Adding a constant to every easiness changes nothing, so they are made to sum to 0.
    easiness = numpyro.sample("easiness", dist.ZeroSumNormal(5.0, event_shape=(questions,)))
    given_score = ed.TruncatedBernoulli(logits=easiness, exactly=answers.sum(axis=1))
    with numpyro.plate("people", people):
        numpyro.sample("answers", given_score, obs=answers)


def plot(test, easiness):
    """The expected and the observed share of right answers at each score."""
    scores = np.arange(len(easiness) + 1)
    expected = ed.TruncatedBernoulli(logits=easiness, exactly=scores).mean
    observed = test.groupby(test.sum(axis=1)).mean()
    figure, ax = plt.subplots(figsize=(6.5, 4.2), layout="constrained")
    for j, question in enumerate(test):
        ax.plot(scores, expected[:, j], color=f"C{j}", label=f"{question}: {easiness[j]:+.2f}")
        ax.plot(observed[question], "o", color=f"C{j}")
    ax.set(xlabel="score", ylabel="share of right answers", title="Fitted lines, observed points")
    ax.legend(title="easiness")
    return figure


def main(options):
    test = pd.read_csv(DATA)
    mcmc = MCMC(NUTS(model), num_warmup=options.warmup, num_samples=options.samples)
    mcmc.run(jax.random.key(0), test.to_numpy())
    draws = pd.DataFrame(mcmc.get_samples()["easiness"], columns=test.columns)
    print(draws.agg(["mean", "std"]).T.to_string(float_format="%.3f"))
    plot(test, draws.mean().to_numpy()).savefig(options.figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--warmup", type=int, default=500)
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--figure", default="rasch.png", help="where to save the plot")
    main(parser.parse_args())
