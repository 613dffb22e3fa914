"""Seven equal effects among 100 variables, of which a model may use at most five."""

from functools import partial
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
from numpyro.infer import DiscreteHMCGibbs
from scipy.special import softmax

from examples.common import compare, run
from examples.hosts import NumPyro

ROWS, VARIABLES, MOST = 200, 100, 5


def simulate():
    """Data with orthogonal columns, and the inclusion probabilities by enumeration."""
    rng = np.random.default_rng(0)
    X = np.linalg.qr(rng.normal(size=(ROWS, VARIABLES)))[0] * np.sqrt(ROWS)
    y = X[:, :7].sum(axis=1) + 0.07 * rng.normal(size=ROWS)
    # Any other set is about e^-100 times as likely as five of the seven.
    sets = np.array([np.isin(range(VARIABLES), chosen) for chosen in combinations(range(7), MOST)])
    return X, y, softmax(sets @ (X.T @ y) ** 2 / (2 * (ROWS + 1))) @ sets


def regression(host, gamma, X, y):
    beta = host.sample("beta", host.dist.Normal(0.0, 1.0).expand([VARIABLES]).to_event(1))
    with host.plate("rows", ROWS):
        host.sample("y", host.dist.Normal(X @ (gamma * beta), 1.0), obs=y)


def model(host, X, y):
    prior = host.ed.TruncatedBernoulli(host.xp.full((VARIABLES,), 0.02), at_most=MOST)
    regression(host, host.sample("gamma", prior), X, y)


def workaround(host, X, y):
    """Plain coins and a -inf factor. Single flips cannot get from one full set to another."""
    gamma = host.sample("gamma", host.dist.Bernoulli(0.02).expand([VARIABLES]))
    host.factor("at_most", host.xp.where(gamma.sum() <= MOST, 0.0, -np.inf))
    regression(host, gamma, X, y)


def inclusion(host, kernel, X, y, samples, progress):
    mcmc = host.mcmc(
        kernel, host.array(X), host.array(y), warmup=100, samples=samples, progress=progress
    )
    return host.numpy(mcmc.get_samples()["gamma"]).mean(axis=0)


def main(host, quick):
    X, y, exact = simulate()
    samples = 200 if quick else 2000
    kernel = host.ed.AutoGibbs(partial(model, host))
    found = {"enumeration": exact, "AutoGibbs": inclusion(host, kernel, X, y, samples, not quick)}
    compare(
        "largest error in inclusion", np.abs(found["AutoGibbs"] - exact).max(), 0, 2 / samples**0.5
    )
    if not quick:
        stock = NumPyro()  # Pyro has no kernel of its own for this model.
        kernel = DiscreteHMCGibbs(stock.NUTS(partial(workaround, stock)))
        found["NumPyro's DiscreteHMCGibbs"] = inclusion(stock, kernel, X, y, samples, True)

    figure, ax = plt.subplots(figsize=(8, 3.5))
    for k, (label, probabilities) in enumerate(found.items()):
        ax.bar(np.arange(10) + 0.27 * (k - 1), probabilities[:10], 0.27, label=label)
    ax.set(xlabel="the first ten variables", ylabel="inclusion probability", xticks=range(10))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return figure


if __name__ == "__main__":
    run(main)
