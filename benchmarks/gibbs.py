"""Gibbs kernels beside JAGS and the hosts' own kernels."""

import time
from functools import partial

import jax
import numpy as np
import nutpie
from nutpie.compiled_pyfunc import from_pyfunc

from benchmarks.chains import WARMUP, Run, run_chains, run_jags_script
from benchmarks.selection import at_most_five, regression
from benchmarks.timing import Member, Result, duration
from tests.hosts import NumPyro, Pyro

SITES = ["mu", "sigma", "theta"]
JAGS_RANDOM_EFFECTS = """model {
  mu ~ dnorm(0, 1 / 25)
  sigma ~ dnorm(0, 1 / 4) T(0, )
  for (j in 1:length(y)) { theta[j] ~ dnorm(mu, 1 / sigma^2); y[j] ~ dpois(exp(theta[j])) }
}"""


def counts(groups):
    rng = np.random.default_rng(0)
    return rng.poisson(np.exp(rng.normal(1, 0.7, groups))).astype(float)


def random_effects(host, y, centred=True):
    mu = host.sample("mu", host.dist.Normal(0.0, 5.0))
    sigma = host.sample("sigma", host.dist.HalfNormal(2.0))
    with host.plate("groups", len(y)):
        if centred:
            theta = host.sample("theta", host.dist.Normal(mu, sigma))
        else:
            standard = host.sample("z", host.dist.Normal(0.0, 1.0))
            theta = host.deterministic("theta", mu + sigma * standard)
        host.sample("y", host.dist.Poisson(host.xp.exp(theta)), obs=y)


def outcomes(variables, rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, variables))
    return X, (rng.logistic(size=rows) < X @ rng.normal(0, 0.3, variables)).astype(float)


def logistic(host, X, y):
    beta = host.sample("beta", host.dist.Normal(0.0, 1.0).expand([X.shape[1]]).to_event(1))
    with host.plate("rows", len(y)):
        host.sample("y", host.dist.Bernoulli(logits=X @ beta), obs=y)


def result(work, host, ours, peers, goal):
    """A line of the table, against the best of the `peers` that are installed."""
    name, peer = max(((name, run) for name, run in peers.items() if run), key=lambda p: p[1].rate)
    ratio = ours.rate / peer.rate
    outcome = f"{ratio:.1f}x"
    return Result(
        work,
        host.name,
        str(ours),
        f"{name}, {peer}",
        outcome,
        f"{goal:g}x",
        ratio >= goal,
        duration(ours.set_up),
    )


def run_nutpie(y, draws=1000):
    """nutpie on the centred random effects, whose density and gradient are written out in NumPy."""

    def log_density(x):
        mu, log_sigma, theta = x[0], x[1], x[2:]
        variance = np.exp(2 * log_sigma)
        rate, pull = np.exp(theta), (theta - mu) / variance
        squares = pull @ (theta - mu)
        value = (
            y @ theta
            - rate.sum()
            - squares / 2
            - (len(y) - 1) * log_sigma
            - mu**2 / 50
            - variance / 8
        )
        shared = [pull.sum() - mu / 25, squares - (len(y) - 1) - variance / 4]
        return value, np.concatenate([shared, y - rate - pull])

    size = len(y) + 2
    expand = lambda *_: lambda x: {"x": np.array(x)}  # noqa: E731
    model = from_pyfunc(size, lambda: log_density, expand, [np.dtype(float)], [(size,)], ["x"])

    def run(draws):
        began = time.perf_counter()
        trace = nutpie.sample(model, draws=draws, tune=WARMUP, chains=1, seed=0, progress_bar=False)
        return {"x": trace.posterior["x"].values}, time.perf_counter() - began

    # It does not time its warm-up apart, so a run of one draw does that.
    warm_up = min(run(1)[1] for _ in range(2))
    found, seconds = run(draws)
    return Run(found, seconds - warm_up)


def nuts_on_both_forms(host, data):
    forms = [partial(random_effects, host, centred=centred) for centred in (True, False)]
    runs = (run_chains(host, host.NUTS(model), data, SITES) for model in forms)
    return max(runs, key=lambda run: run.rate)


def g1():
    y, work = counts(1000), "random effects, 1,000 groups"
    for host in NumPyro(), Pyro():
        model, data = partial(random_effects, host), {"y": host.array(y)}
        ours = run_chains(host, host.ed.AutoGibbs(model), data, SITES)
        if host.name == "pyro":
            yield result(
                work, host, ours, {"NUTS": run_chains(host, host.NUTS(model), data, SITES)}, 10
            )
            continue
        if jags := run_jags_script(JAGS_RANDOM_EFFECTS, {"y": y}, {"sigma": 1}, SITES, 2000):
            yield result(work, host, ours, {"JAGS": jags}, goal=10)
        peers = {"NUTS": nuts_on_both_forms(host, data), "nutpie": run_nutpie(y)}
        yield result(work, host, ours, peers, goal=4)


def g2():
    host = NumPyro()
    data = {"y": host.array(counts(10_000))}
    ours = run_chains(host, host.ed.AutoGibbs(partial(random_effects, host)), data, SITES)
    peers = {"NUTS": nuts_on_both_forms(host, data)}
    yield result("random effects, 10,000 groups", host, ours, peers, goal=3)


def g4():
    X, y = outcomes(50, 1000)
    for host in NumPyro(), Pyro():
        model, data = partial(logistic, host), {"X": host.array(X), "y": host.array(y)}
        ours, nuts = (
            run_chains(host, k(model), data, ["beta"]) for k in (host.ed.AutoGibbs, host.NUTS)
        )
        yield result("logistic regression, 1,000 by 50", host, ours, {"NUTS": nuts}, goal=0.9)


ROWS = {"G1": g1, "G2": g2, "G4": g4}


def sweeps(make_kernel, model, make_data):
    """Twenty sweeps of a kernel that has warmed up."""

    def prepare(host, size):
        kernel, args = (
            make_kernel(host, partial(model, host)),
            tuple(map(host.array, make_data(size))),
        )
        if host.name == "numpyro":
            run = jax.jit(
                lambda s: jax.lax.fori_loop(0, 20, lambda _, s: kernel.sample(s, args, {}), s)
            )
            state = [kernel.init(host.key(), 20, None, args, {})]
            return lambda: state.append(jax.block_until_ready(run(state.pop())))
        kernel.setup(20, *args)
        state = [kernel.initial_params]
        return lambda: [state.append(kernel.sample(state.pop())) for _ in range(20)]

    return prepare


def beside_nuts(host, model):
    return host.ed.Gibbs([(host.ed.ARS(model), ["theta"]), (host.NUTS(model), None)])


def explain(host, size):
    kernel, y = host.ed.AutoGibbs(partial(random_effects, host)), host.array(counts(size))
    return lambda: host.ed.explain(kernel, y)


def to_arviz(host, size):
    kernel = host.ed.AutoGibbs(partial(random_effects, host))
    mcmc = host.mcmc(kernel, host.array(counts(100)), warmup=10, samples=size)
    return lambda: host.ed.to_arviz(mcmc)


GROUPS = "groups", (10, 1_000, 10_000)
MEMBERS = [
    *(
        Member(f"{name}, 20 sweeps", *GROUPS, sweeps(make, random_effects, lambda n: [counts(n)]))
        for name, make in [
            ("ARS", lambda host, model: host.ed.ARS(model)),
            ("AutoGibbs", lambda host, model: host.ed.AutoGibbs(model)),
            ("Gibbs of ARS and NUTS", beside_nuts),
        ]
    ),
    Member(
        "SubsetGibbs in AutoGibbs, 20 sweeps",
        "variables",
        (10, 100, 1_000),
        sweeps(lambda host, model: host.ed.AutoGibbs(model), at_most_five, regression),
    ),
    Member(
        "Rejection, 20 sweeps",
        "rows",
        (10, 100, 1_000),
        sweeps(lambda host, model: host.ed.Rejection(model), logistic, partial(outcomes, 2)),
    ),
    Member("explain", *GROUPS, explain),
    Member("to_arviz", "draws", (10, 200, 2_000), to_arviz),
]
