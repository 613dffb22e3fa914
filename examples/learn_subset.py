"""Learn which 3 of 20 signals add up to a target, by gradients through exact subsets.

The data are simulated: the target is the sum of signals 2, 9 and 15, with noise. A gate that lets
exactly three signals through is a `TruncatedBernoulli`. With `straight_through=True` its draws are
true subsets that carry the gradient of the inclusion probabilities, so SVI can train the gate like
any other layer.

That gradient is exact for a log-likelihood that is linear in each coin. A squared error is not, as
it is written, but a coin equals its own square, and the model uses that to make it so.
"""

import argparse
import warnings

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import SVI, TraceMeanField_ELBO

import exactdraw_numpyro as ed

SIGNALS = 20
TRUTH = [2, 9, 15]


def model(signals, target):
    gate = numpyro.sample("gate", ed.TruncatedBernoulli(logits=jnp.zeros(SIGNALS), exactly=3))
    with numpyro.plate("rows", len(target)):
        numpyro.sample("target", dist.Normal(signals @ gate, 1.0), obs=target)
    # This is 0 on every draw. It replaces the square of each coin by the coin in the gradient.
    numpyro.factor("linear", (gate**2 - gate) @ (signals**2).sum(axis=0) / 2)


def guide(signals, target):
    logits = numpyro.param("logits", jnp.zeros(SIGNALS))
    numpyro.sample("gate", ed.TruncatedBernoulli(logits=logits, exactly=3, straight_through=True))


def plot(inclusion):
    """Each signal's inclusion probability, step by step."""
    figure, ax = plt.subplots(figsize=(6.5, 4), layout="constrained")
    others = ax.plot(np.delete(inclusion, TRUTH, axis=1), color="0.7", linewidth=1)
    true = ax.plot(inclusion[:, TRUTH], color="C0")
    ax.legend([true[0], others[0]], ["the 3 true signals", "the other 17"], loc="center right")
    ax.set(xlabel="step of SVI", ylabel="inclusion probability")
    return figure


def main(options):
    rng = np.random.default_rng(0)
    signals = rng.normal(size=(100, SIGNALS))
    target = signals[:, TRUTH].sum(axis=1) + rng.normal(size=100)

    # NumPyro warns of any discrete site under this ELBO, even one that has a gradient.
    warnings.filterwarnings("ignore", message=".*discrete latent")
    svi = SVI(model, guide, numpyro.optim.Adam(0.1), TraceMeanField_ELBO())
    state = svi.init(jax.random.key(0), signals, target)
    update = jax.jit(svi.update)
    path = []
    for _ in range(options.steps):
        state, _ = update(state, signals, target)
        path.append(svi.get_params(state)["logits"])

    inclusion = np.asarray(ed.TruncatedBernoulli(logits=np.array(path), exactly=3).mean)
    for signal in np.argsort(-inclusion[-1])[:5]:
        print(f"inclusion of signal {signal}: {inclusion[-1, signal]:.3f}")
    plot(inclusion).savefig(options.figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--figure", default="learn_subset.png", help="where to save the plot")
    main(parser.parse_args())
