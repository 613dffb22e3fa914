"""Variable selection beside millipede, BoomSpikeSlab, JAGS and NumPyro's own kernel.

S1 asks how long a sampler needs until no inclusion probability is 0.02 off. A few short runs give
its largest error, which is taken to fall with the square root of the time. That flatters a peer
whose chain is stuck. Its seconds are processor time, so that threads favour no one. The peers
have no cap on the count, which here has almost no effect.
"""

import importlib.util
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.hosts import HOSTS, NumPyro, Pyro

ROWS_OF_DATA = 500
EFFECTS = np.array([0.4, -0.3, 0.25, -0.22, 0.2])
TOLERANCE = 0.02
WARMUP = 200
DRAWS = 500
PEER_SECONDS = 3
# Where `make bench` puts the environment of benchmarks/environment.yml.
R_PREFIX = Path(os.environ.get("BOOM_PREFIX", Path(sys.prefix) / "boom"))

BOOM = """
suppressMessages(library(BoomSpikeSlab))
given <- commandArgs(TRUE)
table <- matrix(readBin(given[1], "double", file.size(given[1]) / 8), as.integer(given[2]))
y <- table[, 1]
X <- table[, -1]
p <- ncol(X)
if (given[3] == "True") {
  prior <- LogitZellnerPrior(X, y, prior.inclusion.probabilities = rep(5 / p, p))
  prior$mu <- rep(0, p)
  prior$siginv <- diag(p)
  fit <- function(n, seed) logit.spike(y ~ X - 1, n, prior = prior, ping = 0, seed = seed,
                                       initial.value = rep(0, p))
} else {
  prior <- IndependentSpikeSlabPrior(X, y, prior.df = 1e6, prior.beta.sd = rep(1, p), mean.y = 0,
    expected.r2 = 0.5, sdy = sqrt(2), prior.inclusion.probabilities = rep(5 / p, p))
  fit <- function(n, seed) lm.spike(y ~ X - 1, n, prior = prior, ping = 0, seed = seed)
}
seconds <- function(call) sum(system.time(call)[1:2])
set_up <- seconds(fit(1, 1))
each <- max(seconds(fit(21, 1)) - set_up, 0.002) / 20
n <- max(round(as.numeric(given[4]) / each), 10)
for (seed in 1:2) {
  spent <- seconds(beta <- fit(n, seed)$beta) - set_up
  cat(0.9 * spent, colMeans(beta[-seq_len(n %/% 10), ] != 0), "\\n")
}
"""
JAGS_SELECTION = """model {
  for (j in 1:100) { gamma[j] ~ dbern(0.05); beta[j] ~ dnorm(0, 1) }
  allowed ~ dbern(step(5 - sum(gamma)))
  sigma ~ dnorm(0, 1 / 4) T(0, )
  mean <- X %*% (gamma * beta)
  for (i in 1:length(y)) { y[i] ~ dnorm(mean[i], 1 / sigma^2) }
}"""


class Runs(NamedTuple):
    """The seconds of one run after its warm-up, and each run's inclusion probabilities."""

    seconds: float
    inclusion: np.ndarray

    def seconds_needed(self, truth=None):
        """Until the largest error is `TOLERANCE`. With no `truth`, the runs' mean stands for it."""
        count = len(self.inclusion)
        inflation = count / (count - 1) if truth is None else 1
        errors = self.inclusion - (self.inclusion.mean(axis=0) if truth is None else truth)
        return self.seconds * inflation * np.mean(np.max(errors**2, axis=1)) / TOLERANCE**2


def correlated(size, is_logistic):
    """Standardised columns with an autocorrelation of 0.9, of which five have an effect."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS_OF_DATA, size))
    for column in range(1, size):
        X[:, column] = 0.9 * X[:, column - 1] + np.sqrt(0.19) * X[:, column]
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    signal = X[:, size // 10 :: size // 5] @ EFFECTS
    if is_logistic:
        return X, (rng.logistic(size=ROWS_OF_DATA) < 2.3 * signal).astype(float)
    return X, signal + rng.normal(size=ROWS_OF_DATA)


def at_most_twelve(host, is_logistic, X, y):
    size = X.shape[1]
    on = host.sample("on", host.ed.TruncatedBernoulli(host.xp.full((size,), 5 / size), at_most=12))
    beta = host.sample("beta", host.dist.Normal(0.0, 1.0).expand([size]).to_event(1))
    signal = X @ (on * beta)
    law = host.dist.Bernoulli(logits=signal) if is_logistic else host.dist.Normal(signal, 1.0)
    host.sample("y", law.to_event(1), obs=y)


def ours(host, X, y, is_logistic, count):
    """`count` runs, as stretches of two chains."""
    kernel = host.ed.AutoGibbs(partial(at_most_twelve, host, is_logistic))
    args = host.array(X), host.array(y)
    chain = (_numpyro_chain if host.name == "numpyro" else _pyro_chain)(host, kernel, args)
    seconds, inclusion = zip(*(run for _ in range(2) for run in chain(count // 2)), strict=True)
    return Runs(np.median(seconds), np.array(inclusion))


def _numpyro_chain(host, kernel, args):
    import jax

    @jax.jit
    def advance(state, sweeps):
        def step(_, carry):
            state = kernel.sample(carry[0], args, {})
            return state, carry[1] + state.z["on"]

        return jax.lax.fori_loop(0, sweeps, step, (state, 0 * state.z["on"]))

    def chain(count):
        state, _ = jax.block_until_ready(
            advance(kernel.init(host.key(), WARMUP, None, args, {}), WARMUP)
        )
        for _ in range(count):
            start = time.process_time()
            state, total = jax.block_until_ready(advance(state, DRAWS))
            yield time.process_time() - start, np.asarray(total) / DRAWS

    return chain


def _pyro_chain(host, kernel, args):
    def chain(count):
        kernel.setup(WARMUP, *args)
        values = kernel.initial_params
        for sweeps in [WARMUP] + [DRAWS] * count:
            start = time.process_time()
            total = 0
            for _ in range(sweeps):
                values = kernel.sample(values)
                total = total + values["on"]
            if sweeps == DRAWS:
                yield time.process_time() - start, host.numpy(total) / DRAWS

    return chain


def millipede(X, y, is_logistic):
    if not importlib.util.find_spec("millipede"):
        return None
    import torch
    from millipede import CountLikelihoodSampler, NormalLikelihoodSampler

    X, y = torch.tensor(X), torch.tensor(y)
    if is_logistic:
        # It always has an intercept, which this prior holds at 0.
        sampler = CountLikelihoodSampler(
            X,
            y,
            TC=torch.ones_like(y),
            S=5.0,
            tau=1.0,
            tau_intercept=1e6,
            verbose_constructor=False,
        )
    else:
        # This prior holds the noise at 1.
        known = {
            "nu0": 1e6,
            "lambda0": 1.0,
            "include_intercept": False,
            "verbose_constructor": False,
        }
        sampler = NormalLikelihoodSampler(X, y, S=5.0, prior="isotropic", tau=1.0, **known)

    def run(seed):
        total = weight = start = 0
        for is_warm, draw in sampler.mcmc_chain(T_burnin=WARMUP, T=10**9, seed=seed):
            if is_warm:
                start = start or time.process_time()
                total = total + draw.weight * draw.pip
                weight = weight + draw.weight
                if time.process_time() - start > PEER_SECONDS:
                    break
        return (total / weight).numpy()

    return Runs(PEER_SECONDS, np.array([run(seed) for seed in range(2)]))


def boom(X, y, is_logistic):
    """None also past 1,000 columns, where it works on several dense p x p matrices."""
    rscript = shutil.which("Rscript", path=R_PREFIX / "bin")
    if not rscript or X.shape[1] > 1000:
        return None
    with tempfile.TemporaryDirectory() as name:
        script, table = Path(name, "script.R"), Path(name, "table")
        script.write_text(BOOM)
        np.vstack([y, X.T]).tofile(table)
        command = map(str, [rscript, script, table, len(y), is_logistic, PEER_SECONDS])
        output = subprocess.run(list(command), capture_output=True, text=True, check=True).stdout
    lines = np.loadtxt(output.splitlines())
    return Runs(lines[:, 0].mean(), lines[:, 1:])


def race(size, is_logistic):
    from benchmarks.timing import Result, duration

    X, y = correlated(size, is_logistic)
    work = f"{'logistic' if is_logistic else 'linear'} selection, {size:,} correlated columns"
    found = {"numpyro": ours(NumPyro(), X, y, is_logistic, {100: 40, 1000: 10}.get(size, 4))}
    found["pyro"] = ours(Pyro(), X, y, is_logistic, 2)
    truth = found["numpyro"].inclusion.mean(axis=0)
    peers = {"millipede": millipede(X, y, is_logistic), "BoomSpikeSlab": boom(X, y, is_logistic)}
    needed = {name: runs.seconds_needed(truth) for name, runs in peers.items() if runs}
    text = "; ".join(f"{name}, {duration(seconds)}" for name, seconds in needed.items())
    # Both hosts run the same chain, so NumPyro's many runs tell how many draws it needs.
    stretches = found["numpyro"].seconds_needed() / found["numpyro"].seconds
    for host, goal in ("numpyro", 20), ("pyro", 2):
        seconds = stretches * found[host].seconds
        ratio = min(needed.values(), default=0) / seconds
        outcome = f"{ratio:.1f}x" if needed else "not run"
        peer = text or "no peer is installed"
        yield Result(work, host, duration(seconds), peer, outcome, f"{goal}x", ratio >= goal)


def s1():
    for is_logistic in False, True:
        for size in 100, 1000, 10_000:
            yield from race(size, is_logistic)


def from_scratch(name):
    """What a user runs at 10,000 columns, in the host's default precision."""
    host = HOSTS[name]("float32")
    kernel = host.ed.AutoGibbs(partial(at_most_twelve, host, False))
    data = map(host.array, correlated(10_000, False))
    mcmc = host.mcmc(kernel, *data, warmup=WARMUP, samples=2000)
    host.numpy(mcmc.get_samples()["on"])
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)


def s2():
    from benchmarks.timing import Result, duration

    for name in HOSTS:
        start = time.perf_counter()
        command = [sys.executable, "-m", "benchmarks.selection", name]
        gigabytes = float(subprocess.run(command, capture_output=True, check=True).stdout)
        seconds = time.perf_counter() - start
        work = "2,000 draws at 10,000 columns, from a fresh process"
        outcome = f"{duration(seconds)}, {gigabytes:.2f} GB"
        met = seconds <= 60 and gigabytes <= 1
        yield Result(work, name, duration(seconds), "", outcome, "60 s, 1 GB", met)


def regression(variables=100):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, variables))
    return X, X[:, :4] @ [1.0, -0.7, 0.4, 0.2] + rng.normal(size=200)


def at_most_five(host, X, y, with_factor=False):
    size = X.shape[1]
    probs = host.xp.full((size,), 5 / size)
    if with_factor:
        with host.plate("variables", size):
            gamma = host.sample("gamma", host.dist.Bernoulli(probs))
        host.factor("allowed", host.xp.where(gamma.sum() <= 5, 0.0, -np.inf))
    else:
        gamma = host.sample("gamma", host.ed.TruncatedBernoulli(probs, at_most=5))
    beta = host.sample("beta", host.dist.Normal(0.0, 1.0).expand([size]).to_event(1))
    sigma = host.sample("sigma", host.dist.HalfNormal(2.0))
    with host.plate("rows", len(y)):
        host.sample("y", host.dist.Normal(X @ (gamma * beta), sigma), obs=y)


def g3():
    from numpyro.infer import DiscreteHMCGibbs

    from benchmarks.chains import run_chains, run_jags_script
    from benchmarks.gibbs import result

    X, y = regression()
    work = "at most 5 of 100 variables, 200 rows"
    sites = ["gamma", "beta", "sigma"]
    none = {"gamma": np.zeros(100, int)}
    jags = run_jags_script(
        JAGS_SELECTION, {"X": X, "y": y, "allowed": 1}, none | {"sigma": 1}, sites, 1000
    )
    for host, goal in (NumPyro(), 10), (Pyro(), 2):
        model = partial(at_most_five, host)
        data = {"X": host.array(X), "y": host.array(y)}
        peers = {"JAGS": jags}
        if host.name == "numpyro":
            stock = DiscreteHMCGibbs(host.NUTS(partial(model, with_factor=True)))
            peers["DiscreteHMCGibbs"] = run_chains(host, stock, data, sites, start=none)
        elif not jags:
            continue
        # A coin that never moves has no effective sample size, for any sampler.
        run = run_chains(host, host.ed.AutoGibbs(model), data, sites)
        for each in filter(None, [run, *peers.values()]):
            each.draws = {name: _moving(x) for name, x in each.draws.items()}
        yield result(work, host, run, peers, goal)


def _moving(draws):
    draws = draws.reshape(*draws.shape[:2], -1)
    return draws[..., draws.std(axis=(0, 1)) > 0]


ROWS = {"S1": s1, "S2": s2, "G3": g3}
MEMBERS = []

# S2 runs this file, which must then load one host alone. So what needs JAX is imported late.
if __name__ == "__main__":
    from_scratch(sys.argv[1])
