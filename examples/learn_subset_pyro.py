"""Learn which 3 of 20 signals add up to a target, by gradients through exact subsets, in Pyro.

The data are simulated: the target is the sum of signals 2, 9 and 15, with noise. A gate that lets
exactly three signals through is a `TruncatedBernoulli`. With `straight_through=True` its draws are
true subsets that carry the gradient of the inclusion probabilities, so SVI can train the gate like
any other layer.

That gradient is exact for a log-likelihood that is linear in each coin. A squared error is not, as
it is written, but a coin equals its own square, and the model uses that to make it so.
"""

import argparse

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI, TraceMeanField_ELBO

import exactdraw_pyro as ed

SIGNALS = 20
TRUTH = [2, 9, 15]


def model(signals, target):
    gate = pyro.sample("gate", ed.TruncatedBernoulli(logits=torch.zeros(SIGNALS), exactly=3))
    with pyro.plate("rows", len(target)):
        pyro.sample("target", dist.Normal(signals @ gate, 1.0), obs=target)
    # This is 0 on every draw. It replaces the square of each coin by the coin in the gradient.
    pyro.factor("linear", (gate**2 - gate) @ (signals**2).sum(dim=0) / 2)


def guide(signals, target):
    logits = pyro.param("logits", torch.zeros(SIGNALS))
    pyro.sample("gate", ed.TruncatedBernoulli(logits=logits, exactly=3, straight_through=True))


def main(options):
    pyro.set_rng_seed(0)
    signals = torch.randn(100, SIGNALS)
    target = signals[:, TRUTH].sum(dim=1) + torch.randn(100)

    svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.1}), TraceMeanField_ELBO())
    for _ in range(options.steps):
        svi.step(signals, target)

    inclusion = ed.TruncatedBernoulli(logits=pyro.param("logits").detach(), exactly=3).mean
    for signal in inclusion.topk(5).indices:
        print(f"inclusion of signal {signal}: {inclusion[signal]:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=200)
    main(parser.parse_args())
