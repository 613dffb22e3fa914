"""Gibbs kernels beside JAGS and the hosts' own kernels."""

from functools import partial

import jax
import numpy as np
from numpyro.infer import DiscreteHMCGibbs

from benchmarks import hierarchies
from benchmarks.chains import chain_rate, jags_rate
from benchmarks.timing import Member, Result, duration
from examples.hosts import NumPyro, Pyro

JAGS_RANDOM_EFFECTS = """model {
  mu ~ dnorm(0, 1 / 25)
  sigma ~ dnorm(0, 1 / 4) T(0, )
  for (j in 1:length(y)) { theta[j] ~ dnorm(mu, 1 / sigma^2); y[j] ~ dpois(exp(theta[j])) }
}"""
JAGS_SELECTION = """model {
  for (j in 1:100) { gamma[j] ~ dbern(0.05); beta[j] ~ dnorm(0, 1) }
  allowed ~ dbern(step(5 - sum(gamma)))
  sigma ~ dnorm(0, 1 / 4) T(0, )
  mean <- X %*% (gamma * beta)
  for (i in 1:length(y)) { y[i] ~ dnorm(mean[i], 1 / sigma^2) }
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
            theta = mu + sigma * host.sample("z", host.dist.Normal(0.0, 1.0))
        host.sample("y", host.dist.Poisson(host.xp.exp(theta)), obs=y)


def regression(variables=100):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, variables))
    return X, X[:, :4] @ [1.0, -0.7, 0.4, 0.2] + rng.normal(size=200)


def selection(host, X, y, with_factor=False):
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


def outcomes(variables, rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, variables))
    return X, (rng.logistic(size=rows) < X @ rng.normal(0, 0.3, variables)).astype(float)


def logistic(host, X, y):
    beta = host.sample("beta", host.dist.Normal(0.0, 1.0).expand([X.shape[1]]).to_event(1))
    with host.plate("rows", len(y)):
        host.sample("y", host.dist.Bernoulli(logits=X @ beta), obs=y)


def result(work, host, ours, peer_name, peer, goal):
    rate, compilation = str(ours), duration(ours.compilation)
    if peer is None:
        return Result(
            work, host.name, rate, f"{peer_name} is not installed", "", "", True, compilation
        )
    ratio, peer_rate = (
        ours.per_second / peer.per_second,
        f"{peer_name}, {peer}",
    )
    return Result(
        work, host.name, rate, peer_rate, f"{ratio:.1f}x", f"{goal:g}x", ratio >= goal, compilation
    )


def g1():
    y, work = counts(1000), "random effects, 1,000 groups"
    jags = jags_rate(JAGS_RANDOM_EFFECTS, {"y": y}, {"sigma": 1}, ["mu", "sigma", "theta"], 2000)
    for host in NumPyro(), Pyro():
        model, data = partial(random_effects, host), host.array(y)
        peer = "JAGS", jags
        if host.name == "pyro":
            peer = "NUTS", chain_rate(host, host.NUTS(model), data, draws=1000, warmup=300)
        ours = chain_rate(host, host.ed.AutoGibbs(model), data, draws=2000)
        yield result(work, host, ours, *peer, goal=10)


def g2():
    host = NumPyro()
    y = host.array(counts(10_000))
    forms = [partial(random_effects, host, centred=centred) for centred in (True, False)]
    nuts = max(chain_rate(host, host.NUTS(model), y, draws=1000) for model in forms)
    ours = chain_rate(host, host.ed.AutoGibbs(forms[0]), y, draws=1000)
    yield result("random effects, 10,000 groups", host, ours, "NUTS, better form", nuts, goal=3)


def g3():
    (X, y), work = regression(), "at most 5 of 100 variables, 200 rows"
    for host in NumPyro(), Pyro():
        model, data = partial(selection, host), (host.array(X), host.array(y))
        if host.name == "numpyro":
            stock = DiscreteHMCGibbs(host.NUTS(partial(model, with_factor=True)))
            none = {"gamma": np.zeros(100, int)}
            peer = "DiscreteHMCGibbs", chain_rate(host, stock, *data, draws=2000, start=none), 10
        else:
            known, inits = {"X": X, "y": y, "allowed": 1}, {"gamma": np.zeros(100), "sigma": 1}
            peer = (
                "JAGS",
                jags_rate(JAGS_SELECTION, known, inits, ["gamma", "beta", "sigma"], 1000),
                2,
            )
        draws = 2000 if host.name == "numpyro" else 1000
        yield result(
            work, host, chain_rate(host, host.ed.AutoGibbs(model), *data, draws=draws), *peer
        )


def g4():
    X, y = outcomes(50, 1000)
    for host in NumPyro(), Pyro():
        model, data = partial(logistic, host), (host.array(X), host.array(y))
        draws = 4000 if host.name == "numpyro" else 1000
        ours, nuts = (
            chain_rate(host, k(model), *data, draws=draws) for k in (host.ed.AutoGibbs, host.NUTS)
        )
        yield result("logistic regression, 1,000 by 50", host, ours, "NUTS", nuts, goal=0.9)


def g5():
    for make in hierarchies.MODELS:
        for host in NumPyro(), Pyro():
            model = make(host, np.random.default_rng(1))
            run = {"draws": 4000} if host.name == "numpyro" else {"draws": 400, "warmup": 200}
            ours, nuts = (chain_rate(host, k(model), **run) for k in (host.ed.AutoGibbs, host.NUTS))
            yield result(make.__doc__, host, ours, "NUTS", nuts, goal=0.9)


ROWS = {"G1": g1, "G2": g2, "G3": g3, "G4": g4, "G5": g5}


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
        sweeps(lambda host, model: host.ed.AutoGibbs(model), selection, regression),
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
