"""How hard is each LSAT question? Given a person's score, their ability drops out of the model."""

import matplotlib.pyplot as plt
import numpy as np

from examples.common import compare, reference, run, table
from examples.likelihood import maximize

SUM_TO_ZERO = np.vstack([np.eye(4), -np.ones(4)])


def main(host, quick):
    test, expected = table("lsat6"), reference("lsat6")["rasch"]
    answers = test.to_numpy()
    scores = answers.sum(-1)

    def log_likelihood(free):
        law = host.ed.TruncatedBernoulli(logits=host.array(SUM_TO_ZERO) @ free, exactly=scores)
        return law.log_prob(answers).sum()

    fit = maximize(host, log_likelihood, 4)
    easiness = SUM_TO_ZERO @ fit.estimate
    errors = np.sqrt(np.diag(SUM_TO_ZERO @ fit.covariance @ SUM_TO_ZERO.T))
    compare("conditional log-likelihood", fit.log_likelihood, expected["cond_loglik"], 1e-6)
    for j, question in enumerate(test):
        compare(f"easiness of {question}", easiness[j], expected["easiness"][j], 1e-3)
        compare("its standard error", errors[j], expected["se"][j], 1e-4)

    levels = np.arange(6)
    fitted = host.numpy(host.ed.TruncatedBernoulli(logits=easiness, exactly=levels).mean)
    observed = test.groupby(scores).mean()
    figure, ax = plt.subplots(figsize=(6.5, 4.2), layout="constrained")
    for j, question in enumerate(test):
        ax.plot(levels, fitted[:, j], color=f"C{j}", label=f"{question}: {easiness[j]:+.2f}")
        ax.plot(observed[question], "o", color=f"C{j}")
    ax.set(xlabel="score", ylabel="share of right answers", title="Fitted lines, observed points")
    ax.legend(title="easiness")
    return figure


if __name__ == "__main__":
    run(main)
